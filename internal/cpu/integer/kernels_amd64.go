//go:build !noasm

package integer

import "github.com/tenon/tenon/internal/cpu/host"

func chooseKernels(isa host.ISA) kernelSet {
	k := kernelSet{
		lanes: 16, flip: flipBytes, shift: shiftSums, split: splitBytes, restore: restoreOutliers,
		depthwise: []multiplier{{slideAVX512x6x1, slideAVX512x2x1}, {slideAVX512x6x2, slideAVX512x2x2}},
	}
	switch isa {
	case host.Generic:
		return portableKernels
	case host.AVX2:
		k.lanes, k.correct = 8, correctAVX2
		k.products = []multiplier{{multiplyAVX2x6x1, multiplyAVX2x2x1}, {multiplyAVX2x6x2, multiplyAVX2x2x2}}
		k.depthwise = []multiplier{{slideAVX2x6x1, slideAVX2x2x1}, {slideAVX2x6x2, slideAVX2x2x2}}
	case host.AVX512:
		k.correct = correctAVX512
		k.products = []multiplier{
			{multiplyAVX512x6x1, multiplyAVX512x2x1}, {multiplyAVX512x6x2, multiplyAVX512x2x2},
			{multiplyAVX512x6x3, multiplyAVX512x2x3}, {multiplyAVX512x6x4, multiplyAVX512x2x4},
		}
	default:
		k.products = []multiplier{
			{multiplyVNNIx6x1, multiplyVNNIx2x1}, {multiplyVNNIx6x2, multiplyVNNIx2x2},
			{multiplyVNNIx6x3, multiplyVNNIx2x3}, {multiplyVNNIx6x4, multiplyVNNIx2x4},
		}
	}
	return k
}
