package lower

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon/internal/onnx/ir"
)

var update = flag.Bool("update", false, "rewrite the table of operators")

func TestEverySchemaHasItsOperator(t *testing.T) {
	// Only rewrites make the operators with a plus in their names.
	defined := slices.DeleteFunc(slices.Sorted(maps.Keys(operators)), func(name string) bool { return strings.Contains(name, "+") })
	for _, name := range slices.Concat(defined, ir.Operators()) {
		if ir.Lookup(name, 0) == nil || !slices.Contains(defined, name) {
			t.Errorf("%s needs both an entry in internal/onnx/ir/schemas.txt and a definition here", name)
		}
	}
}

// tableRow lists the attributes and the host's inputs of all opsets together.
func tableRow(name string) string {
	opsets, _ := ir.Opsets(name)
	attributes, hostReads := map[string]bool{}, []string{}
	for opset := opsets.Least; opset <= opsets.Most; opset++ {
		schema := ir.Lookup(name, opset)
		for key := range schema.Attributes {
			attributes[key] = true
		}
		for _, input := range schema.Inputs {
			if input.Host && !slices.Contains(hostReads, input.Name) {
				hostReads = append(hostReads, input.Name)
			}
		}
	}
	return fmt.Sprintf("| %s | %v | %s | %s | %s |\n",
		name, opsets, strings.Join(slices.Sorted(maps.Keys(attributes)), ", "), strings.Join(hostReads, ", "), operators[name].onHost)
}

const tableHead = `# ONNX operators

[ONNX models](onnx.md) has the limits. Each attribute is accepted at the opsets where ONNX defines it. If the device computes an input that the
host reads, the run waits for it there, and a replay ends. ` + "`go test ./internal/onnx/lower -run Table -update`" + ` writes this page from the
[schemas](../internal/onnx/ir/schemas.txt).

| Operator | Opsets | Attributes | Inputs that the host reads | Runs on the host |
|---|---|---|---|---|
`

func TestTableOfOperatorsIsCurrent(t *testing.T) {
	const path = "../../../docs/onnx-operators.md"
	var table strings.Builder
	table.WriteString(tableHead)
	for _, name := range ir.Operators() {
		table.WriteString(tableRow(name))
	}
	if *update {
		if err := os.WriteFile(path, []byte(table.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if stored, err := os.ReadFile(path); err != nil || string(stored) != table.String() {
		t.Errorf("%s is stale (%v): run go test ./internal/onnx/lower -run Table -update", path, err)
	}
}
