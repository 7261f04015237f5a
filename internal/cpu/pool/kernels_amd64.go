//go:build !noasm

package pool

import (
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// chooseKernels takes the widest vectors that the channels fill.
func chooseKernels(isa host.ISA, d *op.Pool) kernelSet {
	if !d.Type.IsFloat() {
		if isa == host.Generic || d.Channels < 32 {
			return kernelSet{maximum: maximumByTaps(isa, d.Type)}
		}
		return kernelSet{maximum: map[op.DType]func(strip){op.Uint8: maximumUint8, op.Int8: maximumInt8}[d.Type]}
	}
	if d.Type.Wide() == op.Float32 && (!d.Argmax || d.ArgmaxType() == op.Uint8) {
		if isa >= host.AVX512 && d.Channels >= 16 {
			return kernelSet{maximumFloat32AVX512, routeFloat32AVX512, averageFloat32AVX512}
		}
		if isa >= host.AVX2 && d.Channels >= 8 {
			return kernelSet{maximumFloat32AVX2, routeFloat32AVX2, averageFloat32AVX2}
		}
	}
	return portableKernels(d.Type.Wide(), d.ArgmaxType())
}
