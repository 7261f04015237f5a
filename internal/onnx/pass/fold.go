package pass

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// A folder copies the checked graph. On the way, it drops Identity nodes, and computes the nodes whose inputs are all constants.
type folder struct {
	*editor
	copies   map[*ir.Value]*ir.Value
	deferred map[*ir.Value]*deferredNode // by the node's result
}

func (f *folder) copyGraph(from *ir.Graph, inputs []ir.Port) (*ir.Graph, error) {
	g := &ir.Graph{}
	for _, p := range inputs {
		p.Value = f.newCopy(g, p.Value)
		g.Inputs = append(g.Inputs, p)
	}
	for _, n := range from.Nodes {
		if f.copyBlocks(g, n) {
			continue
		} else if err := f.copyNode(g, n); err != nil {
			return nil, fmt.Errorf("%v: %w", n, err)
		}
	}
	for _, p := range from.Outputs {
		var err error
		if p.Value, err = f.copyOf(p.Value); err != nil {
			return nil, err
		}
		g.Outputs = append(g.Outputs, p)
	}
	return g, nil
}

func (f *folder) newCopy(g *ir.Graph, v *ir.Value) *ir.Value {
	f.hasHalf = f.hasHalf || v.Element == tenon.Float16 || v.Element == tenon.BFloat16 && f.Half == tenon.BFloat16
	f.copies[v] = &ir.Value{Type: v.Type, Graph: g}
	return f.copies[v]
}

// copyOf returns the copy of a value that is an input, comes from an earlier node, or is stored. It returns nil for nil.
func (f *folder) copyOf(v *ir.Value) (copied *ir.Value, err error) {
	if d := f.deferred[v]; d != nil && f.copies[v] == nil {
		f.outcome.decline(d.node.Name, "its weights are widened to floats, as a node reads them that is no plain product or gather of whole blocks")
		err = f.copyNode(d.graph, d.node)
		return f.copies[v], err
	}
	if copied = f.copies[v]; copied == nil && v != nil {
		copied = f.newCopy(nil, v)
		if copied.Constant, err = f.Read(v.Stored); f.Parameters[v.Stored] {
			copied.Constant, copied.Parameter = nil, copied.Constant
		}
	}
	return copied, err
}

func (f *folder) copyNode(g *ir.Graph, from *ir.Node) (err error) {
	n := *from
	n.Inputs, n.Outputs = make([]*ir.Value, len(from.Inputs)), make([]*ir.Value, len(from.Outputs))
	for i, v := range from.Inputs {
		if n.Inputs[i], err = f.copyOf(v); err != nil {
			return err
		}
	}
	if n.Op == "Identity" && !n.Custom {
		if v := from.Outputs[0]; v != nil {
			f.copies[v] = n.Inputs[0]
		}
		return nil
	}
	var tensor *ir.Constant
	n.Arrays, n.Bodies = map[string]tenon.Array{}, map[string]*ir.Graph{}
	for name, a := range from.Attributes {
		if body := from.Bodies[name]; body != nil {
			if n.Bodies[name], err = f.copyGraph(body, body.Inputs); err != nil {
				return err
			}
		} else if a.Tensor != nil {
			if tensor, err = f.Read(a.Tensor); err != nil {
				return err
			}
			n.Arrays[name] = tensor.Array
		}
	}
	for i, v := range from.Outputs {
		if v != nil {
			n.Outputs[i] = f.newCopy(g, v)
			n.Outputs[i].Producer = &n
		}
	}
	if n.Op == "Constant" && !n.Custom && tensor != nil {
		makeConstant(n.Outputs[0], tensor)
	} else if !f.fold(&n) {
		g.Nodes = append(g.Nodes, &n)
	}
	return nil
}

// makeConstant turns a node's output, which may be nil, into a constant.
func makeConstant(v *ir.Value, c *ir.Constant) {
	if v != nil {
		v.Constant, v.Producer, v.Graph = c, nil, nil
	}
}

// fold turns a node's outputs into constants, if its inputs are. A node that fails is left, as its branch may never be taken.
func (f *folder) fold(n *ir.Node) bool {
	const mostGrowth, slack = 4, 1 << 20
	size := 0
	for _, v := range n.Inputs {
		if v != nil && v.Constant == nil {
			return false
		} else if v != nil {
			size += len(v.Constant.Data)
		}
	}
	if strings.HasSuffix(n.Op, "DequantizeLinear") {
		f.outcome.decline(n.Name, "the integer kernels take quantised weights as they are")
		return false
	}
	results, ok := f.Evaluate(n)
	if !ok {
		f.outcome.decline(n.Name, "it can only be computed in a run")
		return false
	} else if n.Op != "Constant" && slices.ContainsFunc(results, func(a tenon.Array) bool { return len(a.Data) > mostGrowth*size+slack }) {
		f.outcome.decline(n.Name, "its result is much larger than its inputs")
		return false
	}
	for i, v := range n.Outputs {
		makeConstant(v, &ir.Constant{Array: results[i]})
	}
	f.outcome.Applied++
	return true
}
