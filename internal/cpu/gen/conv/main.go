// Command conv writes the assembly of package conv.
package main

import (
	. "github.com/mmcloughlin/avo/build"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

//go:generate go run . -out ../../conv/generated_amd64.s -stubs ../../conv/generated_amd64.go -pkg conv

func main() {
	vec.Begin("../../conv/args.go")
	for _, u := range []*vec.Unit{vec.Float32AVX512, vec.Float32AVX2, vec.Float64AVX512, vec.Float64AVX2} {
		product{Unit: u, name: "multiply", heights: []int{6, 4, 3, 2, 1}}.emit()
		product{Unit: u, name: "lanewise", heights: []int{6, 3, 1}, left: lanewise}.emit()
		emitSlide(u)
	}
	for _, u := range []*vec.Unit{vec.Float32AVX512, vec.Float32AVX2} {
		product{Unit: u, name: "grouped", heights: []int{6, 3, 1}, left: grouped}.emit()
		for _, width := range []int{3, 5, 7} {
			emitDepthwiseRow(u, width, 1)
			emitDepthwiseRow(u, width, 2)
		}
		emitCopy(u)
		emitGauge(u, "gauge", false)
		emitGauge(u, "gaugeAndCopy", true)
		for _, w := range winograds {
			w.emit(u)
		}
	}
	Generate()
	writeNEON("../../conv")
}
