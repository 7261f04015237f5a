package onnx

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnxfile"
)

// maxNodes bounds a model once its functions are written out.
const maxNodes = 1 << 20

type graph struct {
	inputs, outputs []*slot
	nodes           []*node
	ports           []Port // of the outputs
}

// A slot is the place of one named value in a run.
type slot struct {
	id       int
	graph    *graph
	producer *node
	constant *value
	readers  int  // of its elements; a subgraph counts as many
	steers   bool // a shape or a branch depends on its elements
}

type node struct {
	operator
	Attributes
	name, op string
	opset    int
	in, out  []*slot // nil where one is left out
	bodies   map[string]*graph
	frees    []*slot // that no later node needs
}

func (n *node) String() string { return fmt.Sprintf("%s %q", n.op, n.name) }

// A namespace has the values that a graph or a function can see.
type namespace struct {
	outer      *namespace
	slots      map[string]*slot
	opset      int
	attributes func(name string) *onnxfile.Attribute // of the call, in a function
	depth      int
}

func (ns *namespace) find(name string) *slot {
	for ; ns != nil; ns = ns.outer {
		if s, ok := ns.slots[name]; ok {
			return s
		}
	}
	return nil
}

// A builder turns a file's graph into ours. It writes functions out, and folds constants.
type builder struct {
	*Model
	files     *onnxfile.Files
	functions functions
	made      int // nodes
}

