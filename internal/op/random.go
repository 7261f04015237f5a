package op

import (
	"fmt"
	"math/bits"
)

// A Random fills Len adjacent float32 values from [0, 1), the same on every
// device. The state is two uint64 values, a seed and a counter. Element i is
// the top 24 bits of word i%4 of Philox(seed, counter + i/4), over 2²⁴, and the
// call then moves the counter on by Len/4, rounded up.
type Random struct {
	Len int
}

// The operands of a Random.
const (
	RandomState = iota
	RandomOut
)

// Philox is Philox-4x32 with 10 rounds (Salmon, Moraes, Dror and Shaw, 2011).
// The low half of seed and of counter comes first; the counter's last two words are 0.
func Philox(seed, counter uint64) [4]uint32 {
	c0, c1, c2, c3 := uint32(counter), uint32(counter>>32), uint32(0), uint32(0)
	k0, k1 := uint32(seed), uint32(seed>>32)
	for range 10 {
		hi0, lo0 := bits.Mul32(0xD2511F53, c0)
		hi1, lo1 := bits.Mul32(0xCD9E8D57, c2)
		c0, c1, c2, c3 = hi1^c1^k0, lo1, hi0^c3^k1, lo0
		k0, k1 = k0+0x9E3779B9, k1+0xBB67AE85
	}
	return [4]uint32{c0, c1, c2, c3}
}

// FamilyRandom is the family of every Random.
var FamilyRandom = newFamily("random")

// Family implements Desc.
func (Random) Family() Family { return FamilyRandom }

// Operands implements Desc.
func (d Random) Operands() []Operand {
	return []Operand{
		RandomState: operand("state", InOut, Dense(Uint64, 2)),
		RandomOut:   operand("out", Out, Dense(Float32, d.Len)),
	}
}

// Validate implements Desc.
func (Random) Validate() error { return nil }

func (d Random) String() string { return fmt.Sprintf("uniform float32[%d]", d.Len) }
