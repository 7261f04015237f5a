package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/onnx"
)

// convertInputs gives each array the type of its input, as NumPy saves float64
// and whatever integers its platform prefers. Notes on small losses go to notes.
func convertInputs(ctx context.Context, notes io.Writer, inputs map[string]tenon.Array, ports []onnx.Port) error {
	for _, p := range ports {
		given, found := inputs[p.Name]
		if !found || p.Type == 0 || given.Type == p.Type {
			continue
		}
		c, err := convert(ctx, given, p.Type)
		if err != nil {
			return err
		}
		for i := range c.before {
			if cause := c.whyLost(i); cause != "" {
				return fmt.Errorf("the input %s is %v, and the model takes %v: %s %s", p.Name, given.Type, p.Type, c.describe(i), cause)
			}
		}
		// Tiny values beside larger ones are lost as any rounding loses digits. Alone, they are the whole input.
		if i := c.firstUnderflow(); i >= 0 && !slices.ContainsFunc(c.after, func(v float64) bool { return v != 0 }) {
			return fmt.Errorf("the input %s is %v, and the model takes %v: %s is too small for that type, and all would become 0", p.Name, given.Type, p.Type, c.describe(i))
		} else if i >= 0 {
			fmt.Fprintf(notes, "tenon: in the input %s, %s is too small for %v, and becomes 0\n", p.Name, c.describe(i), p.Type)
		}
		inputs[p.Name] = c.result
	}
	return nil
}

// A conversion is an array in its own type and in another.
type conversion struct {
	source, result tenon.Array
	before, after  []float64
	// For 64-bit integers, whose digits a float64 can lose, these are the source's bits and those of the result cast back.
	bits, bitsBack []uint64
}

func convert(ctx context.Context, a tenon.Array, to tenon.DType) (*conversion, error) {
	c := &conversion{source: a, before: tenon.Values[float64](a)}
	err := (&deviceFlags{name: "cpu"}).do(ctx, func(s *tenon.Scope) error {
		cast := s.Cast(tenon.FromArray(s, tenon.Array{Type: a.Type, Shape: []int{a.Len()}, Data: a.Data}), to)
		c.result = tenon.Array{Type: to, Shape: a.Shape, Data: tenon.ToArray(s, cast).Data}
		c.after = tenon.Values[float64](c.result)
		if a.Type == tenon.Int64 || a.Type == tenon.Uint64 {
			c.bits, c.bitsBack = tenon.Values[uint64](a), tenon.Values[uint64](tenon.ToArray(s, s.Cast(cast, a.Type)))
		}
		return nil
	})
	return c, err
}

// whyLost is empty if an element survives. A float may be rounded to another float type; all else must be exact.
func (c *conversion) whyLost(i int) string {
	const outOfRange = "is beyond the range of that type"
	from, to, before, after := c.source.Type, c.result.Type, c.before[i], c.after[i]
	switch {
	case math.IsInf(after, 0) && !math.IsInf(before, 0):
		return outOfRange
	case from.IsFloat() && to.IsFloat():
		return ""
	case from.IsFloat() && (to == tenon.Int64 && before == 0x1p63 || to == tenon.Uint64 && before == 0x1p64):
		return outOfRange // The greatest integer is one less, but is the same as a float64.
	case before == after && (c.bits == nil || c.bits[i] == c.bitsBack[i]):
		return ""
	case to == tenon.Bool:
		return "is neither 0 nor 1"
	case to.IsFloat():
		return "has more digits than that type holds"
	case before != math.Trunc(before):
		return "is not a whole number"
	}
	return outOfRange
}

// firstUnderflow returns the first element that becomes 0, or −1.
func (c *conversion) firstUnderflow() int {
	for i, v := range c.before {
		if v != 0 && c.after[i] == 0 {
			return i
		}
	}
	return -1
}

// describe spells an element, as in "the value 1.5 at [0 2]".
func (c *conversion) describe(i int) string {
	size, index, rest := c.source.Type.Size(), make([]int, len(c.source.Shape)), i
	for axis, length := range slices.Backward(c.source.Shape) {
		index[axis], rest = rest%length, rest/length
	}
	return fmt.Sprintf("the value %s at %v", formatValues(tenon.Array{Type: c.source.Type, Data: c.source.Data[i*size:][:size]}, "%v"), index)
}
