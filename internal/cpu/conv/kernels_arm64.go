//go:build !noasm

package conv

import (
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

var neonKernels = map[op.DType]*kernelSet{
	op.Float32: {
		vectorBytes: 16, maxVectors: 4, copyRows: copyRows, gauge: gaugeFloat32, gaugeAndCopy: gaugeAndCopyFloat32,
		multiply: multiplyFloat32, lanewise: lanewiseFloat32, grouped: groupedFloat32, slide: slideFloat32,
		winograd: map[winogradShape]*winogradKernels{
			{2, 3}: {f23Input, f23Filter, f23Output, f23OutputGrad, f23FilterGrad},
			{4, 3}: {f43Input, f43Filter, f43Output, f43OutputGrad, f43FilterGrad},
			{4, 2}: {f42Input, f42Filter, f42Output, f42OutputGrad, f42FilterGrad},
		},
	},
	op.Float64: {
		vectorBytes: 16, maxVectors: 4, copyRows: copyRows,
		multiply: multiplyFloat64, lanewise: lanewiseFloat64, slide: slideFloat64,
	},
}

func chooseKernels(isa host.ISA, sum op.DType, _ int) *kernelSet {
	if isa == host.Generic {
		return portableKernels[sum]
	}
	return neonKernels[sum]
}
