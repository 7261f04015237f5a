//go:build !noasm

package integer

import (
	"golang.org/x/sys/cpu"

	"github.com/tenon/tenon/internal/cpu/host"
)

func chooseKernels(isa host.ISA) kernelSet {
	k := kernelSet{
		lanes: 16, flip: flipBytes, shift: shiftSums, split: splitBytes, restore: restoreOutliers,
		depthwise: []multiplier{{6, slideAVX512x6x1, slideAVX512x2x1, nil}, {6, slideAVX512x6x2, slideAVX512x2x2, nil}},
	}
	switch isa {
	case host.Generic:
		return portableKernels
	case host.AVX2:
		k.lanes, k.correct = 8, correctAVX2
		k.products = []multiplier{{6, multiplyAVX2x6x1, multiplyAVX2x2x1, nil}, {6, multiplyAVX2x6x2, multiplyAVX2x2x2, nil}}
		k.depthwise = []multiplier{{6, slideAVX2x6x1, slideAVX2x2x1, nil}, {6, slideAVX2x6x2, slideAVX2x2x2, nil}}
		k.shortRuns = [][]multiplier{
			{{4, multiplySinglyx4x1, multiplySinglyx2x1, nil}, {4, multiplySinglyx4x2, multiplySinglyx2x2, nil}},
			{{4, multiplyInPairsx4x1, multiplyInPairsx2x1, nil}, {4, multiplyInPairsx4x2, multiplyInPairsx2x2, nil}},
		}
		k.words, k.widen = []multiplier{{6, multiplyWordsx6x1, multiplyWordsx2x1, nil}, {6, multiplyWordsx6x2, multiplyWordsx2x2, nil}}, widenBytes
	case host.AVX512:
		k.correct = correctAVX512
		k.products = []multiplier{
			{6, multiplyAVX512x6x1, multiplyAVX512x2x1, nil}, {6, multiplyAVX512x6x2, multiplyAVX512x2x2, nil},
			{6, multiplyAVX512x6x3, multiplyAVX512x2x3, nil}, {6, multiplyAVX512x6x4, multiplyAVX512x2x4, nil},
		}
	default:
		k.picking, k.gather = &multiplier{6, pickVNNIx6x4, pickVNNIx2x4, nil}, gatherChannels
		k.products = []multiplier{
			{6, multiplyVNNIx6x1, multiplyVNNIx2x1, nil}, {6, multiplyVNNIx6x2, multiplyVNNIx2x2, nil},
			{6, multiplyVNNIx6x3, multiplyVNNIx2x3, multiplyVNNIx4x3}, {6, multiplyVNNIx6x4, multiplyVNNIx2x4, multiplyVNNIx4x4},
		}
	}
	return k
}

func chooseRounders(isa host.ISA) []roundingKernels {
	sets := []roundingKernels{{16, roundAVX512, roundSumAVX512, lookUpAVX512, divideAVX512, false}, {8, roundAVX2, roundSumAVX2, lookUpAVX2, divideAVX2, false}}
	switch {
	case isa == host.Generic:
		return nil
	case isa == host.AVX2:
		return sets[1:]
	case isa >= host.AVX512VNNI && cpu.X86.HasAVX512VBMI:
		sets[0].lookUp, sets[0].plainTable = lookUpVBMI, true
	}
	return sets
}

// chooseCellKernels reports false if there are none for so many input channels.
func chooseCellKernels(isa host.ISA, channels int) (cellKernels, bool) {
	k := cellKernels{
		width: 16, lanes: 16, input: transformInputAVX2, output: transformOutputAVX2, cost: 0.68, directCost: 0.56,
		products: [...]func(cellProduct){multiplyCellsAVX2x4, multiplyCellsAVX2x5, multiplyCellsAVX2x6},
	}
	if isa >= host.AVX512 {
		k.width, k.output, k.cost, k.directCost = 64, transformOutputAVX512, 2, 1.5
		k.products = [...]func(cellProduct){multiplyCellsAVX512x4, multiplyCellsAVX512x5, multiplyCellsAVX512x6}
		if channels%32 == 0 {
			k.lanes, k.input = 32, transformInputAVX512
		}
	}
	if isa >= host.AVX512VNNI {
		k.products, k.cost, k.directCost = [...]func(cellProduct){multiplyCellsVNNIx4, multiplyCellsVNNIx5, multiplyCellsVNNIx6}, 1.1, 0.55
	}
	return k, channels%k.lanes == 0
}
