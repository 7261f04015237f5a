//go:build !noasm

package attention

import (
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

type kernelTable = [][len(heights)]func(product)

var (
	float32AVX512 = multiplier{16, 4, kernelTable{
		{multiply6x1Float32AVX512, multiply4x1Float32AVX512, multiply2x1Float32AVX512, multiply1x1Float32AVX512},
		{multiply6x2Float32AVX512, multiply4x2Float32AVX512, multiply2x2Float32AVX512, multiply1x2Float32AVX512},
		{multiply6x3Float32AVX512, multiply4x3Float32AVX512, multiply2x3Float32AVX512, multiply1x3Float32AVX512},
		{multiply6x4Float32AVX512, multiply4x4Float32AVX512, multiply2x4Float32AVX512, multiply1x4Float32AVX512},
	}}
	float32AVX2 = multiplier{8, 4, kernelTable{
		{multiply6x1Float32AVX2, multiply4x1Float32AVX2, multiply2x1Float32AVX2, multiply1x1Float32AVX2},
		{multiply6x2Float32AVX2, multiply4x2Float32AVX2, multiply2x2Float32AVX2, multiply1x2Float32AVX2},
	}}
	float64AVX512 = multiplier{8, 8, kernelTable{
		{multiply6x1Float64AVX512, multiply4x1Float64AVX512, multiply2x1Float64AVX512, multiply1x1Float64AVX512},
		{multiply6x2Float64AVX512, multiply4x2Float64AVX512, multiply2x2Float64AVX512, multiply1x2Float64AVX512},
		{multiply6x3Float64AVX512, multiply4x3Float64AVX512, multiply2x3Float64AVX512, multiply1x3Float64AVX512},
		{multiply6x4Float64AVX512, multiply4x4Float64AVX512, multiply2x4Float64AVX512, multiply1x4Float64AVX512},
	}}
	float64AVX2 = multiplier{4, 8, kernelTable{
		{multiply6x1Float64AVX2, multiply4x1Float64AVX2, multiply2x1Float64AVX2, multiply1x1Float64AVX2},
		{multiply6x2Float64AVX2, multiply4x2Float64AVX2, multiply2x2Float64AVX2, multiply1x2Float64AVX2},
	}}
)

// chooseWeigher returns nil where there is no kernel, and compiled programs do the work.
func chooseWeigher(isa host.ISA, wide op.DType) func(weighing) {
	if isa == host.AVX2 && wide == op.Float32 {
		return weighFloat32AVX2
	}
	return nil
}

func chooseMultiplier[T float](isa host.ISA) multiplier {
	portable := portableMultiplier[T]()
	single := portable.size == 4
	switch {
	case isa >= host.AVX512 && single:
		return float32AVX512
	case isa >= host.AVX512:
		return float64AVX512
	case isa == host.AVX2 && single:
		return float32AVX2
	case isa == host.AVX2:
		return float64AVX2
	default:
		return portable
	}
}
