package onnx

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestTableOfOperatorsIsCurrent(t *testing.T) {
	const path = "../docs/onnx-operators.md"
	var table strings.Builder
	table.WriteString("# ONNX operators\n\n`go test ./onnx -run Table -update` writes this table. [ONNX models](onnx.md) has the limits.\n\n")
	table.WriteString("| Operator | Runs on the host |\n|---|---|\n")
	for _, name := range slices.Sorted(maps.Keys(operators)) {
		if name != guardedSoftmax {
			fmt.Fprintf(&table, "| %s | %s |\n", name, operators[name].onHost)
		}
	}
	if flag.Lookup("update").Value.String() == "true" {
		if err := os.WriteFile(path, []byte(table.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if stored, err := os.ReadFile(path); err != nil || string(stored) != table.String() {
		t.Errorf("%s is stale (%v): run go test ./onnx -run Table -update", path, err)
	}
}
