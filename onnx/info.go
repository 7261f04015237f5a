package onnx

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
	"github.com/tenon/tenon/internal/onnxfile"
)

// Info is what a file says of a model.
type Info struct {
	Producer string
	Opset    int
	Metadata map[string]string
	// Inputs are those that every run must give.
	Inputs, Outputs []Port
	Operators       []OperatorUse // by name
	// Unsupported says what keeps the model from loading: each operator, attribute,
	// type and opset that tenon lacks, and then the first nodes that break the rules of ONNX.
	Unsupported []string
	// Defaults are the inputs that have a stored value. A run may give them or leave them out.
	Defaults []Port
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
func Inspect(path string, options ...Option) (info Info, err error) {
	s := readOptions(options)
	err = onnxfile.Read(path, func(file *onnxfile.Model, _ *onnxfile.Files) error {
		info = *describe(file, s.check(file))
		return nil
	})
	if err != nil {
		return Info{}, fmt.Errorf("onnx: %s: %w", path, err)
	}
	return info, nil
}

// check holds a file to the table of operators, and to the settings.
func (s *settings) check(file *onnxfile.Model) *ir.Model {
	checked := ir.Check(file, func(op string) bool { return s.custom[op] != nil })
	quantises := func(op string) bool { return checked.Uses[op]+checked.Uses[microsoft+op] > 0 }
	if s.half && slices.ContainsFunc([]string{"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeLSTM"}, quantises) {
		checked.Unsupported = append(checked.Unsupported, "half precision for a quantised model")
	}
	return checked
}

func describe(file *onnxfile.Model, checked *ir.Model) *Info {
	info := &Info{
		Producer: file.Producer, Opset: file.Opsets[""], Metadata: file.Metadata, Unsupported: slices.Concat(checked.Unsupported, checked.Faults),
		Inputs: newPorts(checked.Graph.Inputs), Defaults: newPorts(checked.Graph.Defaults), Outputs: newPorts(checked.Graph.Outputs),
	}
	for _, name := range slices.Sorted(maps.Keys(checked.Uses)) {
		use := OperatorUse{Name: name, Nodes: checked.Uses[name], Supported: !checked.Lacks(name), OnHost: operators[name].onHost}
		info.Operators = append(info.Operators, use)
	}
	return info
}

func newPorts(from []ir.Port) (ports []Port) {
	for _, p := range from {
		ports = append(ports, newPort(p))
	}
	return ports
}

func newPort(p ir.Port) Port {
	if p.Shaped && p.Shape == nil {
		p.Shape = []int{}
	}
	return Port{p.Name, p.Type.DType(), p.Shape, p.Axes}
}
