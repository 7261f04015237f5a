package pass

import (
	"slices"

	"github.com/tenon/tenon/internal/onnx/ir"
)

// A cut is a Slice with constant bounds, along one axis and with a step of 1.
type cut struct {
	of               *ir.Value
	start, end, axis int
}

func cutIn(v *ir.Value) (c cut, ok bool) {
	n := v.Producer
	if n == nil || n.Op != "Slice" || n.Custom || len(n.Inputs) < 4 {
		return c, false
	}
	bounds := []int{0, 0, 0, 1}
	for i, bound := range n.Inputs[1:] {
		number, known := numberIn(bound)
		if !known {
			return c, false
		}
		bounds[i] = int(min(max(number, -1<<62), 1<<62))
	}
	return cut{n.Inputs[0], bounds[0], bounds[1], bounds[2]}, bounds[3] == 1
}

// rotatedHeads is a rotation of the two halves of heads that are columns of a larger result, such as a merged projection.
type rotatedHeads struct {
	node            *ir.Node
	second, columns cut
}

func rotatedHeadsIn(n *ir.Node) (r rotatedHeads, ok bool) {
	if n.Op != ir.Rotation || n.Custom {
		return r, false
	}
	first, firstOK := cutIn(n.Inputs[0])
	second, secondOK := cutIn(n.Inputs[1])
	heads := first.of
	if !firstOK || !secondOK || first != (cut{second.of, 0, second.start, second.axis}) || first.axis != -1 && first.axis != 3 ||
		first.end < 1 || second.end < 2*first.end || len(n.Inputs) > 4 && n.Inputs[4] != heads || heads.Producer == nil {
		return r, false
	}
	m, ok := of("Transpose", of("Reshape", "columns")).match(heads.Producer)
	if !ok || !slices.Equal(m.nodes[0].Attributes.Ints("perm"), []int{0, 2, 1, 3}) {
		return r, false
	}
	columns, ok := cutIn(m.values["columns"])
	return rotatedHeads{n, second, columns}, ok && columns.axis == -1 && columns.start >= 0 && columns.end > columns.start
}

// precedes reports whether next does the same to the columns that follow.
func (r rotatedHeads) precedes(next rotatedHeads) bool {
	a, b := r.node, next.node
	return r.columns.of == next.columns.of && r.columns.end == next.columns.start && r.second.start == next.second.start && r.second.end == next.second.end &&
		len(a.Inputs) == len(b.Inputs) && slices.Equal(a.Inputs[2:4], b.Inputs[2:4]) && a.Attributes.Int("axis", 0) == b.Attributes.Int("axis", 0)
}

// pairRotations joins the rotations of the queries and of the keys, where those lie side by side, so that they can be one pass.
func pairRotations(e *editor) {
	var open rotatedHeads // the last rotation, while nothing has read its result
	e.graph.Walk(func(g *ir.Graph, n *ir.Node) {
		if open.node != nil && (open.node.Outputs[0].Graph != g || len(n.Bodies) > 0 || slices.Contains(n.Inputs, open.node.Outputs[0])) {
			open = rotatedHeads{}
		}
		left, right := open, open
		r, ok := rotatedHeadsIn(n)
		switch {
		case !ok:
			return
		case open.node != nil && open.precedes(r):
			right = r
		case open.node != nil && r.precedes(open):
			left = r
		default:
			open = r
			return
		}
		attributes := ir.Attributes{
			"axis": n.Attributes["axis"], "half": intAttribute(r.second.start), "end": intAttribute(r.second.end), "whole": intAttribute(len(n.Inputs) - 4),
			"start": intAttribute(left.columns.start), "middle": intAttribute(left.columns.end), "stop": intAttribute(right.columns.end),
		}
		outputs := []*ir.Value{left.node.Outputs[0], right.node.Outputs[0]}
		setOutput(g, open.node)
		become(n, ir.Rotations, attributes, left.second.of, right.second.of, n.Inputs[2], n.Inputs[3], r.columns.of)
		n.Outputs, outputs[0].Producer, outputs[1].Producer, open = outputs, n, n, rotatedHeads{}
		e.outcome.Applied++
	})
}
