package lower

import (
	"slices"

	"github.com/tenon/tenon"
)

// This file keeps the tensors between quantised layers in their codes, where an operator only moves or chooses elements.

// activationCodes returns v's DequantizeLinear, if that is pending, and has one scale for codes that a run computes.
func activationCodes(v *value) (*dequantized, bool) {
	d, ok := pendingAs[*dequantized](v)
	return d, ok && d.perTensor() && !d.codes.constant
}

// over returns a pending DequantizeLinear like d, of other codes.
func (d *dequantized) over(codes *value, t tenon.DType) *value {
	next := *d
	next.codes = codes
	return &value{dtype: t, shape: codes.shape, pending: &next}
}

// moved returns what an operator that only moves elements makes of v. It moves the codes if v has some.
func (c *call) moved(v *value, move func(*tensor) *tensor) *value {
	if d, ok := activationCodes(v); ok {
		return d.over(computed(move(c.tensor(d.codes))), v.dtype)
	}
	return computed(move(c.tensor(v)))
}

// givesBackCodes reports whether quantising d's result to bytes of the type t gives d's codes again.
func (c *call) givesBackCodes(d *dequantized, t tenon.DType, scale, zero *value) bool {
	same := func(a, b *value) bool {
		first, known := c.literal(a)
		second, both := c.literal(b)
		return (known || a == nil) && (both || b == nil) && first == second
	}
	step, _ := c.literal(scale)
	return t.Size() == 1 && d.codes.dtype == t && d.scale.dtype == tenon.Float32 && isUsualScale(step) && same(d.scale, scale) && same(d.zero, zero)
}

// A joined value is a pending Concat of dequantised codes. If the next node quantises it, that is done to each part, and the bytes are joined.
type joined struct {
	parts []*value
	axis  int
}

func (c *call) join(parts []*value, axis int) *value {
	shape := slices.Clone(parts[0].shape)
	for i, part := range parts {
		if _, ok := activationCodes(part); !ok || part.len() == 0 || len(part.shape) != len(shape) || part.dtype != parts[0].dtype {
			return computed((&joined{parts, axis}).compute(c, nil))
		} else if i == 0 {
			continue
		}
		at := c.axis(axis, len(shape))
		if shape[at] += part.shape[at]; !slices.Equal(shape[:at], part.shape[:at]) || !slices.Equal(shape[at+1:], part.shape[at+1:]) {
			c.fail("the shapes %v and %v differ in more than axis %d", parts[0].shape, part.shape, at)
		}
	}
	return &value{dtype: parts[0].dtype, shape: shape, pending: &joined{parts, axis}}
}

func (j *joined) operands() []*value { return j.parts }

func (j *joined) label() string { return "Concat" }

func (j *joined) compute(c *call, _ *value) *tensor {
	return c.concat(table(c, len(j.parts), func(i int) *tensor { return c.tensor(j.parts[i]) }), j.axis)
}

// maxPoolOfCodes returns a MaxPool of bytes, or of dequantised bytes with a positive scale, that works on the bytes. Otherwise it returns nil.
func (c *call) maxPoolOfCodes(v *value, w window) *value {
	if d, ok := activationCodes(v); ok {
		if scale, _ := c.literal(d.scale); scale > 0 {
			if codes := c.maxPoolOfCodes(d.codes, w); codes != nil {
				return d.over(codes, v.dtype)
			}
		}
		return nil
	}
	if v.dtype.Size() != 1 || c.wants(1) || v.len() == 0 {
		return nil
	}
	for i, size := range w.size {
		if w.dilation[i] > 1 || max(w.before[i], w.after[i]) >= size { // Every window must have a real element.
			return nil
		}
	}
	return computed(c.pool(c.tensor(v), w, (*tenon.Scope).MaxPool2D, c.ceilMode()...))
}
