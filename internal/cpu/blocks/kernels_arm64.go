//go:build !noasm

package blocks

import "github.com/tenon/tenon/internal/cpu/host"

func kernelsFor(isa host.ISA) *kernelSet {
	switch isa {
	case host.NEONDot:
		return kernelsSDOT()
	case host.NEON:
		return kernelsNEON()
	}
	return portableKernels()
}
