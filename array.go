package tenon

import (
	"fmt"
	"math"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// An Array is a tensor's values in Go's memory, outside any scope: what files
// hold, and what a model takes and gives.
type Array struct {
	Type  DType
	Shape []int  // empty for a scalar
	Data  []byte // little-endian, in row-major order
}

// NewArray returns an array that shares a slice's memory. With no shape, it is a vector.
func NewArray[T Element](data []T, shape ...int) Array {
	if len(shape) == 0 {
		shape = []int{len(data)}
	}
	return Array{DType(typeOf[T]()), shape, backend.Bytes(data)}
}

// Values returns a copy of an array's elements, converted as [Scope.Cast] does
// if T is not their type. It is nil for an array that fails [Array.Check].
func Values[T Element](a Array) []T {
	if a.Check() != nil {
		return nil
	}
	values, from, to := make([]T, a.Len()), op.DType(a.Type), typeOf[T]()
	if from == to && to != op.Bool {
		copy(backend.Bytes(values), a.Data)
		return values
	}
	var word [1]uint64
	for i := range values {
		word[0] = 0
		copy(backend.Bytes(word[:]), a.Data[i*from.Size():][:from.Size()])
		if v := from.Load(backend.HostPtr(word[:]).Host()); from.Size() == 8 && !from.IsFloat() && !to.IsFloat() && to != op.Bool {
			copy(backend.Bytes(values[i:i+1]), backend.Bytes(word[:])) // A float64 would lose digits.
		} else {
			to.Store(backend.HostPtr(values[i:]).Host(), v)
		}
	}
	return values
}

// Len returns the number of elements that the shape calls for.
func (a Array) Len() int { return op.Product(a.Shape) }

// String spells the type and the shape, as in "float32[2 3]".
func (a Array) String() string { return fmt.Sprintf("%v%v", a.Type, a.Shape) }

// Check says why the type, the shape and the data do not fit together, if they do not.
func (a Array) Check() error {
	if !op.DType(a.Type).IsElement() {
		return fmt.Errorf("%v is not an element type", a.Type)
	}
	bytes, nonZero := a.Type.Size(), a.Type.Size()
	for _, size := range a.Shape {
		if size < 0 || size > math.MaxInt/nonZero {
			return fmt.Errorf("the shape %v is negative or too large", a.Shape)
		}
		bytes, nonZero = bytes*size, nonZero*max(size, 1)
	}
	if bytes != len(a.Data) {
		return fmt.Errorf("%v takes %d bytes, but the data has %d", a, bytes, len(a.Data))
	}
	return nil
}

// FromArray copies an array into a new tensor of its type and shape. The array must pass [Array.Check].
func FromArray(s *Scope, a Array) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("FromArray")
	l := s.dense(s.elementType(a.Type), a.Shape)
	if l.Bytes() != len(a.Data) {
		s.fail(ErrShape, "%v takes %d bytes, not %d", l, l.Bytes(), len(a.Data))
	}
	if a.Type == Bool { // Any byte but 0 is true.
		l.Type = op.Uint8
		return s.end(m, s.copyOf(s.upload(l, a.Data), op.Dense(op.Bool, a.Shape...)))
	}
	return s.end(m, s.upload(l, a.Data))
}

// ToArray waits for t and returns a copy of its elements, in row-major order, with its type and shape.
func ToArray(s *Scope, t *Tensor) Array { return ToArrayIn(s, t, nil) }

// Constant is [FromArray] for a tensor that is only read: writing to it is an error. That saves the copy on the
// CPU, where the tensor is the array's own memory, and a copy at each replay of a [Graph]. Do not change the array
// while the tensor lives. For a weight, keep a tensor from FromArray, which can be packed once.
func Constant(s *Scope, a Array) (t *Tensor) {
	defer s.takeTurn().end()
	s.begin("Constant")
	l, data := s.dense(s.elementType(a.Type), a.Shape), backend.HostPtr(a.Data)
	switch {
	case a.Type == Bool || l.Bytes() != len(a.Data) || len(a.Data) == 0:
		t = FromArray(s, a)
	case s.run.recorder != nil || !s.run.device.info.Host || data.Address()%uint64(a.Type.Size()) != 0:
		t = s.uploadOnce(l, a.Data)
	default:
		t = s.own(&Tensor{layout: l, mem: s.newStorage()})
		t.mem.ptr, t.mem.wrapped = data, true
	}
	t.mem.readOnly = true
	return t
}
