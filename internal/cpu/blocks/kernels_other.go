//go:build !(amd64 || arm64) || noasm

package blocks

import "github.com/tenon/tenon/internal/cpu/host"

func kernelsFor(host.ISA) *kernelSet { return portableKernels() }
