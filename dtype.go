package tenon

import (
	"reflect"

	"github.com/tenon/tenon/internal/op"
)

// A DType is the element type of a tensor.
type DType uint8

// The element types. Go has no half-precision numbers: make Float16 and
// BFloat16 tensors with [Scope.Cast] or [FromArray].
const (
	Bool     = DType(op.Bool)
	Int8     = DType(op.Int8)
	Uint8    = DType(op.Uint8)
	Int16    = DType(op.Int16)
	Uint16   = DType(op.Uint16)
	Int32    = DType(op.Int32)
	Uint32   = DType(op.Uint32)
	Int64    = DType(op.Int64)
	Uint64   = DType(op.Uint64)
	Float16  = DType(op.Float16)
	BFloat16 = DType(op.BFloat16)
	Float32  = DType(op.Float32)
	Float64  = DType(op.Float64)
)

func (t DType) String() string { return op.DType(t).String() }

// Size is the number of bytes in an element.
func (t DType) Size() int {
	if !op.DType(t).IsElement() {
		return 0
	}
	return op.DType(t).Size()
}

// IsFloat reports whether t is one of the four float types.
func (t DType) IsFloat() bool { return op.DType(t).IsFloat() }

// An Element is a Go type whose slices can go into and out of tensors. An int is an [Int64].
type Element interface {
	~bool | ~int8 | ~uint8 | ~int16 | ~uint16 | ~int32 | ~uint32 | ~int64 | ~uint64 | ~int | ~float32 | ~float64
}

var typeOfKind = [...]op.DType{
	reflect.Bool: op.Bool, reflect.Int8: op.Int8, reflect.Uint8: op.Uint8, reflect.Int16: op.Int16, reflect.Uint16: op.Uint16,
	reflect.Int32: op.Int32, reflect.Uint32: op.Uint32, reflect.Int64: op.Int64, reflect.Uint64: op.Uint64,
	reflect.Int: op.Int64, reflect.Float32: op.Float32, reflect.Float64: op.Float64,
}

func typeOf[T Element]() op.DType { return typeOfKind[reflect.TypeFor[T]().Kind()] }

func (s *Scope) elementType(t DType) op.DType {
	if !op.DType(t).IsElement() {
		s.fail(ErrType, "%v is not an element type", t)
	}
	return op.DType(t)
}

func (s *Scope) needFloat(t *Tensor) {
	if !t.layout.Type.IsFloat() {
		s.fail(ErrType, "the type must be a float type, not %v", t.layout.Type)
	}
}

// sameType checks that the tensors after the first, which may be nil, have its type.
func (s *Scope) sameType(first *Tensor, rest ...*Tensor) {
	for _, t := range rest {
		if t != nil && t.layout.Type != first.layout.Type {
			s.fail(ErrType, "the operands must have one type, not %v and %v; use Cast", first.layout.Type, t.layout.Type)
		}
	}
}
