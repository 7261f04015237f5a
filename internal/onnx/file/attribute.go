package file

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// An Attribute holds a single value as a list of one.
type Attribute struct {
	Type      AttributeType
	Ints      []int
	Floats    []float64
	Strings   []string
	Tensor    *Tensor
	Graph     *Graph
	Reference string // in a function, the caller's attribute that takes its place
}

// An AttributeType is a number of AttributeProto.AttributeType.
type AttributeType int

// The types of attribute that tenon reads.
const (
	Float AttributeType = iota + 1
	Int
	String
	DenseTensor
	Subgraph
	Floats
	Ints
	Strings
	SparseTensor AttributeType = 11
)

// AttributeTypes has the name of each type.
var AttributeTypes = strings.Fields("undefined float int string tensor graph floats ints strings tensors graphs sparse_tensor sparse_tensors type_proto type_protos")

func (t AttributeType) String() string {
	if t >= 0 && int(t) < len(AttributeTypes) {
		return AttributeTypes[t]
	}
	return fmt.Sprint("type ", int(t))
}

// HoldsItsType reports whether the attribute has a value of its type, and no other.
func (a *Attribute) HoldsItsType() bool {
	holds := func(count int, single, list AttributeType) bool {
		return a.Type == list || a.Type == single && count == 1 || a.Type != single && count == 0
	}
	return holds(len(a.Floats), Float, Floats) && holds(len(a.Ints), Int, Ints) && holds(len(a.Strings), String, Strings) &&
		(a.Tensor != nil) == (a.Type == DenseTensor || a.Type == SparseTensor) && (a.Graph != nil) == (a.Type == Subgraph)
}

// typeOfField has the type that each field of an AttributeProto holds. The oldest files state no type.
var typeOfField = map[protowire.Number]AttributeType{2: Float, 3: Int, 4: String, 5: DenseTensor, 6: Subgraph, 7: Floats, 8: Ints, 9: Strings, 22: SparseTensor}

func (d *decoder) attribute(attributes map[string]*Attribute, data []byte) {
	name, held, a := "", AttributeType(0), &Attribute{}
	for f := range d.fields(data) {
		held = cmp.Or(held, typeOfField[f.id])
		switch f.id {
		case 1:
			name = f.text()
		case 2, 7:
			d.numbers(f, protowire.Fixed32Type, func(v uint64) { a.Floats = append(a.Floats, float64(math.Float32frombits(uint32(v)))) })
		case 3, 8:
			a.Ints = d.ints(a.Ints, f)
		case 4, 9:
			a.Strings = append(a.Strings, f.text())
		case 5:
			a.Tensor = d.tensor(f.bytes)
		case 22:
			a.Tensor = d.sparse(f.bytes)
		case 6:
			a.Graph = d.graph(f.bytes)
		case 20:
			a.Type = AttributeType(f.number)
		case 21:
			a.Reference = f.text()
		}
	}
	switch a.Type = cmp.Or(a.Type, held); { // A writer of proto3 leaves a zero out.
	case held != 0:
	case a.Type == Float:
		a.Floats = []float64{0}
	case a.Type == Int:
		a.Ints = []int{0}
	case a.Type == String:
		a.Strings = []string{""}
	}
	if attributes[name] != nil {
		d.fail("a node has two attributes of the name %q", name)
	}
	attributes[name] = a
}
