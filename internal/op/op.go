// Package op describes problems. A descriptor is a small comparable struct that
// holds all that can affect the choice of an algorithm, and no pointer to data.
// It is validated here, once, for every back end.
//
// Callers never run a descriptor whose outputs are all empty, and never pass an
// output that overlaps another operand, except in place for a Map. The same
// descriptor, algorithm and thread count give the same bits on every run.
package op

import "fmt"

// A Family is a set of descriptors that share a list of algorithms.
type Family string

// Families lists every family. Each declares itself with newFamily, beside its descriptor.
var Families []Family

func newFamily(name string) Family {
	Families = append(Families, Family(name))
	return Family(name)
}

// A Desc is a descriptor, held by value.
type Desc interface {
	Family() Family
	// Operands describes the arguments of a call, in order.
	Operands() []Operand
	// Validate returns the rule that the descriptor breaks, if any.
	Validate() error
	// String describes the problem to a user. It need not tell all descriptors apart.
	String() string
}

// MaxOperands is the most arguments that a call can have.
const MaxOperands = 16

// A Role says what a call does with an operand.
type Role uint8

// The roles.
const (
	Absent Role = iota // not part of this problem; its pointer means nothing
	In                 // only read
	Out                // wholly written, and its old content never read
	InOut              // read and written
)

// Writes reports whether a call changes an operand with this role.
func (r Role) Writes() bool { return r == Out || r == InOut }

// An Operand is one argument of a call.
type Operand struct {
	Name string
	Role Role
	Layout
	// Limit, when positive, says that the values are indices: 0 to Limit−1 are valid.
	Limit int
	// Padding is a number of bytes past the last element that belong to the
	// operand. If there are any, a call may write over the gaps between its rows too.
	Padding int
}

// Bytes is the memory that the operand takes.
func (o *Operand) Bytes() int {
	if o.Role == Absent || o.Len() == 0 {
		return 0
	}
	return o.Layout.Bytes() + o.Padding
}

// operand describes an argument, which is absent if its layout has no type.
func operand(name string, role Role, l Layout) Operand {
	if l.Type == Invalid {
		return Operand{Name: name}
	}
	return Operand{Name: name, Role: role, Layout: l}
}

func (o Operand) indexing(limit int) Operand {
	o.Limit = limit
	return o
}

func output(accumulate bool) Role {
	if accumulate {
		return InOut
	}
	return Out
}

// typeIf returns t when present holds, and no type otherwise.
func typeIf(present bool, t DType) DType {
	if present {
		return t
	}
	return Invalid
}

// An OperandSet has bit i for operand i.
type OperandSet uint16

// Has reports whether operand i is in the set.
func (s OperandSet) Has(i int) bool { return s>>i&1 != 0 }

// VectorBytes is the alignment of every operand that a descriptor does not list
// as Misaligned. Those are still aligned to their element size. On the host
// nothing is listed, and algorithms take any address aligned to its element.
const VectorBytes = 16

// A TypeError is a broken rule about element types.
type TypeError string

func (e TypeError) Error() string { return string(e) }

func typeErrorf(format string, args ...any) error { return TypeError(fmt.Sprintf(format, args...)) }

func needFloat(t DType) error {
	if !t.IsFloat() {
		return typeErrorf("the type must be a float type, not %v", t)
	}
	return nil
}

func needIndex(t DType) error {
	if t != Int32 && t != Int64 {
		return typeErrorf("indices must be int32 or int64, not %v", t)
	}
	return nil
}

// flag returns " name" when set holds, for String methods.
func flag(set bool, name string) string {
	if set {
		return " " + name
	}
	return ""
}
