// Package file decodes ONNX's messages, and saves a model again with other weights.
// Decoding copies no weights that are stored as raw bytes: they stay in the file's own memory.
package file

import (
	"google.golang.org/protobuf/encoding/protowire"
)

// A Model is a file's content.
type Model struct {
	IRVersion int
	Producer  string
	Opsets    map[string]int // by domain, where "" is the standard one
	Metadata  map[string]string
	Graph     *Graph
	Functions []*Function

	message []byte // that it was decoded from
}

// A Graph has its nodes in the order of the file.
type Graph struct {
	Nodes           []*Node
	Initializers    []*Tensor
	Inputs, Outputs []Port
}

// A Port is a graph's input or output.
type Port struct {
	Name string
	Type ElementType
	// Kind names what it is if that is not a tensor, such as "a sequence".
	Kind   string
	Shaped bool     // whether the rank is known
	Shape  []int    // with −1 for a size that may vary
	Axes   []string // the names of such sizes
}

// A Node applies an operator. An empty name stands for an input or an output that is left out.
type Node struct {
	Name, Op, Domain, Overload string
	Inputs, Outputs            []string
	Attributes                 map[string]*Attribute
}

// A Function is an operator that the file defines by other ones.
type Function struct {
	Name, Domain, Overload string
	Inputs, Outputs        []string
	Defaults               map[string]*Attribute
	Nodes                  []*Node
	Opsets                 map[string]int
}

// Decode reads a ModelProto.
func Decode(data []byte) (*Model, error) {
	d, m := &decoder{}, &Model{Opsets: map[string]int{}, Metadata: map[string]string{}, message: data}
	for f := range d.fields(data) {
		switch f.id {
		case 1:
			m.IRVersion = int(f.number)
		case 2:
			m.Producer = f.text()
		case 7:
			m.Graph = d.graph(f.bytes)
		case 8:
			d.opset(m.Opsets, f.bytes)
		case 14:
			d.entry(m.Metadata, f.bytes)
		case 25:
			m.Functions = append(m.Functions, d.function(f.bytes))
		}
	}
	if m.Graph == nil {
		d.fail("it has no graph, so it is not an ONNX model, or %w", ErrTruncated)
	} else if len(m.Opsets) == 0 {
		d.fail("it names no opset, so it is too old, or %w", ErrTruncated)
	}
	return m, d.err
}

func standardised(domain string) string {
	if domain == "ai.onnx" {
		return ""
	}
	return domain
}

func (d *decoder) opset(opsets map[string]int, data []byte) {
	domain, version := "", 0
	for f := range d.fields(data) {
		switch f.id {
		case 1:
			domain = f.text()
		case 2:
			version = int(f.number)
		}
	}
	opsets[standardised(domain)] = version
}

func (d *decoder) entry(entries map[string]string, data []byte) {
	var pair [3]string
	for f := range d.fields(data) {
		if f.id <= 2 {
			pair[f.id] = f.text()
		}
	}
	entries[pair[1]] = pair[2]
}

// enterGraph counts one more level of nesting, until leave is called.
func (d *decoder) enterGraph() (leave func()) {
	if d.depth++; d.depth > MaxNesting {
		d.fail("its graphs nest more than %d deep", MaxNesting)
	}
	return func() { d.depth-- }
}

func (d *decoder) graph(data []byte) *Graph {
	defer d.enterGraph()()
	g := &Graph{}
	for f := range d.fields(data) {
		switch f.id {
		case 1:
			g.Nodes = append(g.Nodes, d.node(f.bytes))
		case 5:
			g.Initializers = append(g.Initializers, d.tensor(f.bytes))
		case 15:
			g.Initializers = append(g.Initializers, d.sparse(f.bytes))
		case 11:
			g.Inputs = append(g.Inputs, d.port(f.bytes))
		case 12:
			g.Outputs = append(g.Outputs, d.port(f.bytes))
		}
	}
	return g
}

func (d *decoder) port(data []byte) (p Port) {
	for f := range d.fields(data) {
		switch f.id {
		case 1:
			p.Name = f.text()
		case 2:
			for kind := range d.fields(f.bytes) {
				if kind.id == 1 {
					d.tensorType(&p, kind.bytes)
				} else if name := map[protowire.Number]string{4: "a sequence", 5: "a map", 8: "a sparse tensor", 9: "an optional"}[kind.id]; name != "" {
					p.Kind = name
				}
			}
		}
	}
	return p
}

func (d *decoder) tensorType(p *Port, data []byte) {
	for f := range d.fields(data) {
		switch f.id {
		case 1:
			p.Type = ElementType(f.number)
		case 2:
			p.Shaped = true
			for axis := range d.fields(f.bytes) {
				size, name := -1, ""
				for part := range d.fields(axis.bytes) {
					switch part.id {
					case 1:
						size = max(int(part.number), -1)
					case 2:
						name = part.text()
					}
				}
				p.Shape, p.Axes = append(p.Shape, size), append(p.Axes, name)
			}
		}
	}
}

func (d *decoder) node(data []byte) *Node {
	n := &Node{Attributes: map[string]*Attribute{}}
	for f := range d.fields(data) {
		switch f.id {
		case 1:
			n.Inputs = append(n.Inputs, f.text())
		case 2:
			n.Outputs = append(n.Outputs, f.text())
		case 3:
			n.Name = f.text()
		case 4:
			n.Op = f.text()
		case 5:
			d.attribute(n.Attributes, f.bytes)
		case 7:
			n.Domain = standardised(f.text())
		case 8:
			n.Overload = f.text()
		}
	}
	return n
}

func (d *decoder) function(data []byte) *Function {
	fn := &Function{Defaults: map[string]*Attribute{}, Opsets: map[string]int{}}
	for f := range d.fields(data) {
		switch f.id {
		case 1:
			fn.Name = f.text()
		case 4:
			fn.Inputs = append(fn.Inputs, f.text())
		case 5:
			fn.Outputs = append(fn.Outputs, f.text())
		case 7:
			fn.Nodes = append(fn.Nodes, d.node(f.bytes))
		case 9:
			d.opset(fn.Opsets, f.bytes)
		case 10:
			fn.Domain = standardised(f.text())
		case 11:
			d.attribute(fn.Defaults, f.bytes)
		case 13:
			fn.Overload = f.text()
		}
	}
	return fn
}
