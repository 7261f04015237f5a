// Package onnxbuild writes ONNX models, for the benchmarks and the tests.
package onnxbuild

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
)

// A Message is an encoded protobuf, to which fields are added.
type Message []byte

// Int adds an integer.
func (m Message) Int(field protowire.Number, v int) Message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), uint64(v))
}

// Float adds a float32.
func (m Message) Float(field protowire.Number, v float64) Message {
	return protowire.AppendFixed32(protowire.AppendTag(m, field, protowire.Fixed32Type), math.Float32bits(float32(v)))
}

// Bytes adds bytes, or a message.
func (m Message) Bytes(field protowire.Number, v []byte) Message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), v)
}

// Texts adds strings.
func (m Message) Texts(field protowire.Number, texts ...string) Message {
	for _, text := range texts {
		m = m.Bytes(field, []byte(text))
	}
	return m
}

// Code returns ONNX's number for a type.
func Code(t tenon.DType) (code int) {
	for file.ElementType(code).DType() != t {
		code++
	}
	return code
}

// Header is a TensorProto without its data.
func Header(name string, t tenon.DType, shape ...int) (m Message) {
	for _, size := range shape {
		m = m.Int(1, size)
	}
	return m.Int(2, Code(t)).Texts(8, name)
}

// Attributes holds, by name: an int, a float64, a string, an []int, a []float64, a []string, an array, a *Graph, or a [Reference].
type Attributes map[string]any

// A Reference names an attribute of a function's caller.
type Reference string

func attribute(name string, v any) Message {
	m := Message{}.Texts(1, name)
	switch v := v.(type) {
	case float64:
		return m.Float(2, v).Int(20, 1)
	case int:
		return m.Int(3, v).Int(20, 2)
	case string:
		return m.Texts(4, v).Int(20, 3)
	case tenon.Array:
		return m.Bytes(5, Header("", v.Type, v.Shape...).Bytes(9, v.Data)).Int(20, 4)
	case *Graph:
		return m.Bytes(6, v.Message).Int(20, 5)
	case []string:
		return m.Texts(9, v...).Int(20, 8)
	case []float64:
		for _, number := range v {
			m = m.Float(7, number)
		}
		return m.Int(20, 6)
	case Reference:
		return m.Texts(21, string(v))
	}
	for _, number := range v.([]int) {
		m = m.Int(8, number)
	}
	return m.Int(20, 7)
}

// A Graph is a GraphProto. Prefix keeps the names that it makes apart from those of other graphs.
type Graph struct {
	Message
	Prefix string
	nodes  []Message
	names  int
}

func (g *Graph) newName() string {
	g.names++
	return fmt.Sprint(g.Prefix, "v", g.names)
}

// port takes −1 for a size that may vary.
func port(name string, t tenon.DType, shape []int) Message {
	var sizes Message
	for _, size := range shape {
		if size < 0 {
			sizes = sizes.Bytes(1, Message{}.Texts(2, "n"))
		} else {
			sizes = sizes.Bytes(1, Message{}.Int(1, size))
		}
	}
	return Message{}.Texts(1, name).Bytes(2, Message{}.Bytes(1, Message{}.Int(1, Code(t)).Bytes(2, sizes)))
}

// Input declares an input, and returns its name.
func (g *Graph) Input(name string, t tenon.DType, shape ...int) string {
	g.Message = g.Bytes(11, port(name, t, shape))
	return name
}

// Output gives a value a name, and declares it as an output.
func (g *Graph) Output(name, value string, t tenon.DType, shape ...int) {
	g.Node("Identity", nil, []string{value}, name)
	g.Message = g.Bytes(12, port(name, t, shape))
}

// Initializer adds a TensorProto.
func (g *Graph) Initializer(tensor Message) { g.Message = g.Bytes(5, tensor) }

// Constant stores an array, and returns its name.
func (g *Graph) Constant(a tenon.Array) string {
	name := g.newName()
	g.Initializer(Header(name, a.Type, a.Shape...).Bytes(9, a.Data))
	return name
}

// Ints is Constant for a vector of integers.
func (g *Graph) Ints(list ...int) string { return g.Constant(tenon.NewArray(list)) }

// Scalar returns an array without axes.
func Scalar[T tenon.Element](v T) tenon.Array {
	a := tenon.NewArray([]T{v})
	a.Shape = nil
	return a
}

// Node adds a node. A domain goes before the operator, with a dot.
func (g *Graph) Node(op string, attributes Attributes, inputs []string, outputs ...string) {
	dot := strings.LastIndex(op, ".")
	m := Message{}.Texts(1, inputs...).Texts(2, outputs...).Texts(4, op[dot+1:]).Texts(7, op[:max(dot, 0)])
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		m = m.Bytes(5, attribute(name, attributes[name]))
	}
	g.Message, g.nodes = g.Bytes(1, m), append(g.nodes, m)
}

// Op is Node for one result, whose name it returns.
func (g *Graph) Op(op string, attributes Attributes, inputs ...string) string {
	name := g.newName()
	g.Node(op, attributes, inputs, name)
	return name
}

// Function returns the graph's nodes as a FunctionProto.
func (g *Graph) Function(domain, name string, inputs []string, outputs ...string) Message {
	m := Message{}.Texts(1, name).Texts(4, inputs...).Texts(5, outputs...).Texts(10, domain)
	for _, n := range g.nodes {
		m = m.Bytes(7, n)
	}
	return m
}

// Model returns a file's content.
func (g *Graph) Model(opset int, functions ...Message) []byte {
	m := Message{}.Int(1, 9).Bytes(7, g.Texts(2, "graph")).Bytes(8, Message{}.Int(2, opset))
	for _, f := range functions {
		m = m.Bytes(25, f)
	}
	return m
}
