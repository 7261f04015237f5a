package lower

import (
	"slices"
)

func init() {
	defineAll("If", func(c *call) []*value {
		branch := "else_branch"
		if c.truth(c.input(0)) {
			branch = "then_branch"
		}
		return c.enter(c.bodies[branch], nil)
	})
	markOpaque("If")
	markOnHost("for its condition", "If")
}

func (c *call) truth(v *value) bool {
	if v.len() != 1 {
		c.fail("a condition of the shape %v is not one value", v.shape)
	}
	return slices.ContainsFunc(c.read(v).Data, func(b byte) bool { return b != 0 })
}

// hold keeps values alive until the call ends, or until it drops them.
func (c *call) hold(values ...*value) []*value {
	for _, v := range values {
		v.adopt(c.Scope)
	}
	c.held = append(c.held, values...)
	return values
}

// drop ends the hold on values. It searches from the end, so it is quick for those that were held lately.
func (c *call) drop(values []*value) {
	for _, v := range values {
		at := len(c.held) - 1
		for c.held[at] != v {
			at--
		}
		c.held = slices.Delete(c.held, at, at+1)
		v.release()
	}
}

// enter runs a subgraph, and holds its results.
func (c *call) enter(body *graph, inputs []*value) []*value {
	c.checkCancelled()
	for i, s := range body.inputs {
		inputs[i].adopt(c.Scope)
		c.values[s.id] = inputs[i]
	}
	for _, n := range body.nodes {
		c.step(n)
	}
	results := c.hold(c.valuesOf(body.outputs)...)
	c.forget(body.inputs)
	c.forget(slices.DeleteFunc(slices.Clone(body.outputs), func(s *slot) bool { return s.graph != body }))
	return results
}
