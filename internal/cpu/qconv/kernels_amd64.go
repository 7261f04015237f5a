//go:build !noasm

package qconv

import "github.com/tenon/tenon/internal/cpu/host"

func chooseKernels(isa host.ISA) kernelSet {
	k := kernelSet{
		lanes: 16, saturates: isa < host.AVX512VNNI, widenNibbles: widenNibbles, widenBytes: widenBytes,
		toCodes: [2]func(recoding){toCodes4, toCodes8}, toFloats: [2]func(recoding){toFloats4, toFloats8}, poolToFloats: [2]func(recoding){poolToFloats4, poolToFloats8},
		eightsToCodes: [2]func(recoding){eightsToCodes4, eightsToCodes8}, masksLoads: true,
		requantize: [2][2]func(requantizing){{requantize4, requantize4Residual}, {requantize8, requantize8Residual}},
	}
	switch isa {
	case host.Generic:
		return portableKernels
	case host.AVX2:
		k.lanes, k.products = 8, []func(product){multiplyAVX2x1, multiplyAVX2x2}
		k.ofNibbles = []func(product){multiplyNibblesx1, multiplyNibblesx2}
	case host.AVX512:
		k.products = []func(product){multiplyAVX512x1, multiplyAVX512x2, multiplyAVX512x3, multiplyAVX512x4}
	default:
		k.products = []func(product){multiplyVNNIx1, multiplyVNNIx2, multiplyVNNIx3, multiplyVNNIx4}
	}
	return k
}