func (m *Model) build(file *onnxfile.Model, files *onnxfile.Files) (err error) {
	b := &builder{Model: m, files: files, functions: functionsOf(file)}
	if m.graph, err = b.buildGraph(file.Graph, &namespace{opset: file.Opsets[""]}); err != nil {
		return err
	}
	b.rewrite(m.graph)
	planLifetimes(m.graph)
	markSteering(m.graph)
	return m.uploadConstants()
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

func (b *builder) buildGraph(from *onnxfile.Graph, outer *namespace) (*graph, error) {
	g, ns := &graph{}, &namespace{outer, map[string]*slot{}, outer.opset, outer.attributes, outer.depth + 1}
	for _, t := range from.Initializers {
		a, err := t.Array(b.files.External)
		if err != nil {
			return nil, fmt.Errorf("the tensor %q: %w", t.Name, err)
		}
		ns.slots[t.Name] = b.newConstant(a)
	}
	for _, p := range freeInputs(from) {
		ns.slots[p.Name] = b.newSlot(g)
		g.inputs = append(g.inputs, ns.slots[p.Name])
	}
	if err := b.addNodes(g, from.Nodes, ns); err != nil {
		return nil, err
	}
	for _, p := range from.Outputs {
		g.ports = append(g.ports, newPort(p))
		if g.outputs = append(g.outputs, ns.find(p.Name)); ns.find(p.Name) == nil {
			return nil, fmt.Errorf("nothing computes the output %q", p.Name)
		}
	}
	return g, nil
}

// needs lists every name that a node or its subgraphs read.
func needs(n *onnxfile.Node) []string {
	names := slices.Clip(n.Inputs)
	for _, a := range n.Attributes {
		if a.Graph != nil {
			for _, inner := range a.Graph.Nodes {
				names = append(names, needs(inner)...)
			}
			for _, p := range a.Graph.Outputs {
				names = append(names, p.Name)
			}
		}
	}
	return names
}

// addNodes takes each node after those that it needs, as some tools write them in any order.
func (b *builder) addNodes(g *graph, nodes []*onnxfile.Node, ns *namespace) error {
	if ns.depth > onnxfile.MaxNesting {
		return fmt.Errorf("its graphs and functions nest more than %d deep", onnxfile.MaxNesting)
	}
	producers, started := map[string]*onnxfile.Node{}, map[*onnxfile.Node]bool{}
	for _, n := range nodes {
		for _, name := range n.Outputs {
			producers[name] = n
		}
	}
	delete(producers, "")
	var add func(n *onnxfile.Node) error
	add = func(n *onnxfile.Node) error {
		if n == nil || started[n] {
			return nil
		}
		if started[n], b.made = true, b.made+1; b.made > maxNodes {
			return fmt.Errorf("it has more than %d nodes", maxNodes)
		}
		for _, name := range needs(n) {
			if err := add(producers[name]); err != nil {
				return err
			}
		}
		return b.addNode(g, n, ns)
	}
	for _, n := range nodes {
		if err := add(n); err != nil {
			return err
		}
	}
	return nil
}

func (b *builder) addNode(g *graph, from *onnxfile.Node, ns *namespace) (err error) {
	n := &node{name: cmp.Or(from.Name, firstOr(from.Outputs, "")), op: qualified(from.Domain, from.Op), opset: ns.opset}
	for _, name := range from.Inputs {
		if _, known := ns.slots[name]; name != "" && !known && ns.find(name) == nil {
			return fmt.Errorf("%v needs %q, which nothing before it computes", n, name)
		}
		n.in = append(n.in, ns.find(name))
	}
	n.stored = map[string]*onnxfile.Attribute{}
	for name, a := range from.Attributes {
		if a.Reference != "" && ns.attributes != nil {
			a = ns.attributes(a.Reference)
		}
		if a != nil {
			n.stored[name] = a
		}
	}
	var results []*slot
	if fn := b.functions.find(from); fn != nil && b.custom[n.op] == nil {
		results, err = b.inline(g, n, fn, ns)
	} else {
		results, err = b.addOperator(g, n, from.Outputs, ns)
	}
	for i, name := range from.Outputs {
		if i < len(results) && name != "" {
			ns.slots[name] = results[i]
		}
	}
	return err
}

func (b *builder) inline(g *graph, call *node, fn *onnxfile.Function, outer *namespace) (results []*slot, err error) {
	ns := &namespace{slots: map[string]*slot{}, opset: cmp.Or(fn.Opsets[""], outer.opset), depth: outer.depth + 1}
	ns.attributes = func(name string) *onnxfile.Attribute { return cmp.Or(call.stored[name], fn.Defaults[name]) }
	for i, name := range fn.Inputs {
		ns.slots[name] = firstOr(call.in[min(i, len(call.in)):], nil)
	}
	err = b.addNodes(g, fn.Nodes, ns)
	for _, name := range fn.Outputs {
		results = append(results, ns.find(name))
	}
	return results, err
}

func (b *builder) addOperator(g *graph, n *node, outputs []string, ns *namespace) ([]*slot, error) {
	if n.operator = operators[n.op]; b.custom[n.op] != nil {
		n.operator = operator{compute: b.custom[n.op].compute, opaque: true}
	}
	n.arrays, n.bodies = map[string]tenon.Array{}, map[string]*graph{}
	for name, a := range n.stored {
		var err error
		if a.Graph != nil {
			n.bodies[name], err = b.buildGraph(a.Graph, ns)
		} else if a.Tensor != nil {
			n.arrays[name], err = a.Tensor.Array(b.files.External)
		}
		if err != nil {
			return nil, fmt.Errorf("%v: %w", n, err)
		}
	}
	if n.compute == nil {
		return nil, fmt.Errorf("%w: the operator %s", ErrUnsupported, n.op)
	} else if n.op == "Identity" && len(n.in) == 1 && n.in[0] != nil {
		return n.in, nil
	}
	n.out = make([]*slot, len(outputs))
	for i, name := range outputs {
		if name != "" {
			n.out[i] = b.newSlot(g)
			n.out[i].producer = n
		}
	}
	if !b.fold(n) {
		g.nodes = append(g.nodes, n)
	}
	return n.out, nil
}

// fold computes a node of constants now. One that fails is left, as its branch may never be taken.
func (b *builder) fold(n *node) bool {
	const mostGrowth, slack = 4, 1 << 20
	var inputs, results []*value
	size := 0
	for _, s := range n.in {
		if inputs = append(inputs, nil); s != nil && s.constant == nil {
			return false
		} else if s != nil {
			inputs[len(inputs)-1], size = s.constant, size+len(s.constant.array.Data)
		}
	}
	// The integer kernels want quantised weights as they are.
	if n.opaque || strings.HasSuffix(n.op, "DequantizeLinear") || b.do(context.Background(), func(r *run) { results = r.apply(n, inputs) }) != nil {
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

// walk visits every node, those of subgraphs too.
func (g *graph) walk(visit func(*graph, *node)) {
	for _, n := range g.nodes {
		visit(g, n)
		for _, body := range n.bodies {
			body.walk(visit)
		}
	}
}

// reads lists a node's inputs, and all that its subgraphs read.
func (n *node) reads() (slots []*slot) {
	slots = slices.Clone(n.in)
	for _, body := range n.bodies {
		slots = append(slots, body.outputs...)
		for _, inner := range body.nodes {
			slots = append(slots, inner.reads()...)
		}
	}
	return slices.DeleteFunc(slots, func(s *slot) bool { return s == nil })
}

// planLifetimes drops the nodes that no output needs, counts readers, and frees each value after its last.
func planLifetimes(g *graph) {
	const many = 2
	needed := map[*slot]bool{}
	for _, s := range g.outputs {
		needed[s], s.readers = true, s.readers+many
	}
	var live []*node
	for _, n := range slices.Backward(g.nodes) {
		if !slices.ContainsFunc(n.out, func(s *slot) bool { return needed[s] }) {
			continue
		}
		for i, s := range n.out {
			if !needed[s] {
				n.out[i] = nil
			}
		}
		for _, body := range n.bodies {
			planLifetimes(body)
		}
		for _, s := range append(n.reads(), n.out...) {
			if s != nil && !needed[s] && s.graph == g && s.constant == nil {
				n.frees = append(n.frees, s)
			}
			needed[s] = s != nil
		}
		for _, s := range n.in {
			if s != nil && !n.shapeOnly {
				if s.readers++; s.graph != g || len(n.bodies) > 0 {
					s.readers += many
				}
			}
		}
		live = append(live, n)
	}
	slices.Reverse(live)
	g.nodes = live
}

// markSteering finds the values whose elements the host will need.
func markSteering(g *graph) {
	var waiting []*slot
	g.walk(func(_ *graph, n *node) {
		for i, s := range n.in {
			if slices.Contains(n.steering, i) {
				waiting = append(waiting, s)
			}
		}
	})
	for len(waiting) > 0 {
		s := waiting[len(waiting)-1]
		if waiting = waiting[:len(waiting)-1]; s != nil && !s.steers {
			if s.steers = true; s.producer != nil && !s.producer.shapeOnly {
				waiting = append(waiting, s.producer.reads()...)
			}
		}
	}
}
