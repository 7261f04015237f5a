//go:build !noasm

package blocks

import "github.com/tenon/tenon/internal/cpu/host"

func kernelsFor(isa host.ISA) *kernelSet {
	switch {
	case isa >= host.AVX512VNNI:
		return kernelsVNNI()
	case isa == host.AVX512:
		return kernelsAVX512()
	case isa == host.AVX2:
		return kernelsAVX2()
	}
	return portableKernels()
}
