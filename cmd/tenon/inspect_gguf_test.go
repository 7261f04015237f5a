package main

import (
	"math"
	"os"
	"testing"

	"github.com/tenon/tenon/internal/ggufbuild"
)

func TestInspectGGUF(t *testing.T) {
	t.Chdir(t.TempDir())
	metadata := map[string]any{"general.architecture": "llama", "tokens": make([]string, 100), "cap": math.Inf(1), "sizes": []uint8{1, 2}}
	content := ggufbuild.File(metadata, ggufbuild.Tensor{Name: "output.weight", Type: 12, Shape: []uint64{2, 256}, Data: make([]byte, 288)})
	for _, name := range []string{"m.gguf", "blob"} {
		if err := os.WriteFile(name, content, 0o600); err != nil {
			t.Fatal(err)
		}
		has(t, succeed(t, "", "inspect "+name), "GGUF version 3", `"llama"`, "100 values", "[1 2]", "output.weight", "Q4_K[2 256]")
	}
	has(t, succeed(t, "", "inspect m.gguf --json"), `"cap":"+Inf"`, `"sizes":[1,2]`, `"tokens":{"length":100}`, `"type":"Q4_K","shape":[2,256]`)
}
