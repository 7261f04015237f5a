package onnx

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnxfile"
)

const oldestOpset, newestOpset = 7, 29

// Info is what a file says of a model.
type Info struct {
	Producer string
	Opset    int
	Metadata map[string]string
	// Inputs leaves out those that have a stored value. They count as constants.
	Inputs, Outputs []Port
	Operators       []OperatorUse // by name
	// Unsupported names each operator, type and opset that keeps the model from loading.
	Unsupported []string
}

// A Port is an input or an output.
type Port struct {
	Name string
	Type tenon.DType // 0 if it is not supported, or not stated
	// Shape has −1 for a size that may vary, and is nil if the rank may.
	Shape []int
	Axes  []string // the model's name for each size, or ""
}

// String spells a port as in "input float32[batch 3 224 224]".
func (p Port) String() string {
	sizes := []string{"..."}
	if p.Shape != nil {
		sizes = nil
	}
	for i, size := range p.Shape {
		if sizes = append(sizes, fmt.Sprint(size)); size < 0 {
			sizes[i] = cmp.Or(p.Axes[i], "?")
		}
	}
	if p.Type == 0 {
		return fmt.Sprint(p.Name, " ", sizes)
	}
	return fmt.Sprintf("%s %v%v", p.Name, p.Type, sizes)
}

// An OperatorUse counts the nodes of one operator.
type OperatorUse struct {
	Name      string // after its domain and a dot, unless that is the standard one
	Nodes     int
	Supported bool
	// OnHost says when the operator runs on the host even if the model is on a GPU, or is empty.
	// Any operator whose inputs are all known there, such as shapes, runs there too.
	OnHost string
}

// Inspect describes a model without loading its weights. It takes the options that [Load] would get.
func Inspect(path string, options ...Option) (Info, error) {
	var files onnxfile.Files
	defer files.Close()
	file, err := files.Open(path)
	if err != nil {
		return Info{}, fmt.Errorf("onnx: %s: %w", path, err)
	}
	s := settle(options)
	return *describe(file, &s), nil
}

func qualified(domain, name string) string {
	if domain == "" || domain == "ai.onnx" {
		return name
	}
	return domain + "." + name
}

type survey struct {
	*settings
	functions   functions
	visited     map[*onnxfile.Function]bool
	nodes       map[string]int
	unsupported map[string]bool
}

func describe(file *onnxfile.Model, s *settings) *Info {
	v := survey{s, functionsOf(file), map[*onnxfile.Function]bool{}, map[string]int{}, map[string]bool{}}
	info := &Info{Producer: file.Producer, Opset: file.Opsets[""], Metadata: file.Metadata}
	v.graph(file.Graph, 0)
	for _, p := range freeInputs(file.Graph) {
		info.Inputs = append(info.Inputs, newPort(p))
	}
	for _, p := range file.Graph.Outputs {
		info.Outputs = append(info.Outputs, newPort(p))
	}
	for _, name := range slices.Sorted(maps.Keys(v.nodes)) {
		o, standard := operators[name]
		use := OperatorUse{Name: name, Nodes: v.nodes[name], Supported: standard || s.custom[name] != nil, OnHost: o.onHost}
		if info.Operators = append(info.Operators, use); !use.Supported {
			v.unsupported["the operator "+name] = true
		}
	}
	if _, stated := file.Opsets[""]; stated && (info.Opset < oldestOpset || info.Opset > newestOpset) && !v.ageless(info.Opset) {
		v.unsupported[fmt.Sprintf("opset %d, as only %d to %d are known", info.Opset, oldestOpset, newestOpset)] = true
	}
	for _, name := range []string{"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeLSTM"} {
		if s.half && v.nodes[name]+v.nodes[microsoft+name] > 0 {
			v.unsupported["half precision for a quantised model"] = true
		}
	}
	info.Unsupported = slices.Sorted(maps.Keys(v.unsupported))
	return info
}

// ageless reports whether an old model only has operators that meant then what they mean in the oldest opset.
func (v *survey) ageless(opset int) bool {
	same := strings.Fields("Constant Conv ConvTranspose Flatten GlobalAveragePool GlobalMaxPool Identity MatMul Not Relu Shape Size Transpose")
	return opset < oldestOpset && !slices.ContainsFunc(slices.Collect(maps.Keys(v.nodes)), func(name string) bool { return !slices.Contains(same, name) })
}

func freeInputs(g *onnxfile.Graph) []onnxfile.Port {
	stored := map[string]bool{}
	for _, t := range g.Initializers {
		stored[t.Name] = true
	}
	return slices.DeleteFunc(slices.Clone(g.Inputs), func(p onnxfile.Port) bool { return stored[p.Name] })
}

func newPort(p onnxfile.Port) Port {
	if p.Shaped && p.Shape == nil {
		p.Shape = []int{}
	}
	return Port{p.Name, p.Type.DType(), p.Shape, p.Axes}
}

func (v *survey) needType(t onnxfile.ElementType) {
	if t != 0 && t.DType() == 0 {
		v.unsupported["the type "+t.String()] = true
	}
}

func (v *survey) graph(g *onnxfile.Graph, depth int) {
	for _, p := range slices.Concat(g.Inputs, g.Outputs) {
		if v.needType(p.Type); p.Kind != "" && depth == 0 {
			v.unsupported[p.Kind+" as an input or an output"] = true
		}
	}
	for _, t := range g.Initializers {
		v.needType(t.Type)
	}
	v.visit(g.Nodes, depth)
}

func (v *survey) visit(nodes []*onnxfile.Node, depth int) {
	for _, n := range nodes {
		name := qualified(n.Domain, n.Op)
		if fn := v.functions.find(n); fn == nil || v.custom[name] != nil {
			v.nodes[name]++
		} else if !v.visited[fn] && depth < onnxfile.MaxNesting {
			v.visited[fn] = true
			v.visit(fn.Nodes, depth+1)
		}
		for key, a := range n.Attributes {
			switch {
			case a.Graph != nil:
				v.graph(a.Graph, depth+1)
			case a.Tensor != nil:
				v.needType(a.Tensor.Type)
			case name == "Cast" && key == "to" && len(a.Ints) == 1:
				v.needType(onnxfile.ElementType(a.Ints[0]))
			}
		}
	}
}

// functions has a file's own operators, by domain, name and overload.
type functions map[[3]string]*onnxfile.Function

func functionsOf(file *onnxfile.Model) functions {
	all := functions{}
	for _, fn := range file.Functions {
		all[[3]string{fn.Domain, fn.Name, fn.Overload}] = fn
	}
	return all
}

func (all functions) find(n *onnxfile.Node) *onnxfile.Function {
	return all[[3]string{n.Domain, n.Op, n.Overload}]
}
