// Elementwise writes the kernels of package elementwise that are not made at run time.
package main

import (
	. "github.com/mmcloughlin/avo/build"
)

//go:generate go run . -out ../../elementwise/generated_amd64.s -stubs ../../elementwise/generated_amd64.go -pkg elementwise

func main() {
	ConstraintExpr("!noasm")
	for _, size := range []int{2, 4, 8} {
		transpose(size)
	}
	interleaveThree()
	philox()
	Generate()
}
