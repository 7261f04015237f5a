//go:build !noasm

package cached

import "github.com/tenon/tenon/internal/cpu/host"

var kernelsNEON = kernels{
	lanes: 4, weighLanes: weighLanesNEON, weighRows: weighRowsNEON, turn: turnAdjacentNEON, fetch: fetchLinesNEON,
	single: &readers{
		{score1SingleNEON, mixers{mix1x4SingleNEON, mix1x2SingleNEON, mix1x1SingleNEON}},
		{score2SingleNEON, mixers{mix2x4SingleNEON, mix2x2SingleNEON, mix2x1SingleNEON}},
		{score3SingleNEON, mixers{mix3x4SingleNEON, mix3x2SingleNEON, mix3x1SingleNEON}},
		{score4SingleNEON, mixers{mix4x4SingleNEON, mix4x2SingleNEON, mix4x1SingleNEON}},
	},
	half: &readers{
		{score1HalfNEON, mixers{mix1x4HalfNEON, mix1x2HalfNEON, mix1x1HalfNEON}},
		{score2HalfNEON, mixers{mix2x4HalfNEON, mix2x2HalfNEON, mix2x1HalfNEON}},
		{score3HalfNEON, mixers{mix3x4HalfNEON, mix3x2HalfNEON, mix3x1HalfNEON}},
		{score4HalfNEON, mixers{mix4x4HalfNEON, mix4x2HalfNEON, mix4x1HalfNEON}},
	},
}

func chooseKernels(isa host.ISA) *kernels {
	if isa == host.Generic {
		return &portableKernels
	}
	return &kernelsNEON
}
