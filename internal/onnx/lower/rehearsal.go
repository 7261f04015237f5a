package lower

import (
	"slices"

	"github.com/tenon/tenon"
)

// outputShapes returns the types and shapes that a body's outputs would have, from the position first on. It needs
// only the types and shapes of the inputs. A loop that makes no trips uses it to shape its empty scan outputs.
//
// If the body cannot be rehearsed, its declarations count, with 0 for each size that they leave open.
func (c *call) outputShapes(body *graph, first int, inputs []*value) []tenon.Array {
	declared, complete := make([]tenon.Array, len(body.outputs)), true
	for i, port := range body.ports[first:] {
		declared[first+i] = tenon.Array{Type: port.Type.DType(), Shape: table(c, len(port.Shape), func(axis int) int { return max(port.Shape[axis], 0) })}
		complete = complete && port.Type.DType() != 0 && port.Sizes() != nil && !slices.ContainsFunc(port.Shape, func(size int) bool { return size < 0 })
	}
	if complete {
		return declared[first:]
	} else if outputs := c.rehearse(body, inputs, 0); outputs != nil {
		return outputs[first:]
	}
	// A loop often has no trips because its body would index an empty axis. So such axes are given two
	// other lengths in turn, and a size that differs between the two results is taken to be empty too.
	one, two := c.rehearse(body, inputs, 1), c.rehearse(body, inputs, 2)
	if one == nil || !slices.EqualFunc(one, two, func(a, b tenon.Array) bool { return len(a.Shape) == len(b.Shape) }) {
		return declared[first:]
	}
	for i, output := range one {
		for axis, size := range output.Shape {
			if size != two[i].Shape[axis] {
				output.Shape[axis] = 0
			}
		}
	}
	return one[first:]
}

// rehearse records a body without running it, and returns the types and shapes of its outputs. It returns
// nil if the body fails, or needs a value from the device. Each empty axis of what it reads has the given length.
func (c *call) rehearse(body *graph, inputs []*value, emptyLength int) (outputs []tenon.Array) {
	err := c.do(c.ctx, func(r *run) {
		r.values = make([]*value, len(c.values))
		r.base.Capture(func(s *tenon.Scope, _ ...*tensor) []*tensor {
			r.base = s
			s.Nested(func(s *tenon.Scope) {
				inner := &call{Scope: s, run: r, node: c.node}
				standIn := func(v *value) *value { return inner.hold(inner.standIn(v, emptyLength))[0] }
				for _, outer := range c.reads() {
					if v := c.values[outer.id]; v != nil && r.values[outer.id] == nil {
						r.values[outer.id] = standIn(v)
					}
				}
				for _, v := range inner.enter(body, table(inner, len(inputs), func(i int) *value { return standIn(inputs[i]) })) {
					outputs = append(outputs, tenon.Array{Type: v.dtype, Shape: slices.Clone(v.shape)})
				}
			})
			return nil
		}).Free()
	})
	if c.checkCancelled(); err != nil {
		return nil
	}
	return outputs
}

// standIn returns a value like v, which belongs to another run. It has v's elements if the host knows them, and zeros otherwise.
func (c *call) standIn(v *value, emptyLength int) *value {
	if s, ok := pendingAs[*sequence](v); ok {
		elements := s.appendTo(nil)
		return orEmpty(treeOf(table(c, len(elements), func(i int) *value { return c.standIn(elements[i], emptyLength) })))
	} else if v.array != nil && (v.len() > 0 || emptyLength == 0) {
		return onHost(*v.array)
	}
	shape := slices.Clone(v.shape)
	for axis, size := range shape {
		if size == 0 {
			shape[axis] = emptyLength
		}
	}
	return computed(c.Zeros(v.dtype, shape...))
}
