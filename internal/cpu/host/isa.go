package host

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// An ISA is a level of vector instructions. Each includes those of its
// architecture before it. Arm's come first, so that none is at least AVX2.
type ISA uint8

// The levels.
const (
	Generic    ISA = iota // portable Go
	NEON                  // of Armv8.0
	NEONDot               // and 8-bit dot products
	AVX2                  // with FMA, F16C and BMI2
	AVX512                // F, BW, DQ and VL
	AVX512VNNI            // and 8-bit dot products
	AVX512BF16            // and bfloat16 dot products
	AMX                   // and the matrix unit, for bytes and bfloat16
)

var isaNames = []string{"generic", "neon", "neon-dot", "avx2", "avx512", "avx512-vnni", "avx512-bf16", "amx"}

func (i ISA) String() string { return isaNames[i] }

// IsARM reports whether the level is one of arm64's.
func (i ISA) IsARM() bool { return i == NEON || i == NEONDot }

// Supported lists the levels that this processor and this build can run, lowest first.
func Supported() []ISA { return levelsUpTo(granted(detectISA())) }

// granted returns the level below AMX in its place, if the system refuses the tile registers.
func granted(isa ISA) ISA {
	if isa == AMX && requestTiles() != nil {
		return AVX512BF16
	}
	return isa
}

// WhyNoAMX returns the system's reason for refusing the processor's matrix unit. It is nil if there is no such unit, or if it was granted.
func WhyNoAMX() error {
	if detectISA() != AMX {
		return nil
	}
	return requestTiles()
}

func levelsUpTo(best ISA) []ISA {
	levels := []ISA{Generic}
	for isa := Generic + 1; isa <= best; isa++ {
		if isa.IsARM() == best.IsARM() {
			levels = append(levels, isa)
		}
	}
	return levels
}

// ChooseISA returns the highest supported level that TENON_ISA allows. It asks the system for AMX only if that is allowed.
func ChooseISA() (ISA, error) {
	isa, err := capISA(detectISA(), os.Getenv("TENON_ISA"))
	return granted(isa), err
}

func capISA(best ISA, name string) (ISA, error) {
	if name = strings.ToLower(strings.TrimSpace(name)); name == "" {
		return best, nil
	}
	limit := slices.Index(isaNames, name)
	if limit < 0 {
		return Generic, fmt.Errorf("TENON_ISA is %q; it must be one of %s", name, strings.Join(isaNames, ", "))
	}
	return slices.Max(slices.DeleteFunc(levelsUpTo(best), func(isa ISA) bool { return isa > ISA(limit) })), nil
}
