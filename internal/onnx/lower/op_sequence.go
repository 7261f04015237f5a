package lower

import (
	"slices"

	"github.com/tenon/tenon/internal/op"
)

// maxSequenceLength bounds a sequence, as each element costs the host several hundred bytes, even if it is empty.
const maxSequenceLength = 1 << 22

func init() {
	defineValue("SequenceEmpty", func(*call) *value { return orEmpty(nil) })
	defineValue("SequenceConstruct", func(c *call) *value {
		return orEmpty(treeOf(table(c, len(c.in), func(i int) *value { return c.collectable(c.input(i)) })))
	})
	defineValue("SequenceLength", func(c *call) *value { return scalar(c.sequence().length) })
	defineValue("SequenceAt", func(c *call) *value { return c.sequence().at(c.index(firstOr(c.ints(1), 0), c.sequence().length)) })
	defineValue("SequenceInsert", func(c *call) *value {
		s := c.sequence()
		at := firstOr(c.ints(2), s.length)
		if c.checkSequenceLength(s.length + 1); at != s.length {
			at = c.index(at, s.length)
		}
		return s.inserted(at, c.collectable(c.input(1)))
	})
	defineValue("SequenceErase", func(c *call) *value {
		return orEmpty(c.sequence().erased(c.index(firstOr(c.ints(1), -1), c.sequence().length)))
	})
	defineValue("ConcatFromSequence", func(c *call) *value {
		elements, axis := c.sequence().appendTo(nil), c.integer("axis")
		if len(elements) == 0 {
			c.fail("the sequence is empty, so the result has no shape")
		} else if c.flag("new_axis") {
			return c.stack(elements, axis)
		}
		return computed(c.concat(table(c, len(elements), func(i int) *tensor { return c.tensor(elements[i]) }), axis))
	})
	defineValue("SplitToSequence", splitToSequence)
	markOpaque("SequenceEmpty", "SequenceConstruct", "SplitToSequence")
}

func (c *call) sequence() *sequence {
	s, ok := pendingAs[*sequence](c.input(0))
	if !ok {
		c.fail("a tensor was given for a sequence")
	}
	return s
}

func (c *call) checkSequenceLength(length int) {
	if length > maxSequenceLength {
		c.fail("a sequence of %d tensors is beyond the limit of %d", length, maxSequenceLength)
	}
}

// collectable prepares v to be kept in a sequence or a scan output. A value on the host is copied to the
// device, unless it is as small as a shape. So a long loop meets the device's memory limit, and cannot exhaust Go's heap.
func (c *call) collectable(v *value) *value {
	if v = c.materialized(v); v.tensor != nil || v.len() <= op.MaxRank {
		return v
	}
	return computed(c.Clone(c.tensor(v)))
}

func splitToSequence(c *call) *value {
	x, sizes := c.x(0), c.ints(1)
	axis := c.axis(c.integer("axis"), x.Rank())
	if each, length := firstOr(sizes, 1), x.Dim(axis); !c.has(1) || len(c.input(1).shape) == 0 {
		if each < 1 {
			c.fail("the size of a part must be positive, not %d", each)
		}
		count := ceilDiv(length, each)
		c.checkSequenceLength(count)
		sizes = table(c, count, func(i int) int { return min(each, length-i*each) })
	}
	c.checkSequenceLength(len(sizes))
	parts := c.parts(x, axis, sizes)
	for i, part := range parts {
		if !c.has(1) && !c.keepsAxes() {
			parts[i] = c.reshaped(part, slices.Delete(x.Shape(), axis, axis+1)...)
		}
	}
	return orEmpty(treeOf(parts))
}
