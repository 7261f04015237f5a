//go:build !(amd64 || arm64) || noasm

package matmul

import (
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

func vectorKernels(_ host.ISA, a op.DType) *kernelSet { return portableKernels[a] }

func vectorDots(_ host.ISA, a, b op.DType) *dotSet { return portableDots(a, b) }

func vectorAxpys(host.ISA, op.DType, op.DType) *axpySet { return nil }

func wideFormat(t op.DType) *format { return portableKernels[t].a }
