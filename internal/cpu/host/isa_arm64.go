//go:build !noasm

package host

import "golang.org/x/sys/cpu"

// Go itself needs NEON on arm64.
func detectISA() ISA {
	if cpu.ARM64.HasASIMDDP {
		return NEONDot
	}
	return NEON
}
