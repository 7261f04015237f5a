package op

import "fmt"

// A Sort orders each row of X, which is [Rows, Length], and writes the first Count
// values with their int64 positions, each as [Rows, Count]. All are row-major, and no
// size is 0. Equal values keep their order, −0 equals 0, and NaN is larger than any number.
type Sort struct {
	Type                DType
	Rows, Length, Count int
	Descending          bool
}

// The operands of a Sort.
const (
	SortX = iota
	SortValues
	SortIndices
)

// A SortCode turns an element's bits into an unsigned key of the same size. Keys
// ascend in the order in which the elements are wanted, and are equal for equal elements.
type SortCode struct {
	// Sign is the sign bit, or 0 for an unsigned type.
	Sign uint64
	// Infinity holds the bits of +Inf, or 0 for an integer type.
	Infinity uint64
	// Flip has all of a key's bits set for a descending order, and is otherwise 0.
	Flip uint64
}

// Code returns the way to make the keys of d's elements.
func (d *Sort) Code() (c SortCode) {
	sign := uint64(1) << (8*d.Type.Size() - 1)
	switch d.Type {
	case Int8, Int16, Int32, Int64, Float16, BFloat16, Float32, Float64:
		c.Sign = sign
	}
	c.Infinity = map[DType]uint64{Float16: 0x7c00, BFloat16: 0x7f80, Float32: 0x7f8 << 20, Float64: 0x7ff << 52}[d.Type]
	if d.Descending {
		c.Flip = 2*sign - 1
	}
	return c
}

// Key returns the key of an element, whose bits are extended with zeros.
func (c SortCode) Key(bits uint64) uint64 {
	if c.Infinity == 0 {
		return bits ^ c.Sign ^ c.Flip
	}
	magnitude := bits &^ c.Sign
	key := c.Sign + magnitude
	if bits != magnitude {
		key = c.Sign - magnitude
	}
	if magnitude > c.Infinity {
		key = 2*c.Sign - 1
	}
	return key ^ c.Flip
}

// FamilySort is the family of every Sort.
var FamilySort = newFamily("sort")

// Family implements Desc.
func (Sort) Family() Family { return FamilySort }

// Operands implements Desc.
func (d Sort) Operands() []Operand {
	return []Operand{
		SortX:       operand("x", In, Dense(d.Type, d.Rows, d.Length)),
		SortValues:  operand("values", Out, Dense(d.Type, d.Rows, d.Count)),
		SortIndices: operand("indices", Out, Dense(Int64, d.Rows, d.Count)),
	}
}

// Validate implements Desc.
func (d Sort) Validate() error {
	if d.Count < 0 || d.Count > d.Length {
		return fmt.Errorf("k must be from 0 to the axis's length, %d, not %d", d.Length, d.Count)
	}
	return nil
}

func (d Sort) String() string {
	return fmt.Sprintf("first %d of %v[%d %d]", d.Count, d.Type, d.Rows, d.Length) + flag(d.Descending, "descending")
}
