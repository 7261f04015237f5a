package op

import (
	"fmt"

	"github.com/tenon/tenon/internal/expr"
)

// A Map applies a program to each element. Its operands are the program's
// inputs and then its outputs, and its scalars are the program's.
//
// Inputs and scalars are converted to the compute type, and results to each
// output's type, as DType.Store does. A copy between equal types keeps every
// bit. An output may be exactly the memory of an input, so all of an element's
// inputs are read before any of its outputs is written.
type Map struct {
	Program *expr.Program
	// Rank is at least 1. The axes are in the first output's memory order, with
	// those merged that can be. A broadcast input has strides of 0.
	Rank    int
	Shape   Dims
	Strides [MaxOperands]Dims
	// Types has Invalid for an input that the program does not read.
	Types      [MaxOperands]DType
	Misaligned OperandSet
	// Compute is Float32, Float64, Int64 or Uint64.
	Compute DType
	// Guarded makes the call do nothing once the stream has met a bad index, so
	// that an update never applies a gradient that is about to be reported wrong.
	Guarded bool
}

// NewMap describes running p over layouts of one shape: inputs, then outputs.
func NewMap(p *expr.Program, layouts ...Layout) Map {
	var m Map
	m.Init(p, layouts)
	return m
}

// Init is NewMap on a zero Map, without copying the result.
func (m *Map) Init(p *expr.Program, layouts []Layout) {
	first := &layouts[p.Inputs]
	order := first.Order()
	m.Program = p
	for i, axis := range order[:first.Rank] {
		m.Shape[i] = first.Shape[axis]
	}
	for j := range layouts {
		if j < p.Inputs && !p.Reads(j) {
			continue
		}
		m.Types[j] = layouts[j].Type
		for i, axis := range order[:first.Rank] {
			m.Strides[j][i] = layouts[j].Strides[axis]
		}
	}
	if m.Rank = collapse(first.Rank, &m.Shape, m.Strides[:len(layouts)]); m.Rank == 0 {
		m.Rank, m.Shape[0] = 1, 1
		for j := range layouts {
			m.Strides[j][0] = 1
		}
	}
	m.Compute = computeType(m.Types[:len(layouts)], p.FloatBits)
}

// computeType returns the narrowest type that holds values of all the types.
func computeType(types []DType, floatBits int) DType {
	float, needsDouble, unsigned := floatBits > 0, floatBits == 64, false
	for _, t := range types {
		float = float || t.IsFloat()
		needsDouble = needsDouble || t == Float64 || t.Size() >= 4 && !t.IsFloat()
		unsigned = unsigned || t == Uint64
	}
	switch {
	case float && needsDouble:
		return Float64
	case float:
		return Float32
	case unsigned:
		return Uint64
	default:
		return Int64
	}
}

// Count is the number of operands.
func (m *Map) Count() int { return m.Program.Inputs + len(m.Program.Outputs) }

// Len is the number of elements.
func (m *Map) Len() int { return Product(m.Shape[:m.Rank]) }

// FamilyMap is the family of every Map.
var FamilyMap = newFamily("elementwise")

// Family implements Desc.
func (Map) Family() Family { return FamilyMap }

// Operands implements Desc.
func (m Map) Operands() []Operand {
	operands := make([]Operand, m.Count())
	for i := range operands {
		name, role := fmt.Sprint("input ", i), In
		if i >= m.Program.Inputs {
			name, role = fmt.Sprint("output ", i-m.Program.Inputs), Out
		}
		operands[i] = operand(name, role, Layout{m.Types[i], m.Rank, m.Shape, m.Strides[i]})
	}
	return operands
}

// Validate implements Desc.
func (m Map) Validate() error {
	if name := m.Program.FloatOnly(); name != "" && !m.Compute.IsFloat() {
		return TypeError(name + " needs a float type")
	}
	return nil
}

func (m Map) String() string {
	return fmt.Sprintf("%v%v {%v}", m.Types[m.Program.Inputs], m.Shape[:m.Rank], m.Program)
}
