package pass

import (
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// This file has the small tools with which passes read and change nodes.

func firstOutput(n *ir.Node) *ir.Value {
	if len(n.Outputs) == 0 {
		return nil
	}
	return n.Outputs[0]
}

// numberIn returns the element of a constant that has one element and at most one axis. Broadcasting
// with such a constant adds an axis only to a scalar. v may be nil.
func numberIn(v *ir.Value) (float64, bool) {
	if v == nil || v.Constant == nil || v.Constant.Len() != 1 || len(v.Constant.Shape) > 1 {
		return 0, false
	}
	return tenon.Values[float64](v.Constant.Array)[0], true
}

// reducedAxis returns the axis of a reduction, if it has exactly one that is known at load, and keeps it.
func reducedAxis(n *ir.Node) (axis int, ok bool) {
	axes := n.Attributes.Ints("axes")
	if len(n.Inputs) > 1 {
		if number, ok := numberIn(n.Inputs[1]); ok {
			axes = []int{int(number)}
		}
	}
	if len(axes) != 1 || n.Int("keepdims") == 0 {
		return 0, false
	}
	return axes[0], true
}

func newConstant(a tenon.Array) *ir.Value { return &ir.Value{Constant: &ir.Constant{Array: a}} }

// setOutput gives a new node of g its one output, and returns that.
func setOutput(g *ir.Graph, n *ir.Node) *ir.Value {
	n.Outputs = []*ir.Value{{Graph: g, Producer: n}}
	return n.Outputs[0]
}

// become gives a node another operator, attributes and inputs. A fused operator, such as [ir.GuardedSoftmax], has the schema of its first part.
func become(n *ir.Node, op string, attributes ir.Attributes, inputs ...*ir.Value) {
	first, _, _ := strings.Cut(op, "+")
	n.Op, n.Schema, n.Attributes, n.Inputs = op, ir.Lookup(first, n.Opset), attributes, inputs
}

func intAttribute(v int) *file.Attribute { return &file.Attribute{Type: file.Int, Ints: []int{v}} }

func floatAttribute(v float64) *file.Attribute {
	return &file.Attribute{Type: file.Float, Floats: []float64{v}}
}

// neededNodes returns the nodes that an output of g depends on. Those that earlier passes have replaced are not among them.
func neededNodes(g *ir.Graph) map[*ir.Node]bool {
	needed, waiting := map[*ir.Node]bool{}, outputsOf(g)
	for len(waiting) > 0 {
		v := waiting[len(waiting)-1]
		if waiting = waiting[:len(waiting)-1]; v == nil || v.Producer == nil || needed[v.Producer] {
			continue
		}
		needed[v.Producer], waiting = true, append(waiting, v.Producer.Inputs...)
		for _, body := range v.Producer.Bodies {
			waiting = append(waiting, outputsOf(body)...)
		}
	}
	return needed
}

func outputsOf(g *ir.Graph) (values []*ir.Value) {
	for _, p := range g.Outputs {
		values = append(values, p.Value)
	}
	return values
}
