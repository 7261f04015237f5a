//go:build !amd64 || noasm

package pool

import (
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

func chooseKernels(isa host.ISA, d *op.Pool) kernelSet {
	if !d.Type.IsFloat() {
		return kernelSet{maximum: maximumByTaps(isa, d.Type)}
	}
	return portableKernels(d.Type.Wide(), d.ArgmaxType())
}
