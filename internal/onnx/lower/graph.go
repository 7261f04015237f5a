package lower

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// A graph is the form of an [ir.Graph] that runs. It has only the nodes that an output needs.
type graph struct {
	inputs, outputs []*slot
	nodes           []*node
	ports           []ir.Port // of the outputs
}

// A slot is the place of one named value in a run.
type slot struct {
	id       int
	graph    *graph
	producer *node
	constant *value
	readers  int  // how many nodes read its elements; a subgraph or an output counts as several
	steers   bool // a shape or a branch depends on its elements
	isOutput bool // of its graph
}

type node struct {
	operator
	ir.Attributes
	arrays   map[string]tenon.Array // the attributes that are tensors
	name, op string
	opset    int
	in, out  []*slot            // nil where one is left out
	blocks   []*ir.BlockWeights // until the load has made matrix of them
	matrix   *tenon.BlockMatrix
	bodies   map[string]*graph
	frees    []*slot       // the values that no later node needs
	draws    atomic.Uint64 // the masks that a Dropout has drawn
}

func (n *node) String() string { return fmt.Sprintf("%s %q", n.op, n.name) }

// schema returns the node's entry in the table of operators. A fused operator, such as "Softmax+IsNaN+Where", has
// that of its first part. It is nil for a user's operator, and for one that only a pass makes.
func (n *node) schema() *ir.Schema {
	if n.fromUser {
		return nil
	}
	first, _, _ := strings.Cut(n.op, "+")
	return ir.Lookup(first, n.opset)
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
func (n *node) reads() []*slot {
	return slices.DeleteFunc(n.appendReads(nil), func(s *slot) bool { return s == nil })
}

func (n *node) appendReads(slots []*slot) []*slot {
	slots = append(slots, n.in...)
	for _, body := range n.bodies {
		slots = append(slots, body.outputs...)
		for _, inner := range body.nodes {
			slots = inner.appendReads(slots)
		}
	}
	return slots
}

// planLifetimes drops the nodes that no output needs, counts each value's readers, and lists it to be freed after the last one.
func planLifetimes(g *graph) {
	const many = 2
	needed := map[*slot]bool{}
	for _, s := range g.outputs {
		needed[s], s.readers, s.isOutput = true, s.readers+many, true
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

// markSteering marks the values whose elements the host will need, and all that those are computed from.
func markSteering(g *graph) {
	var waiting []*slot
	g.walk(func(_ *graph, n *node) {
		for i, s := range n.in {
			if n.schema().HostReads(i) {
				waiting = append(waiting, s)
			}
		}
	})
	passed := map[*node]bool{}
	for len(waiting) > 0 {
		s := waiting[len(waiting)-1]
		if waiting = waiting[:len(waiting)-1]; s != nil && !s.steers {
			if s.steers = true; s.producer != nil && !s.producer.shapeOnly && !passed[s.producer] {
				passed[s.producer], waiting = true, append(waiting, s.producer.reads()...)
			}
		}
	}
}
