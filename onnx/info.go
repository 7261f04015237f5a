package onnx

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
	"github.com/tenon/tenon/internal/onnx/ir"
	"github.com/tenon/tenon/internal/onnx/lower"
	"github.com/tenon/tenon/internal/onnx/pass"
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
	// Rewrites says how loading changed the graph. It depends on the weights, so [Inspect] leaves it empty.
	Rewrites []Rewrite
}

// A Rewrite says what one of the passes that run at load did, such as "fold batch norm".
type Rewrite struct {
	Name     string
	Applied  int       // at how many places
	Declined []Refusal // the places where it found its pattern, but left the nodes as they are
}

// A Refusal counts the places that a [Rewrite] left alone for one reason.
type Refusal struct {
	Reason string
	Count  int
	First  string // the name of the first such node, or "" if the reason concerns the whole model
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
func (p Port) String() string { return ir.SpellPort(p.Name, p.Type, p.Shape, p.Axes) }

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
	err = file.Read(path, func(decoded *file.Model, _ *file.Files) error {
		info = *describe(decoded, s.check(decoded))
		return nil
	})
	if err != nil {
		return Info{}, fmt.Errorf("onnx: %s: %w", path, err)
	}
	return info, nil
}

// check checks a file against the operators' schemas, and against the settings.
func (s *settings) check(decoded *file.Model) *ir.Model {
	checked := ir.Check(decoded, func(op string) bool { return s.program.Custom[op] != nil })
	quantises := func(op string) bool { return checked.Uses[op]+checked.Uses[ir.Qualified("com.microsoft", op)] > 0 }
	if s.program.Half != 0 && slices.ContainsFunc([]string{"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "QEmbedLayerNormalization"}, quantises) {
		checked.Unsupported = append(checked.Unsupported, "half precision for a quantised model")
	}
	return checked
}

func describe(decoded *file.Model, checked *ir.Model) *Info {
	info := &Info{
		Producer: decoded.Producer, Opset: decoded.Opsets[""], Metadata: decoded.Metadata, Unsupported: slices.Concat(checked.Unsupported, checked.Faults),
		Inputs: newPorts(checked.Graph.Inputs), Defaults: newPorts(checked.Graph.Defaults), Outputs: newPorts(checked.Graph.Outputs),
	}
	for _, name := range slices.Sorted(maps.Keys(checked.Uses)) {
		use := OperatorUse{Name: name, Nodes: checked.Uses[name], Supported: !checked.Lacks(name), OnHost: lower.OnHost(name)}
		info.Operators = append(info.Operators, use)
	}
	return info
}

func newPorts(from []ir.Port) (ports []Port) {
	for _, p := range from {
		ports = append(ports, Port{p.Name, p.Type.DType(), p.Sizes(), p.Axes})
	}
	return ports
}

func newRewrites(outcomes []pass.Outcome) (rewrites []Rewrite) {
	for _, o := range outcomes {
		r := Rewrite{Name: o.Name, Applied: o.Applied}
		for _, refusal := range o.Declined {
			r.Declined = append(r.Declined, Refusal(refusal))
		}
		rewrites = append(rewrites, r)
	}
	return rewrites
}
