package lower

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
)

// A recording repeats a loop's body for each trip. It ends before a loop with more trips than this.
const mostRecordedTrips = 256

func init() {
	defineAll("Loop", loop)
	defineAll("Scan", scan)
	markOpaque("Loop", "Scan")
	markOnHost("for its condition", "Loop")
}

// An iteration runs the body of a Loop or a Scan. The body's first outputs are the state, which
// the next trip takes. The others are scan outputs: their values from all trips are stacked.
type iteration struct {
	*call
	body  *graph
	state []*value
	rows  [][]*value // of each scan output that is wanted
	// firstScanOutput is the position of the first scan output among the node's outputs.
	firstScanOutput int
}

func (c *call) iterate(state []*value, firstScanOutput int) *iteration {
	body := c.bodies["body"]
	return &iteration{c, body, c.hold(state...), make([][]*value, len(body.outputs)-len(state)), firstScanOutput}
}

// carried returns the inputs from start up to end, in a form that any number of nodes can read.
func (c *call) carried(start, end int) []*value {
	return table(c, max(end-start, 0), func(i int) *value { return c.unfused(c.input(start + i)) })
}

func (it *iteration) runTrip(trip int, inputs []*value) {
	it.hasRead = it.hasRead || trip == mostRecordedTrips
	results := it.enter(it.body, inputs)
	it.drop(it.state)
	it.state = results[:len(it.state)]
	for i, row := range results[len(it.state):] {
		if it.wants(it.firstScanOutput + i) {
			it.rows[i] = append(it.rows[i], it.hold(it.collectable(row))...)
		}
	}
	it.drop(results[len(it.state):])
}

// scanOutputs stacks each scan output along its axis. If there was no trip, it finds
// their shapes from firstInputs, which returns the inputs that the first trip would have had.
func (it *iteration) scanOutputs(axis func(i int) int, firstInputs func() []*value) []*value {
	results := make([]*value, len(it.rows))
	var untried []tenon.Array
	for i, rows := range it.rows {
		if len(rows) > 0 {
			results[i] = it.stack(rows, axis(i))
		} else if it.wants(it.firstScanOutput + i) {
			if untried == nil {
				untried = it.outputShapes(it.body, len(it.state), firstInputs())
			}
			row := untried[i]
			if row.Type == 0 {
				it.fail("there was no trip, and the body does not declare the type of its output %d", len(it.state)+i+1)
			}
			results[i] = computed(it.Zeros(row.Type, slices.Insert(slices.Clone(row.Shape), it.axis(axis(i), len(row.Shape)+1), 0)...))
		}
	}
	return results
}

// stack joins values of one shape along a new axis.
func (c *call) stack(parts []*value, axis int) *value {
	first := parts[0]
	axis = c.axis(axis, len(first.shape)+1)
	for _, part := range parts {
		if part.dtype != first.dtype || !slices.Equal(part.shape, first.shape) {
			c.fail("tensors of %v%v and of %v%v cannot be stacked", first.dtype, first.shape, part.dtype, part.shape)
		}
	}
	return computed(c.Stack(table(c, len(parts), func(i int) *tensor { return c.tensor(parts[i]) }), axis))
}

func (c *call) failTripLimit() {
	c.fail("it does not end within the limit of %d trips, which onnx.WithTripLimit sets", c.TripLimit)
}

func loop(c *call) []*value {
	most, condition := firstOr(c.ints(0), math.MaxInt), scalar(true)
	if c.has(1) {
		condition = c.unfused(c.input(1))
	}
	state := append([]*value{condition}, c.carried(2, len(c.in))...)
	it := c.iterate(state, len(state)-1)
	counted := c.has(0) && !c.has(1) // The body's condition is then ignored.
	inputs := func(trip int) []*value { return append([]*value{scalar(trip)}, it.state...) }
	for trip := 0; trip < most && (counted || c.truth(it.state[0])); trip++ {
		if trip >= c.TripLimit || counted && most > c.TripLimit {
			c.failTripLimit()
		} else if trip == 2 && most > c.TripLimit && conditionIsFixed(it.body) {
			c.fail("its condition stays true, so it does not end within the limit of %d trips, which onnx.WithTripLimit sets", c.TripLimit)
		}
		it.runTrip(trip, inputs(trip))
	}
	return slices.Concat(it.state[1:], it.scanOutputs(func(int) int { return 0 }, func() []*value { return inputs(0) }))
}

// conditionIsFixed reports whether the body of a Loop gives the same condition in every trip after the first.
func conditionIsFixed(body *graph) bool {
	// The condition that a trip takes is always true. Other state is fixed if it is passed through or comes from outside.
	changes := map[*slot]bool{body.inputs[0]: true}
	for i, s := range body.inputs[2:] {
		next := body.outputs[1+i]
		changes[s] = next != s && next.graph == body && next.constant == nil
	}
	for _, n := range body.nodes {
		if n.opaque || slices.ContainsFunc(n.in, func(s *slot) bool { return changes[s] }) {
			for _, s := range n.out {
				changes[s] = s != nil
			}
		}
	}
	return !changes[body.outputs[0]]
}

// perScan returns a list attribute of Scan that has count numbers, which default to 0.
func (c *call) perScan(name string, count int) []int {
	list := c.Ints(name)
	if len(list) == 0 {
		return make([]int, count)
	} else if len(list) != count {
		c.fail("%s must have %d numbers, not %d", name, count, len(list))
	}
	return list
}

// scannedAxes returns the axis along which each input is scanned, and their common length.
func (c *call) scannedAxes(scanned []*value) (axes []int, trips int) {
	axes = c.perScan("scan_input_axes", len(scanned))
	for i, x := range scanned {
		axes[i] = c.axis(axes[i], len(x.shape))
		if trips = scanned[0].shape[axes[0]]; x.shape[axes[i]] != trips {
			c.fail("the inputs that it scans have the lengths %d and %d", trips, x.shape[axes[i]])
		}
	}
	return axes, trips
}

func scan(c *call) []*value {
	count := c.integer("num_scan_inputs")
	if count > len(c.in) {
		c.fail("num_scan_inputs must be from 1 to %d, not %d", len(c.in), count)
	}
	states := len(c.in) - count
	it, scanned := c.iterate(c.carried(0, states), states), c.carried(states, len(c.in))
	axes, trips := c.scannedAxes(scanned)
	if trips > c.TripLimit {
		c.failTripLimit()
	}
	backwards := c.perScan("scan_input_directions", count)
	sliceShape := func(i int) []int { return slices.Delete(slices.Clone(scanned[i].shape), axes[i], axes[i]+1) }
	for trip := range trips {
		inputs, views := slices.Clone(it.state), make([]*tensor, 0, 2*count)
		for i, x := range scanned {
			at := trip
			if backwards[i] != 0 {
				at = trips - 1 - trip
			}
			part := c.Slice(c.tensor(x), axes[i], at, at+1)
			row := c.Reshape(part, sliceShape(i)...)
			inputs, views = append(inputs, computed(row)), append(views, part, row)
		}
		it.runTrip(trip, inputs)
		for _, view := range views {
			view.Free()
		}
	}
	for i, reverse := range c.perScan("scan_output_directions", len(it.rows)) {
		if reverse != 0 {
			slices.Reverse(it.rows[i])
		}
	}
	outputAxes := c.perScan("scan_output_axes", len(it.rows))
	return slices.Concat(it.state, it.scanOutputs(func(i int) int { return outputAxes[i] }, func() []*value {
		return slices.Concat(it.state, table(c, count, func(i int) *value { return &value{dtype: scanned[i].dtype, shape: sliceShape(i)} }))
	}))
}
