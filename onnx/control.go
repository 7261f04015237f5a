package onnx

import (
	"math"
	"slices"
)

// mostRecordedTrips bounds a loop that a replay writes out.
const mostRecordedTrips = 256

func init() {
	defineAll("If", func(c *call) []*value {
		branch := "else_branch"
		if c.truth(c.input(0)) {
			branch = "then_branch"
		}
		return c.enter(branch, nil)
	}, 0)
	defineAll("Loop", loop, 0, 1)
	defineAll("Scan", scan)
	markOpaque("If", "Loop", "Scan")
	markOnHost("for its condition", "If", "Loop")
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
func (c *call) enter(attribute string, inputs []*value) []*value {
	c.checkCancelled()
	body := c.bodies[attribute]
	if body == nil || len(body.inputs) != len(inputs) {
		c.fail("its %s is missing, or does not take %d inputs", attribute, len(inputs))
	}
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

// stack joins what a body gave in each trip. With no trip, the body's declaration gives the shape.
func (c *call) stack(parts []*value, output, axis int) *value {
	if len(parts) == 0 {
		port := c.bodies["body"].ports[output]
		shape := table(c, len(port.Shape), func(i int) int { return max(port.Shape[i], 0) })
		return computed(c.Zeros(c.own(port.Type), slices.Insert(shape, c.axis(axis, len(shape)+1), 0)...))
	}
	return computed(c.Concat(table(c, len(parts), func(i int) *tensor { return c.Unsqueeze(c.tensor(parts[i]), axis) }), axis))
}

func (c *call) carried(from, to int) []*value {
	return c.hold(table(c, to-from, func(i int) *value { return c.unfused(c.input(from + i)) })...)
}

func loop(c *call) []*value {
	most, condition := firstOr(c.ints(0), math.MaxInt), scalar(true)
	if c.has(1) {
		condition = c.input(1)
	}
	state := append(c.hold(condition), c.carried(2, max(len(c.in), 2))...)
	rows := make([][]*value, len(c.bodies["body"].outputs)-len(state))
	for trip := 0; trip < most && (!c.has(1) && c.has(0) || c.truth(state[0])); trip++ {
		c.hasRead = c.hasRead || trip == mostRecordedTrips
		results := c.enter("body", append([]*value{scalar(trip)}, state...))
		c.drop(state)
		state = results[:len(state)]
		for i, row := range results[len(state):] {
			rows[i] = append(rows[i], row)
		}
	}
	results := slices.Clone(state[1:])
	for i, parts := range rows {
		results = append(results, c.stack(parts, len(state)+i, 0))
	}
	return results
}

func scan(c *call) []*value {
	if c.opset < 9 {
		c.refuse("the Scan of opset 8")
	}
	scanned := c.Int("num_scan_inputs", 0)
	state := c.carried(0, len(c.in)-scanned)
	rows := make([][]*value, len(c.bodies["body"].outputs)-len(state))
	setting := func(name string, i int) int { return firstOr(c.Ints(name)[min(i, len(c.Ints(name))):], 0) }
	trips := c.x(len(state)).Dim(setting("scan_input_axes", 0))
	c.hasRead = c.hasRead || trips > mostRecordedTrips
	for trip := range trips {
		inputs := slices.Clone(state)
		for i := range scanned {
			x, at := c.x(len(state)+i), trip
			if setting("scan_input_directions", i) != 0 {
				at = trips - 1 - trip
			}
			axis := c.axis(setting("scan_input_axes", i), x.Rank())
			inputs = append(inputs, computed(c.Reshape(c.Slice(x, axis, at, at+1), slices.Delete(x.Shape(), axis, axis+1)...)))
		}
		results := c.enter("body", inputs)
		c.drop(state)
		state = results[:len(state)]
		for i, row := range results[len(state):] {
			rows[i] = append(rows[i], row)
		}
	}
	results := slices.Clone(state)
	for i, parts := range rows {
		if setting("scan_output_directions", i) != 0 {
			slices.Reverse(parts)
		}
		results = append(results, c.stack(parts, len(state)+i, setting("scan_output_axes", i)))
	}
	return results
}
