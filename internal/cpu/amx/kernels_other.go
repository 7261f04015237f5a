//go:build !amd64 || noasm

package amx

import (
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

func hardwareKernels(a op.DType) *kernels { return portableKernels(a) }

func chooseMovers(host.ISA) *movers { return &portableMovers }
