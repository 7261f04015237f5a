//go:build !noasm

package conv

import (
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

var avx512Kernels = map[op.DType]*kernelSet{
	op.Float32: {
		vectorBytes: 64, maxVectors: 4, copyRows: copyRowsFloat32AVX512, gauge: gaugeFloat32AVX512, gaugeAndCopy: gaugeAndCopyFloat32AVX512,
		multiply: multiplyFloat32AVX512, lanewise: lanewiseFloat32AVX512, grouped: groupedFloat32AVX512, slide: slideFloat32AVX512,
		depthwiseRows: map[rowShape]func(depthwiseRow){
			{3, 1}: row3Stride1Float32AVX512, {5, 1}: row5Stride1Float32AVX512, {7, 1}: row7Stride1Float32AVX512,
			{3, 2}: row3Stride2Float32AVX512, {5, 2}: row5Stride2Float32AVX512, {7, 2}: row7Stride2Float32AVX512,
		},
		winograd: map[winogradShape]*winogradKernels{
			{2, 3}: {f23InputFloat32AVX512, f23FilterFloat32AVX512, f23OutputFloat32AVX512, f23OutputGradFloat32AVX512, f23FilterGradFloat32AVX512},
			{4, 3}: {f43InputFloat32AVX512, f43FilterFloat32AVX512, f43OutputFloat32AVX512, f43OutputGradFloat32AVX512, f43FilterGradFloat32AVX512},
			{4, 2}: {f42InputFloat32AVX512, f42FilterFloat32AVX512, f42OutputFloat32AVX512, f42OutputGradFloat32AVX512, f42FilterGradFloat32AVX512},
		},
	},
	op.Float64: {
		vectorBytes: 64, maxVectors: 4, copyRows: copyRowsFloat32AVX512,
		multiply: multiplyFloat64AVX512, lanewise: lanewiseFloat64AVX512, slide: slideFloat64AVX512,
	},
}

var avx2Kernels = map[op.DType]*kernelSet{
	op.Float32: {
		vectorBytes: 32, maxVectors: 2, copyRows: copyRowsFloat32AVX2, gauge: gaugeFloat32AVX2, gaugeAndCopy: gaugeAndCopyFloat32AVX2,
		multiply: multiplyFloat32AVX2, lanewise: lanewiseFloat32AVX2, grouped: groupedFloat32AVX2, slide: slideFloat32AVX2,
		depthwiseRows: map[rowShape]func(depthwiseRow){
			{3, 1}: row3Stride1Float32AVX2, {5, 1}: row5Stride1Float32AVX2, {7, 1}: row7Stride1Float32AVX2,
			{3, 2}: row3Stride2Float32AVX2, {5, 2}: row5Stride2Float32AVX2, {7, 2}: row7Stride2Float32AVX2,
		},
		winograd: map[winogradShape]*winogradKernels{
			{2, 3}: {f23InputFloat32AVX2, f23FilterFloat32AVX2, f23OutputFloat32AVX2, f23OutputGradFloat32AVX2, f23FilterGradFloat32AVX2},
			{4, 3}: {f43InputFloat32AVX2, f43FilterFloat32AVX2, f43OutputFloat32AVX2, f43OutputGradFloat32AVX2, f43FilterGradFloat32AVX2},
			{4, 2}: {f42InputFloat32AVX2, f42FilterFloat32AVX2, f42OutputFloat32AVX2, f42OutputGradFloat32AVX2, f42FilterGradFloat32AVX2},
		},
	},
	op.Float64: {
		vectorBytes: 32, maxVectors: 2, copyRows: copyRowsFloat32AVX2,
		multiply: multiplyFloat64AVX2, lanewise: lanewiseFloat64AVX2, slide: slideFloat64AVX2,
	},
}

// chooseKernels takes the widest vectors, unless half of one holds all the channels.
func chooseKernels(isa host.ISA, sum op.DType, channels int) *kernelSet {
	switch {
	case isa >= host.AVX512 && channels*sum.Size() > avx2Kernels[sum].vectorBytes:
		return avx512Kernels[sum]
	case isa >= host.AVX2:
		return avx2Kernels[sum]
	default:
		return portableKernels[sum]
	}
}
