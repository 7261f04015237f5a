package op

import (
	"math"

	"github.com/x448/float16"
)

// FromFloat16 widens the bits of a float16.
func FromFloat16(bits uint16) float32 { return float16.Frombits(bits).Float32() }

// ToFloat16 rounds to the nearest float16, ties to even.
func ToFloat16(v float32) uint16 { return float16.Fromfloat32(v).Bits() }

// FromBFloat16 widens the bits of a bfloat16.
func FromBFloat16(bits uint16) float32 { return math.Float32frombits(uint32(bits) << 16) }

// ToBFloat16 rounds to the nearest bfloat16, ties to even.
func ToBFloat16(v float32) uint16 {
	bits := math.Float32bits(v)
	if v != v {
		return uint16(bits>>16) | 0x40 // Rounding could turn a NaN into an infinity.
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}
