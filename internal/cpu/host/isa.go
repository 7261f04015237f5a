package host

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// An ISA is a level of vector instructions. Each includes those before it.
type ISA uint8

// The levels.
const (
	Generic    ISA = iota // portable Go
	AVX2                  // with FMA, F16C and BMI2
	AVX512                // F, BW, DQ and VL
	AVX512VNNI            // and 8-bit dot products
	AVX512BF16            // and bfloat16 dot products
)

var isaNames = []string{"generic", "avx2", "avx512", "avx512-vnni", "avx512-bf16"}

func (i ISA) String() string { return isaNames[i] }

// Supported lists the levels that this processor and this build can run, lowest first.
func Supported() []ISA { return []ISA{Generic, AVX2, AVX512, AVX512VNNI, AVX512BF16}[:detectISA()+1] }

// ChooseISA returns the highest supported level that TENON_ISA allows.
func ChooseISA() (ISA, error) {
	name := strings.ToLower(strings.TrimSpace(os.Getenv("TENON_ISA")))
	if name == "" {
		return detectISA(), nil
	}
	limit := slices.Index(isaNames, name)
	if limit < 0 {
		return Generic, fmt.Errorf("TENON_ISA is %q; it must be one of %s", name, strings.Join(isaNames, ", "))
	}
	return min(ISA(limit), detectISA()), nil
}
