//go:build !amd64 || noasm

package pool

import (
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

func chooseKernels(_ host.ISA, d *op.Pool) kernelSet {
	return portableKernels(d.Type.Wide(), d.ArgmaxType())
}
