//go:build !(amd64 || arm64) || noasm

package conv

import (
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

func chooseKernels(_ host.ISA, sum op.DType, _ int) *kernelSet { return portableKernels[sum] }
