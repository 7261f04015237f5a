package onnx

import (
	"strings"

	"github.com/tenon/tenon/internal/onnxfile"
)

type slotSet map[*slot]bool

func namesOf(list string) map[string]bool {
	set := map[string]bool{}
	for name := range strings.FieldsSeq(list) {
		set[name] = true
	}
	return set
}

var (
	// magnifiers turn a rounding error in an input into a different result: they jump, or are periodic.
	magnifiers = namesOf("Floor Ceil Round Sign Mod Equal Less LessOrEqual Greater GreaterOrEqual IsInf ThresholdedRelu Shrink " +
		"NonZero BitCast Sin Cos Tan")
	// views only move or repeat the elements of their first input.
	views = namesOf("Identity Dropout Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Split Slice DepthToSpace SpaceToDepth " +
		"Gather GatherElements GatherND")
	// arithmetic has the elementwise operators of floats that unaryFunctions lacks, and those that join or sum values.
	arithmetic = namesOf("Add Sum Sub Mul Div Max Min Pow Mod Mean Abs Neg Relu Gelu Swish PRelu Where Clip Cast CastLike " +
		"Concat Pad CumSum ReduceSum ReduceMean ReduceMax ReduceMin")
)

// handsOn reports whether a node's results follow its inputs closely, so that an error in one is an error in the other.
func (n *node) handsOn() bool {
	_, isUnary := unaryFunctions[n.op]
	return !n.opaque && (isUnary || views[n.op] || arithmetic[n.op])
}

func (n *node) castsToFloat() bool {
	return n.op == "Cast" && onnxfile.ElementType(n.integer("to")).DType().IsFloat()
}

// findSensitive returns the values whose rounding matters, because they reach a magnifier, a cast
// to an integer, or an input that sets a shape. Rewrites and WithHalf leave their nodes as they are written.
func findSensitive(g *graph) slotSet {
	var waiting []*slot
	g.walk(func(_ *graph, n *node) {
		for i, s := range n.in {
			if magnifiers[n.op] || n.op == "Cast" && !n.castsToFloat() || n.schema().HostReads(i) {
				waiting = append(waiting, s)
			}
		}
	})
	sensitive := slotSet{}
	for len(waiting) > 0 {
		s := waiting[len(waiting)-1]
		if waiting = waiting[:len(waiting)-1]; s == nil || sensitive[s] {
			continue
		}
		if sensitive[s] = true; s.producer == nil {
			continue
		}
		if s.producer.handsOn() {
			waiting = append(waiting, s.producer.in...)
		}
		for _, body := range s.producer.bodies {
			waiting = append(waiting, body.outputs...)
		}
	}
	return sensitive
}

// keepRounding stops a product from taking in the scale or the sum after it, where the result is sensitive.
func keepRounding(g *graph, sensitive slotSet) {
	plain := map[string]func(c *call, a, b *value) *value{
		"Add": (*call).plainAdd, "Sum": (*call).plainAdd, "Mul": (*call).plainMultiply, "Div": (*call).plainDivide,
	}
	g.walk(func(_ *graph, n *node) {
		if f := plain[n.op]; f != nil && !n.opaque && sensitive[firstOr(n.out, nil)] {
			n.compute = overInputs(f)
		}
	})
}
