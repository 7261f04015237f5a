//go:build !noasm

package qconv

import "github.com/tenon/tenon/internal/cpu/host"

func chooseKernels(isa host.ISA) kernelSet {
	k := kernelSet{
		lanes: 8, signed: true, widenNibbles: widenNibbles, widenBytes: widenBytes,
		requantize: [2][2]func(requantizing){{requantize4, requantize4Residual}, {requantize8, requantize8Residual}},
		toCodes:    [2]func(recoding){toCodes4, toCodes8}, toFloats: [2]func(recoding){toFloats4, toFloats8}, poolToFloats: [2]func(recoding){poolToFloats4, poolToFloats8},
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
