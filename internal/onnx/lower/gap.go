package lower

import (
	"slices"

	"github.com/tenon/tenon"
)

// No gradient can follow a value to the host, or through its quantised codes, and the tape would see neither. This file
// makes the results of such a node depend on a gap: an empty tensor that has no derivative, and bears the node's name.

// A gap is that of the running node.
type gap struct {
	tensor  *tensor // nil if the node has none
	inCodes bool    // The node's integer results are quantised, so they pass the gap on.
}

var quantizers = []string{"QuantizeLinear", "DynamicQuantizeLinear", microsoft + "QuantizeLinear", microsoft + "DynamicQuantizeLSTM", microsoft + "DynamicQuantizeMatMul"}

// openGap gives the node a gap if t is tracked. It must come before Go code reads t's elements.
func (c *call) openGap(t *tensor) {
	if c.gap.tensor == nil && t.Type().IsFloat() && c.Tracks(t) {
		empty := func(s *tenon.Scope, _ []*tensor) []*tensor { return []*tensor{s.Empty(tenon.Float32, 0)} }
		c.gap.tensor = c.base.Apply(tenon.Operator{Name: c.at.String(), Forward: empty}, t)[0]
	}
}

// openGapOfCodes gives the node a gap if it quantises a tracked value, or reads the codes of one.
func (c *call) openGapOfCodes() {
	for _, v := range c.in {
		if v != nil && v.gap != nil && !c.shapeOnly {
			c.gap = gap{v.gap, true}
		} else if slices.Contains(quantizers, c.op) && c.isTracked(v) {
			c.openGap(c.tensor(v))
			c.gap.inCodes = true
		}
	}
}

// withGap returns a result of the node. If the node has a gap, Backward fails when it reaches that result.
func (c *call) withGap(v *value) *value {
	switch {
	case c.gap.tensor == nil:
	case v.dtype.IsFloat():
		first := func(_ *tenon.Scope, inputs []*tensor) []*tensor { return inputs[:1] }
		return computed(c.Apply(tenon.Operator{Name: c.at.String(), Forward: first}, c.tensor(v), c.gap.tensor)[0])
	case c.gap.inCodes && !v.constant && v.dtype != tenon.Bool && v.dtype != tenon.Int64: // Comparisons and positions have a derivative of 0.
		v.gap = c.gap.tensor
	}
	return v
}
