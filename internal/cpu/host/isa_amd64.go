//go:build !noasm

package host

import "golang.org/x/sys/cpu"

func detectISA() ISA {
	switch x := &cpu.X86; {
	case !x.HasAVX2 || !x.HasFMA || !x.HasBMI2: // Every processor with these has F16C.
		return Generic
	case !x.HasAVX512F || !x.HasAVX512BW || !x.HasAVX512DQ || !x.HasAVX512VL:
		return AVX2
	case !x.HasAVX512VNNI:
		return AVX512
	case !x.HasAVX512BF16:
		return AVX512VNNI
	case !x.HasAMXTile || !x.HasAMXInt8 || !x.HasAMXBF16:
		return AVX512BF16
	default:
		return AMX
	}
}
