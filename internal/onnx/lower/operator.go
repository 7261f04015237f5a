package lower

import (
	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// An operator says how a node is computed. What it takes and gives is in its schema, in package ir.
type operator struct {
	compute   func(c *call) []*value
	onHost    string // says when it runs on the host even if the model is on a GPU, such as "always"
	shapeOnly bool   // It reads its input's shape, but no elements.
	opaque    bool   // It is never folded, and is not moved to the host when its inputs are all there.
	fromUser  bool
	sizedBy   int // one more than the position of the input that gives the result's shape, or 0
}

// operators is filled by each family's file.
var operators = map[string]operator{}

// define adds an operator with one result that it computes at once.
func define(name string, run func(c *call) *tensor) {
	defineValue(name, func(c *call) *value { return computed(run(c)) })
}

// defineValue is define for a result that may be on the host, or pending.
func defineValue(name string, run func(c *call) *value) {
	defineAll(name, func(c *call) []*value { return []*value{run(c)} })
}

func defineAll(name string, run func(c *call) []*value) {
	operators[name] = operator{compute: run}
}

func mark(names []string, edit func(*operator)) {
	for _, name := range names {
		o := operators[name]
		edit(&o)
		operators[name] = o
	}
}

// OnHost says when an operator runs on the host even if the model is on a GPU, or returns "".
func OnHost(op string) string { return operators[op].onHost }

// markOnHost sets what [OnHost] returns for some operators.
func markOnHost(when string, names ...string) { mark(names, func(o *operator) { o.onHost = when }) }

func markOpaque(names ...string) { mark(names, func(o *operator) { o.opaque = true }) }

func markSizedBy(name string, input int) {
	mark([]string{name}, func(o *operator) { o.sizedBy = input + 1 })
}

// An Operator is one that the user supplies. It gets the node's attributes, with those that are tensors in arrays.
type Operator func(s *tenon.Scope, attributes ir.Attributes, arrays map[string]tenon.Array, inputs []*tenon.Tensor) []*tenon.Tensor

func (o Operator) compute(c *call) []*value {
	inputs := make([]*tensor, len(c.in))
	for i := range inputs {
		if c.has(i) {
			inputs[i] = newHandle(c.Scope, c.x(i))
		}
	}
	return allComputed(o(c.Scope, c.Attributes, c.arrays, inputs)...)
}

// operatorOf returns the operator that computes a node.
func (p *Program) operatorOf(n *ir.Node) operator {
	o := operators[n.Op]
	switch {
	case n.Custom:
		return operator{compute: p.Custom[n.Op].compute, opaque: true, fromUser: true}
	case n.Variant == ir.Rounded:
		o.compute = overInputs(roundedOperators[n.Op])
	case n.Variant == ir.Scores:
		o.compute = overInputs(scoresOperators[n.Op])
	case n.Variant == ir.WrittenOut:
		o.compute = writtenOutActivation
	case n.Variant == ir.Unscaled:
		o.compute = func(c *call) []*value { return []*value{c.unscaledNorm(c.input(0))} }
	case n.Op == ir.Rotation:
		o.compute = func(c *call) []*value {
			return []*value{c.rotate(c.input(0), c.input(1), c.input(2), c.input(3), c.optional(4))}
		}
	case n.Op == ir.Rotations:
		o.compute = rotations
	case n.Op == ir.GatedProduct:
		o.compute = gatedProduct
	case n.Op == ir.SqueezeExcite:
		o.compute = squeezeExcite
	case o.compute == nil:
		return halfOperators[n.Op]
	}
	return o
}
