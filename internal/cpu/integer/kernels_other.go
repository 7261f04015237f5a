//go:build !(amd64 || arm64) || noasm

package integer

import "github.com/tenon/tenon/internal/cpu/host"

func chooseKernels(host.ISA) kernelSet { return portableKernels }
