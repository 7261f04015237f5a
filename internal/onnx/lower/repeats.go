package lower

import (
	"bytes"
	"slices"

	"github.com/tenon/tenon"
)

// Exporters spread an attention mask over all pairs of tokens, even if it only depends on the key, or on nothing.
// This file keeps such a mask a broadcast view, so that neither it nor attention handles the repeats.

// soleElement returns v as a scalar, or nil unless the host knows that its elements are all the same.
func soleElement(v *value) *value {
	if v.array == nil || v.len() == 0 {
		return nil
	}
	data, size := v.array.Data, v.dtype.Size()
	if !bytes.Equal(data[size:], data[:len(data)-size]) {
		return nil
	}
	return onHost(tenon.Array{Type: v.dtype, Data: data[:size]})
}

func expand(c *call) *tensor {
	x := c.input(0)
	shape := c.broadcast(x.shape, c.ints(1))
	if sole := soleElement(x); sole != nil && x.dtype == tenon.Bool {
		x = sole
	}
	return c.Broadcast(c.tensor(x), shape...)
}

// and skips an operand that is known to be true everywhere.
func and(c *call) *value {
	for i := range 2 {
		if truth, _ := soleElement(c.input(i)).number(); truth != 0 && c.input(1-i).tensor != nil {
			return computed(c.Broadcast(c.x(1-i), c.broadcast(c.input(0).shape, c.input(1).shape)...))
		}
	}
	return c.formula(tenon.Bool, "$1 && $2", c.input(0), c.input(1))
}

// withoutRepeats cuts the operands of an elementwise result to one position along each axis on which none of them varies.
// It reports whether there is such an axis.
func (c *call) withoutRepeats(operands []*tensor, shape []int) (cut bool) {
	if c.Tracks(operands...) {
		return false
	}
	for fromEnd := 1; fromEnd <= len(shape); fromEnd++ {
		spans := func(x *tensor) bool { return x.Rank() >= fromEnd && x.Dim(-fromEnd) > 1 }
		varies := func(x *tensor) bool { return spans(x) && x.Strides()[x.Rank()-fromEnd] != 0 }
		if shape[len(shape)-fromEnd] <= 1 || slices.ContainsFunc(operands, varies) {
			continue
		}
		for i, x := range operands {
			if spans(x) {
				operands[i], cut = c.Slice(x, x.Rank()-fromEnd, 0, 1), true
			}
		}
	}
	return cut
}
