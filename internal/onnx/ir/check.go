package ir

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
)

// checkNode checks a node against its schema, and sets the types of its outputs.
func (b *builder) checkNode(n *Node) error {
	if err := b.checkAttributes(n); err != nil {
		return err
	}
	if want := Count(n.Schema.Inputs); !want.Has(len(n.Inputs)) {
		return fmt.Errorf("it has %s, but takes %v at opset %d", counted(len(n.Inputs), "input"), want, n.Opset)
	}
	if want := Count(n.Schema.Outputs); !want.Has(len(n.Outputs)) {
		return fmt.Errorf("it has %s, but gives %v at opset %d", counted(len(n.Outputs), "output"), want, n.Opset)
	}
	variables, err := checkInputs(n)
	if err != nil {
		return err
	}
	for i, v := range n.Outputs {
		if o := operandAt(n.Schema.Outputs, i); v != nil {
			v.Type = Type{o.Kind, b.outputElement(n, o, variables)}
		}
	}
	if rule := rules[n.Op]; rule != nil {
		return rule(n)
	}
	return nil
}

func counted(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

// checkCustom checks a node of a user's operator, which takes and gives tensors.
func (b *builder) checkCustom(n *Node) {
	if slices.ContainsFunc(n.Inputs, func(v *Value) bool { return v != nil && v.Kind == Sequence }) {
		b.fault("%v: a sequence was given for a tensor", n)
	}
	for _, v := range n.Outputs {
		if v != nil {
			v.Kind = Tensor
		}
	}
}

func (b *builder) checkAttributes(n *Node) error {
	for _, name := range slices.Sorted(maps.Keys(n.Attributes)) {
		a := n.Attributes[name]
		switch want, known := n.Schema.Attributes[name]; {
		case strings.HasPrefix(name, "__"): // ONNX leaves these to tools, for their own notes.
			delete(n.Attributes, name)
			delete(n.Bodies, name)
		case !known:
			b.lackOnce(n.Op+" "+name, "the attribute %s of %v, which is unknown at opset %d", name, n, n.Opset)
		case a.Reference != "":
			return fmt.Errorf("its attribute %s refers to a caller's, but it is in no function", name)
		case a.Type != want.Type:
			return fmt.Errorf("its attribute %s has the type %v, but must have %v", name, a.Type, want.Type)
		case !a.HoldsItsType():
			return fmt.Errorf("its attribute %s does not hold what its type, %v, says", name, a.Type)
		case slices.ContainsFunc(a.Ints, func(v int) bool { return !want.Values.Has(v) }):
			return fmt.Errorf("its attribute %s is %v, but may only have values of %v", name, a.Ints, want.Values)
		}
	}
	missing := ""
	for name, want := range n.Schema.Attributes {
		if want.Required && n.Attributes[name] == nil {
			missing = max(missing, name) // The same one is named every time.
		}
	}
	if missing != "" {
		return fmt.Errorf("its attribute %s is missing", missing)
	}
	return nil
}

// checkInputs returns the element type of each variable that an input has. It is 0 where that input's is not known.
func checkInputs(n *Node) (variables map[string]tenon.DType, err error) {
	variables = map[string]tenon.DType{}
	for i, v := range n.Inputs {
		o := operandAt(n.Schema.Inputs, i)
		switch {
		case v == nil && o.Optional && !o.Repeated:
			continue
		case v == nil:
			return nil, fmt.Errorf("its input %s is missing", o.Name)
		case v.Kind != o.Kind && v.Kind != Either && o.Kind != Either:
			return nil, fmt.Errorf("%v was given for %v, as its input %s", v.Kind, o.Kind, o.Name)
		}
		if err := o.checkClass(v.Element); err != nil {
			return nil, err
		}
		if earlier := variables[o.Variable]; o.Variable != "" && earlier == 0 {
			variables[o.Variable] = v.Element
		} else if earlier != 0 && v.Element != 0 && v.Element != earlier {
			return nil, fmt.Errorf("the types %v and %v of its inputs differ", earlier, v.Element)
		}
	}
	return variables, nil
}

// outputElement returns an output's element type, or 0 if it is not known.
func (b *builder) outputElement(n *Node, o *Operand, variables map[string]tenon.DType) tenon.DType {
	for _, source := range o.sources {
		if t, bound := variables[source]; bound {
			return t
		} else if class := classes[source]; len(class.Types) == 1 {
			return class.Types[0]
		} else if name, ok := strings.CutPrefix(source, "$"); ok {
			if t := elementIn(name, n.attribute(name)); t != 0 {
				return b.tensorOf(t).Element
			}
		}
	}
	return 0
}

// elementIn returns the element type that an attribute names or, if it is a constant's value, that it has. a may be nil.
func elementIn(name string, a *file.Attribute) file.ElementType {
	const float32Code, int64Code = 1, 7
	switch {
	case a == nil:
		return 0
	case a.Tensor != nil:
		return a.Tensor.Type
	case strings.HasPrefix(name, "value_float"):
		return float32Code
	case strings.HasPrefix(name, "value_int"):
		return int64Code
	case len(a.Ints) == 1:
		return file.ElementType(a.Ints[0])
	}
	return 0
}
