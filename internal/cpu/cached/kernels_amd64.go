//go:build !noasm

package cached

import "github.com/tenon/tenon/internal/cpu/host"

var kernelsAVX512 = kernels{
	lanes: 16, weighLanes: weighLanesAVX512, weighRows: weighRowsAVX512, turn: turnAdjacentAVX512, fetch: fetchLinesAVX512,
	single: &readers{
		{score1SingleAVX512, mixers{mix1x4SingleAVX512, mix1x2SingleAVX512, mix1x1SingleAVX512}},
		{score2SingleAVX512, mixers{mix2x4SingleAVX512, mix2x2SingleAVX512, mix2x1SingleAVX512}},
		{score3SingleAVX512, mixers{mix3x4SingleAVX512, mix3x2SingleAVX512, mix3x1SingleAVX512}},
		{score4SingleAVX512, mixers{mix4x4SingleAVX512, mix4x2SingleAVX512, mix4x1SingleAVX512}},
	},
	half: &readers{
		{score1HalfAVX512, mixers{mix1x4HalfAVX512, mix1x2HalfAVX512, mix1x1HalfAVX512}},
		{score2HalfAVX512, mixers{mix2x4HalfAVX512, mix2x2HalfAVX512, mix2x1HalfAVX512}},
		{score3HalfAVX512, mixers{mix3x4HalfAVX512, mix3x2HalfAVX512, mix3x1HalfAVX512}},
		{score4HalfAVX512, mixers{mix4x4HalfAVX512, mix4x2HalfAVX512, mix4x1HalfAVX512}},
	},
}

var kernelsAVX2 = kernels{
	lanes: 8, weighLanes: weighLanesAVX2, weighRows: weighRowsAVX2, turn: turnAdjacentAVX2, fetch: fetchLinesAVX2,
	single: &readers{
		{score1SingleAVX2, mixers{mix1x4SingleAVX2, mix1x2SingleAVX2, mix1x1SingleAVX2}},
		{score2SingleAVX2, mixers{mix2x4SingleAVX2, mix2x2SingleAVX2, mix2x1SingleAVX2}},
		{score3SingleAVX2, mixers{mix3x4SingleAVX2, mix3x2SingleAVX2, mix3x1SingleAVX2}},
		{score4SingleAVX2, mixers{nil, mix4x2SingleAVX2, mix4x1SingleAVX2}},
	},
	half: &readers{
		{score1HalfAVX2, mixers{mix1x4HalfAVX2, mix1x2HalfAVX2, mix1x1HalfAVX2}},
		{score2HalfAVX2, mixers{mix2x4HalfAVX2, mix2x2HalfAVX2, mix2x1HalfAVX2}},
		{score3HalfAVX2, mixers{mix3x4HalfAVX2, mix3x2HalfAVX2, mix3x1HalfAVX2}},
		{score4HalfAVX2, mixers{nil, mix4x2HalfAVX2, mix4x1HalfAVX2}},
	},
}

func chooseKernels(isa host.ISA) *kernels {
	switch {
	case isa >= host.AVX512:
		return &kernelsAVX512
	case isa == host.AVX2:
		return &kernelsAVX2
	default:
		return &portableKernels
	}
}
