//go:build !noasm

package integer

import "github.com/tenon/tenon/internal/cpu/host"

func chooseKernels(isa host.ISA) kernelSet {
	k := kernelSet{
		lanes: 16, flip: flipBytes, shift: shiftSums, split: splitBytes, restore: restoreOutliers,
		depthwise: []multiplier{{6, slideAVX512x6x1, slideAVX512x2x1}, {6, slideAVX512x6x2, slideAVX512x2x2}},
	}
	switch isa {
	case host.Generic:
		return portableKernels
	case host.AVX2:
		k.lanes, k.correct = 8, correctAVX2
		k.products = []multiplier{{6, multiplyAVX2x6x1, multiplyAVX2x2x1}, {6, multiplyAVX2x6x2, multiplyAVX2x2x2}}
		k.depthwise = []multiplier{{6, slideAVX2x6x1, slideAVX2x2x1}, {6, slideAVX2x6x2, slideAVX2x2x2}}
		k.shortRuns = [][]multiplier{
			{{4, multiplySinglyx4x1, multiplySinglyx2x1}, {4, multiplySinglyx4x2, multiplySinglyx2x2}},
			{{4, multiplyInPairsx4x1, multiplyInPairsx2x1}, {4, multiplyInPairsx4x2, multiplyInPairsx2x2}},
		}
		k.words, k.widen = []multiplier{{6, multiplyWordsx6x1, multiplyWordsx2x1}, {6, multiplyWordsx6x2, multiplyWordsx2x2}}, widenBytes
	case host.AVX512:
		k.correct = correctAVX512
		k.products = []multiplier{
			{6, multiplyAVX512x6x1, multiplyAVX512x2x1}, {6, multiplyAVX512x6x2, multiplyAVX512x2x2},
			{6, multiplyAVX512x6x3, multiplyAVX512x2x3}, {6, multiplyAVX512x6x4, multiplyAVX512x2x4},
		}
	default:
		k.products = []multiplier{
			{6, multiplyVNNIx6x1, multiplyVNNIx2x1}, {6, multiplyVNNIx6x2, multiplyVNNIx2x2},
			{6, multiplyVNNIx6x3, multiplyVNNIx2x3}, {6, multiplyVNNIx6x4, multiplyVNNIx2x4},
		}
	}
	return k
}
