//go:build !noasm

package amx

import (
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

func hardwareKernels(a op.DType) *kernels {
	switch a {
	case op.Int8:
		return &kernels{
			{multiplyInt8Across1x1, multiplyInt8Across1x2, multiplyInt8Across2x1, multiplyInt8Across2x2},
			{multiplyInt8Down1x1, multiplyInt8Down1x2, multiplyInt8Down2x1, multiplyInt8Down2x2},
		}
	case op.Uint8:
		return &kernels{
			{multiplyUint8Across1x1, multiplyUint8Across1x2, multiplyUint8Across2x1, multiplyUint8Across2x2},
			{multiplyUint8Down1x1, multiplyUint8Down1x2, multiplyUint8Down2x1, multiplyUint8Down2x2},
		}
	default:
		return &kernels{
			{multiplyBFloat16Across1x1, multiplyBFloat16Across1x2, multiplyBFloat16Across2x1, multiplyBFloat16Across2x2},
			{multiplyBFloat16Down1x1, multiplyBFloat16Down1x2, multiplyBFloat16Down2x1, multiplyBFloat16Down2x2},
		}
	}
}

func chooseMovers(isa host.ISA) *movers {
	if isa < host.AVX2 {
		return &portableMovers
	}
	return &movers{copyRows: copyRowsAVX2, copyRuns: copyRunsAVX2, weave: [2]func(move){weaveQuadsAVX2, weavePairsAVX2}, transpose: transposeTilesAVX2}
}
