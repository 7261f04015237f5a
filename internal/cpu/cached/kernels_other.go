//go:build !(amd64 || arm64) || noasm

package cached

import "github.com/tenon/tenon/internal/cpu/host"

func chooseKernels(host.ISA) *kernels { return &portableKernels }
