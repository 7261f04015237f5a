//go:build !noasm

package integer

import "github.com/tenon/tenon/internal/cpu/host"

func chooseKernels(isa host.ISA) kernelSet {
	k := kernelSet{
		lanes: 8, signed: true, flip: flipBytes, shift: shiftPortably,
		depthwise: []multiplier{{6, slidex6x1, slidex2x1, nil}, {6, slidex6x2, slidex2x2, nil}},
	}
	switch isa {
	case host.Generic:
		return portableKernels
	case host.NEON:
		k.products = []multiplier{{6, multiplyWidenedx6x1, multiplyWidenedx2x1, nil}}
	default:
		k.products = []multiplier{{6, multiplyDotx6x1, multiplyDotx2x1, nil}, {6, multiplyDotx6x2, multiplyDotx2x2, nil}}
	}
	return k
}
