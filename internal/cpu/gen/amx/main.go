// Amx writes the kernels of package amx.
package main

import (
	. "github.com/mmcloughlin/avo/build"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

//go:generate go run . -out ../../amx/generated_amd64.s -stubs ../../amx/generated_amd64.go -pkg amx

// A tile has 16 rows of 64 bytes.
const (
	side      = 16
	rowBytes  = 64
	tileBytes = side * rowBytes
)

func main() {
	vec.Begin("../../amx/args.go")
	products()
	packers()
	Generate()
}
