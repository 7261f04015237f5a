package onnx

import (
	"slices"
)

// A sequence is a list of tensors inside a model. It is pending for good.
type sequence []*value

func (s sequence) operands() []*value { return s }

func (s sequence) label() string { return "a sequence" }

func (s sequence) compute(c *call, _ *value) *tensor {
	c.fail("a sequence was given for a tensor")
	return nil
}

func (s sequence) value() *value { return &value{pending: s} }

func init() {
	defineValue("SequenceEmpty", func(*call) *value { return sequence{}.value() })
	defineValue("SequenceConstruct", func(c *call) *value {
		return sequence(table(c, len(c.in), func(i int) *value { return c.settled(c.input(i)) })).value()
	})
	defineValue("SequenceLength", func(c *call) *value { return scalar(len(c.sequence())) })
	defineValue("SequenceAt", func(c *call) *value { return c.sequence()[c.inRange(c.ints(1), len(c.sequence()))[0]] }, 1)
	defineValue("SequenceInsert", func(c *call) *value {
		s := c.sequence()
		at := firstOr(c.ints(2), len(s))
		if at != len(s) {
			at = c.inRange([]int{at}, len(s))[0]
		}
		return slices.Insert(slices.Clone(s), at, c.settled(c.input(1))).value()
	}, 2)
	defineValue("SequenceErase", func(c *call) *value {
		at := c.inRange([]int{firstOr(c.ints(1), -1)}, len(c.sequence()))[0]
		return slices.Delete(slices.Clone(c.sequence()), at, at+1).value()
	}, 1)
	define("ConcatFromSequence", func(c *call) *tensor {
		axis := c.Int("axis", 0)
		return c.concat(table(c, len(c.sequence()), func(i int) *tensor {
			if c.flag("new_axis") {
				return c.Unsqueeze(c.tensor(c.sequence()[i]), axis)
			}
			return c.tensor(c.sequence()[i])
		}), axis)
	})
	defineValue("SplitToSequence", splitToSequence, 1)
	markOpaque("SequenceEmpty", "SequenceConstruct", "SplitToSequence")
}

func (c *call) sequence() sequence {
	s, ok := pendingAs[sequence](c.input(0))
	if !ok {
		c.fail("a tensor was given for a sequence")
	}
	return s
}

func splitToSequence(c *call) *value {
	x, sizes := c.x(0), c.ints(1)
	axis := c.axis(c.Int("axis", 0), x.Rank())
	if each, length := firstOr(sizes, 1), x.Dim(axis); !c.has(1) || len(c.input(1).shape) == 0 {
		sizes = table(c, (length+each-1)/each, func(i int) int { return min(each, length-i*each) })
	}
	parts := c.parts(x, axis, sizes)
	for i, part := range parts {
		if !c.has(1) && !c.keepsAxes() {
			parts[i] = c.reshaped(part, slices.Delete(x.Shape(), axis, axis+1)...)
		}
	}
	return sequence(parts).value()
}
