//go:build !noasm

package qconv

import "github.com/tenon/tenon/internal/cpu/host"

func chooseKernels(isa host.ISA) kernelSet {
	k := kernelSet{
		lanes: 8, signed: true, widenNibbles: widenNibbles, widenBytes: widenBytes,
		requantize: [2][2]func(requantizing){{requantize4, requantize4Residual}, {requantize8, requantize8Residual}},
	}
	switch isa {
	case host.Generic:
		return portableKernels
	case host.NEON:
		k.products = []func(product){multiplyWidened}
	default:
		k.products = []func(product){multiplyDotx1, multiplyDotx2}
	}
	return k
}
