// Package ir turns a decoded ONNX file into a checked graph. One table, schemas.txt, says what each operator takes and gives.
package ir

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
)

// The opsets of the standard domain that the table covers in full.
const (
	OldestOpset = 7
	NewestOpset = 29
)

// A Schema says what one operator takes and gives at one opset.
type Schema struct {
	Name            string // after its domain and a dot, unless that is the standard one
	Inputs, Outputs []Operand
	Attributes      map[string]Attribute
}

// An Operand is an input or an output of a schema.
type Operand struct {
	Name     string
	Optional bool
	Repeated bool // It is the last one, and stands for all that follow.
	Host     bool // The host reads its elements.

	Kind     Kind
	Class    Class  // the element types that an input may have
	Variable string // Inputs that share one have the same element type.
	Ranks    Range
	Single   bool // It has exactly one element.

	// sources says where an output's element type comes from. The first that has one counts.
	sources []string
}

// A Kind tells tensors from sequences.
type Kind int

// Either is for an operand that may be both, and for a value of which nothing is known.
const (
	Either Kind = iota
	Tensor
	Sequence
)

func (k Kind) String() string { return [...]string{"a value", "a tensor", "a sequence"}[k] }

// A Class is a set of element types.
type Class struct {
	Description string // such as "a float type"
	Types       []tenon.DType
}

// An Attribute is an attribute of a schema.
type Attribute struct {
	Type     file.AttributeType
	Required bool
	Default  *file.Attribute // nil if it has none
	Values   Range           // of each integer
}

// A Range includes both of its ends.
type Range struct{ Least, Most int }

var unbounded = Range{math.MinInt, math.MaxInt}

// Has reports whether n is in the range.
func (r Range) Has(n int) bool { return r.Least <= n && n <= r.Most }

func (r Range) String() string {
	switch r.Most {
	case r.Least:
		return fmt.Sprint(r.Least)
	case math.MaxInt:
		return fmt.Sprint(r.Least, " or more")
	}
	return fmt.Sprint(r.Least, " to ", r.Most)
}

// Qualified returns an operator's name as the table has it.
func Qualified(domain, name string) string {
	if domain == "" || domain == "ai.onnx" {
		return name
	}
	return domain + "." + name
}

// Operators returns the names of all operators in the table, sorted.
func Operators() []string { return slices.Sorted(maps.Keys(table())) }

// Opsets returns the opsets of its domain at which an operator exists. It reports false if the table lacks the operator.
func Opsets(name string) (Range, bool) {
	if e := table()[name]; e != nil {
		return e.opsets, true
	}
	return Range{}, false
}

// Lookup returns an operator's schema, or nil if the table lacks the operator. For an opset
// at which the operator does not exist, it returns the schema of the nearest one at which it does.
func Lookup(name string, opset int) *Schema {
	e := table()[name]
	if e == nil {
		return nil
	}
	return e.schemas()[min(max(opset, e.opsets.Least), e.opsets.Most)-e.opsets.Least]
}

// Default returns the value that an attribute has where a node leaves it out, or nil. An attribute that only
// comes with a later opset has the default that it gets then. The schema may be nil.
func (s *Schema) Default(name string) *file.Attribute {
	if s == nil {
		return nil
	} else if a, ok := s.Attributes[name]; ok {
		return a.Default
	}
	return Lookup(s.Name, math.MaxInt).Attributes[name].Default
}

// operandAt returns the operand that stands for a position, or nil.
func operandAt(operands []Operand, i int) *Operand {
	if last := len(operands) - 1; last >= 0 && (i <= last || operands[last].Repeated) {
		return &operands[min(i, last)]
	}
	return nil
}

// Count returns how many inputs or outputs a node may list for these operands.
func Count(operands []Operand) Range {
	count := Range{0, len(operands)}
	for i, o := range operands {
		if !o.Optional {
			count.Least = i + 1
		} else if o.Repeated {
			count.Least = i
		}
		if o.Repeated {
			count.Most = math.MaxInt
		}
	}
	return count
}

// HostReads reports whether the host reads the elements of input i. The schema may be nil.
func (s *Schema) HostReads(i int) bool {
	if s == nil {
		return false
	}
	o := operandAt(s.Inputs, i)
	return o != nil && o.Host
}

// CheckInput checks what only a run knows of input i: its shape, and its element type, unless that is 0. The schema may be nil.
func (s *Schema) CheckInput(i int, t tenon.DType, shape []int) error {
	if s == nil {
		return nil
	}
	switch o := operandAt(s.Inputs, i); {
	case o == nil || o.Kind != Tensor:
		return nil
	case !o.Ranks.Has(len(shape)):
		return fmt.Errorf("its input %s has the shape %v, but its rank must be %v", o.Name, shape, o.Ranks)
	case o.Single && slices.ContainsFunc(shape, func(size int) bool { return size != 1 }):
		return fmt.Errorf("its input %s has the shape %v, but must be one value", o.Name, shape)
	default:
		return o.checkClass(t)
	}
}

func (o *Operand) checkClass(t tenon.DType) error {
	if t != 0 && !slices.Contains(o.Class.Types, t) {
		return fmt.Errorf("its input %s has the type %v, but must have %s", o.Name, t, o.Class.Description)
	}
	return nil
}
