package onnx

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
	"github.com/tenon/tenon/internal/onnxfile"
)

// A builder turns the checked graph into the one that runs, and folds constants on the way.
type builder struct {
	*Model
	files  *onnxfile.Files
	stored map[*onnxfile.Tensor]*value // the stored tensors that are in use
	slotOf map[*ir.Value]*slot

	copies      map[*value]*value // of large constants, for folding
	copiedBytes int
}

func (m *Model) build(checked *ir.Graph, files *onnxfile.Files) error {
	b := &builder{Model: m, files: files, stored: map[*onnxfile.Tensor]*value{}}
	if err := b.buildMain(checked, checked.Inputs); err != nil {
		return err
	}
	used := usedConstants(m.graph)
	if len(checked.Defaults) > 0 {
		if err := b.buildFeedable(checked, used); err != nil {
			return err
		}
	}
	return m.uploadConstants(used)
}

// buildMain sets the model's graph, which takes the given inputs.
func (b *builder) buildMain(checked *ir.Graph, inputs []ir.Port) (err error) {
	b.slotOf, b.copies = map[*ir.Value]*slot{}, map[*value]*value{}
	if b.graph, err = b.buildGraph(checked, inputs); err != nil {
		return err
	}
	b.copies = nil
	b.rewrite(b.graph)
	planLifetimes(b.graph)
	markSteering(b.graph)
	detachAttributes(b.graph)
	return nil
}

func (b *builder) newSlot(g *graph) *slot {
	b.slots++
	return &slot{id: b.slots - 1, graph: g}
}

func (b *builder) newConstant(a tenon.Array) *slot {
	s := b.newSlot(nil)
	s.constant = onHost(a)
	s.constant.constant = true
	return s
}

// storedValue reads a stored tensor at its first use.
func (b *builder) storedValue(t *onnxfile.Tensor) (*value, error) {
	if b.stored[t] == nil {
		a, err := t.Array(b.files.External)
		if err != nil {
			return nil, fmt.Errorf("the tensor %q: %w", t.Name, err)
		}
		b.stored[t] = b.newConstant(a).constant
	}
	return b.stored[t], nil
}

// slotFor returns the slot of a value that an earlier node computes, or that the file stores. It hands nil on.
func (b *builder) slotFor(v *ir.Value) (s *slot, err error) {
	if s = b.slotOf[v]; s == nil && v != nil {
		s = b.newSlot(nil)
		s.constant, err = b.storedValue(v.Stored)
		b.slotOf[v] = s
	}
	return s, err
}

func (b *builder) buildGraph(from *ir.Graph, inputs []ir.Port) (*graph, error) {
	g := &graph{}
	for _, p := range inputs {
		b.slotOf[p.Value] = b.newSlot(g)
		g.inputs = append(g.inputs, b.slotOf[p.Value])
	}
	for _, n := range from.Nodes {
		if err := b.addNode(g, n); err != nil {
			return nil, fmt.Errorf("%v: %w", n, err)
		}
	}
	for _, p := range from.Outputs {
		s, err := b.slotFor(p.Value)
		if err != nil {
			return nil, err
		}
		g.ports, g.outputs = append(g.ports, newPort(p)), append(g.outputs, s)
	}
	return g, nil
}

func (b *builder) addNode(g *graph, from *ir.Node) (err error) {
	n := &node{operator: operators[from.Op], name: from.Name, op: from.Op, opset: from.Opset, in: make([]*slot, len(from.Inputs))}
	if own := b.custom[n.op]; own != nil {
		n.operator = operator{compute: own.compute, opaque: true, fromUser: true}
	}
	for i, v := range from.Inputs {
		if n.in[i], err = b.slotFor(v); err != nil {
			return err
		}
	}
	if n.op == "Identity" && !n.fromUser {
		if v := from.Outputs[0]; v != nil {
			b.slotOf[v] = n.in[0]
		}
		return nil
	}
	n.stored, n.arrays, n.bodies = maps.Clone(from.Attributes), map[string]tenon.Array{}, map[string]*graph{}
	for name, a := range from.Attributes {
		if body := from.Bodies[name]; body != nil {
			n.bodies[name], err = b.buildGraph(body, body.Inputs)
		} else if a.Tensor != nil {
			n.arrays[name], err = a.Tensor.Array(b.files.External)
		}
		if err != nil {
			return err
		}
	}
	n.out = make([]*slot, len(from.Outputs))
	for i, v := range from.Outputs {
		if v != nil {
			n.out[i] = b.newSlot(g)
			n.out[i].producer, b.slotOf[v] = n, n.out[i]
		}
	}
	if !b.fold(n) {
		g.nodes = append(g.nodes, n)
	}
	return nil
}

// fold computes a node of constants now. One that fails is left, as its branch may never be taken.
func (b *builder) fold(n *node) bool {
	const mostGrowth, slack = 4, 1 << 20
	// The integer kernels want quantised weights as they are.
	if n.opaque || strings.HasSuffix(n.op, "DequantizeLinear") || slices.ContainsFunc(n.in, func(s *slot) bool { return s != nil && s.constant == nil }) {
		return false
	}
	inputs, size := make([]*value, len(n.in)), 0
	for i, s := range n.in {
		if s == nil {
			continue
		}
		if inputs[i], size = s.constant, size+len(s.constant.array.Data); !n.shapeOnly {
			inputs[i] = b.copyOf(s.constant)
		}
	}
	if n.op != "Constant" { // That one only hands its array on.
		n.detachArrays()
	}
	var results []*value
	if b.do(context.Background(), func(r *run) { results = r.apply(n, inputs) }) != nil {
		return false
	}
	if n.op != "Constant" && slices.ContainsFunc(results, func(v *value) bool { return v != nil && (v.array == nil || len(v.array.Data) > mostGrowth*size+slack) }) {
		return false
	}
	for i, s := range n.out {
		if s != nil {
			s.constant, s.producer = b.newConstant(*results[i].array).constant, nil
		}
	}
	return true
}

// copyOf returns a constant that kernels may read, which one in a mapped file is not: see [onnxfile.Read].
// Recent copies are kept, as many nodes may each take a small part of one large constant.
func (b *builder) copyOf(v *value) *value {
	const mostKept = 64 << 20
	if b.files.Path() == "" {
		return v
	} else if b.copies[v] != nil {
		return b.copies[v]
	}
	if size := len(v.array.Data); size > smallBytes {
		if b.copiedBytes > mostKept {
			b.copies, b.copiedBytes = map[*value]*value{}, 0
		}
		b.copiedBytes += size
	}
	copied := onHost(tenon.Array{Type: v.dtype, Shape: v.shape, Data: bytes.Clone(v.array.Data)})
	copied.constant, b.copies[v] = true, copied
	return copied
}
