package lower

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
	"github.com/tenon/tenon/internal/onnx/ir"
	"github.com/tenon/tenon/internal/onnx/pass"
)

// A builder runs the passes over the checked graph, and turns their result into the graph that runs.
type builder struct {
	*Program
	files   *file.Files
	stored  map[*file.Tensor]*ir.Constant // the stored tensors that have been read
	values  map[*ir.Constant]*value       // of the constants that the graph which runs has used
	trained map[*file.Tensor]bool         // the stored tensors that are parameters
	slotOf  map[*ir.Value]*slot

	copies      map[*ir.Constant]*value // see copyOf
	copiedBytes int
}

func (p *Program) build(source *file.Model, checked *ir.Graph, files *file.Files) error {
	b := &builder{Program: p, files: files, stored: map[*file.Tensor]*ir.Constant{}, values: map[*ir.Constant]*value{}}
	if err := b.chooseParameters(checked); err != nil {
		return err
	}
	if err := b.buildMain(checked, checked.Inputs); err != nil {
		return err
	}
	used := usedConstants(p.graph)
	if len(checked.Defaults) > 0 {
		if err := b.buildFeedable(checked, used); err != nil {
			return err
		}
	}
	if err := p.uploadConstants(used); err != nil {
		return err
	}
	b.listParameters(checked)
	return b.prepareToSave(source)
}

// buildMain sets the program's graph, which takes the given inputs.
func (b *builder) buildMain(checked *ir.Graph, inputs []ir.Port) error {
	b.slotOf, b.copies = map[*ir.Value]*slot{}, map[*ir.Constant]*value{}
	result, err := pass.Run(checked, inputs, pass.Config{Half: b.Half, Host: b.host, Parameters: b.trained, Read: b.readStored, ReadPacked: b.readPacked, Evaluate: b.evaluate})
	if err != nil {
		return err
	}
	b.copies = nil
	b.graph, b.Half, b.rewrites = b.buildGraph(result.Graph), result.Half, result.Outcomes
	planLifetimes(b.graph)
	markSteering(b.graph)
	b.findCaches()
	findSharedHeads(b.graph)
	return b.loadBlockMatrices(b.graph)
}

func (b *builder) readPacked(t *file.Tensor) ([]byte, error) { return t.Packed(b.files.External) }

// readStored reads a stored tensor at its first use.
func (b *builder) readStored(t *file.Tensor) (*ir.Constant, error) {
	if b.stored[t] == nil {
		a, err := t.Array(b.files.External)
		if err != nil {
			return nil, fmt.Errorf("the tensor %q: %w", t.Name, err)
		}
		b.stored[t] = &ir.Constant{Array: a, Stored: t}
	}
	return b.stored[t], nil
}

func constantValue(a tenon.Array) *value {
	v := onHost(a)
	v.constant = true
	return v
}

// valueOf returns the one value that stands for a constant in every run.
func (b *builder) valueOf(c *ir.Constant) *value {
	if b.values[c] == nil {
		b.values[c] = constantValue(c.Array)
		b.values[c].trained = b.trained[c.Stored]
	}
	return b.values[c]
}

// storedValues returns the value of each stored tensor that has been read.
func (b *builder) storedValues() map[*file.Tensor]*value {
	values := map[*file.Tensor]*value{}
	for t, c := range b.stored {
		values[t] = b.valueOf(c)
	}
	return values
}

// slotFor returns the slot of a value, or nil for nil. At the first use of one that is no constant, g must be its graph.
func (b *builder) slotFor(g *graph, v *ir.Value) *slot {
	if v == nil || b.slotOf[v] != nil {
		return b.slotOf[v]
	}
	s := &slot{id: b.slots, graph: g}
	if c := cmp.Or(v.Constant, v.Parameter); c != nil {
		s.graph, s.constant = nil, b.valueOf(c)
	}
	b.slots, b.slotOf[v] = b.slots+1, s
	return s
}

// declarations returns ports without their values, which could keep the files' contents alive.
func declarations(ports []ir.Port) (declared []ir.Port) {
	for _, p := range ports {
		declared = append(declared, ir.Port{Port: p.Port})
	}
	return declared
}

func (b *builder) buildGraph(from *ir.Graph) *graph {
	g := &graph{ports: declarations(from.Outputs)}
	for _, p := range from.Inputs {
		g.inputs = append(g.inputs, b.slotFor(g, p.Value))
	}
	for _, source := range from.Nodes {
		n := b.newNode(source)
		b.hasCustom = b.hasCustom || n.fromUser
		for _, v := range source.Inputs {
			n.in = append(n.in, b.slotFor(g, v))
		}
		for name, body := range source.Bodies {
			n.bodies[name] = b.buildGraph(body)
		}
		for i, v := range source.Outputs {
			if n.out[i] = b.slotFor(g, v); v != nil {
				n.out[i].producer = n
			}
		}
		g.nodes = append(g.nodes, n)
	}
	for _, p := range from.Outputs {
		g.outputs = append(g.outputs, b.slotFor(g, p.Value))
	}
	return g
}

// newNode returns a node that has no slots or subgraphs yet. Its attributes do not point into the files.
func (b *builder) newNode(from *ir.Node) *node {
	n := &node{
		operator: b.operatorOf(from), name: from.Name, op: from.Op, opset: from.Opset, blocks: from.Blocks, out: make([]*slot, len(from.Outputs)),
		Attributes: ir.Attributes{}, arrays: map[string]tenon.Array{}, bodies: map[string]*graph{},
	}
	for name, a := range from.Attributes {
		n.Attributes[name] = &file.Attribute{Type: a.Type, Ints: a.Ints, Floats: a.Floats, Strings: a.Strings}
	}
	for name, a := range from.Arrays {
		a.Data = bytes.Clone(a.Data)
		n.arrays[name] = a
	}
	return n
}

// evaluate is [pass.Config.Evaluate].
func (b *builder) evaluate(from *ir.Node) ([]tenon.Array, bool) {
	if b.operatorOf(from).opaque {
		return nil, false
	}
	n, inputs := b.newNode(from), make([]*value, len(from.Inputs))
	for i, v := range from.Inputs {
		if v != nil && n.shapeOnly {
			inputs[i] = constantValue(v.Constant.Array)
		} else if v != nil {
			inputs[i] = b.copyOf(v.Constant)
		}
	}
	for i, v := range from.Outputs {
		if v != nil {
			n.out[i] = &slot{}
		}
	}
	var results []*value
	if b.do(context.Background(), func(r *run) { results = r.apply(n, inputs) }) != nil {
		return nil, false
	}
	arrays := make([]tenon.Array, len(results))
	for i, v := range results {
		if v != nil && v.array == nil {
			return nil, false
		} else if v != nil {
			arrays[i] = *v.array
		}
	}
	return arrays, true
}

// copyOf returns a constant in memory that kernels may read, which a mapped file is not: see [file.Read].
// Recent copies are kept, as many nodes may each take a small part of one large constant.
func (b *builder) copyOf(c *ir.Constant) *value {
	const mostKept = 64 << 20
	if b.files.Path() == "" {
		return constantValue(c.Array)
	} else if b.copies[c] != nil {
		return b.copies[c]
	}
	if size := len(c.Data); size > smallBytes {
		if b.copiedBytes > mostKept {
			b.copies, b.copiedBytes = map[*ir.Constant]*value{}, 0
		}
		b.copiedBytes += size
	}
	b.copies[c] = constantValue(tenon.Array{Type: c.Type, Shape: c.Shape, Data: bytes.Clone(c.Data)})
	return b.copies[c]
}
