package tenon

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/hook"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/tune"
)

func init() {
	hook.Backend = func(d any) backend.Backend { return d.(*Device).backend }
	hook.Launch = func(scope any, name string, list []any, written op.OperandSet, plan func() (*backend.Plan, error)) {
		s, tensors := scope.(*Scope), tensorsOf(list)
		defer s.takeTurn().end()
		s.begin(name, tensors...)
		s.launchKernel(tensors, written, plan)
	}
}

// kernelArguments checks the tensors that a user's own code is to see.
func (s *Scope) kernelArguments(tensors []*Tensor, written op.OperandSet) (a arguments) {
	if len(tensors) > op.MaxOperands {
		s.fail(ErrArgument, "a kernel can take %d tensors, not %d", op.MaxOperands, len(tensors))
	}
	for i, t := range tensors {
		if t.Len() > 0 && !t.layout.IsDense() {
			s.fail(ErrArgument, "%v is not contiguous, and a kernel sees no strides; use Contiguous", t)
		}
		if a.set(i, t, written.Has(i)); written.Has(i) {
			s.needOffTape(t)
		}
	}
	return a
}

// launchKernel runs or records a user's own code.
func (s *Scope) launchKernel(tensors []*Tensor, written op.OperandSet, makePlan func() (*backend.Plan, error)) {
	a := s.kernelArguments(tensors, written)
	plan, err := makePlan()
	s.check(err)
	s.launchPlan(plan, &a, nil, func() Call { return Call{Op: s.run.opName, Family: "kernel", Algorithm: plan.Algorithm} })
}

// Empty returns a tensor with any content, for a kernel to fill.
func (s *Scope) Empty(t DType, shape ...int) *Tensor {
	defer s.takeTurn().end()
	s.begin("Empty")
	return s.empty(s.dense(s.elementType(t), shape))
}

// A Buffer is a tensor's memory, while the function of a [Scope.RunGo] or of [Foreign] work runs.
type Buffer struct {
	dtype op.DType
	at    backend.Ptr
	len   int
}

// placeBuffers returns buffers like the given ones at the addresses of a call.
func placeBuffers(shapes []Buffer, call *backend.Call) []Buffer {
	buffers := slices.Clone(shapes)
	for i := range buffers {
		buffers[i].at = call.Args[i]
	}
	return buffers
}

// Elements returns the elements of a buffer on the CPU in row-major order, without a copy. T
// must be its type, or uint16 for the bits of a half type.
func Elements[T Element](b Buffer) []T {
	if t := typeOf[T](); t != b.dtype && (t != op.Uint16 || !b.dtype.IsHalf()) {
		panic(&Error{Op: "Elements", Kind: ErrType, Err: fmt.Errorf("the buffer holds %v, not %v", b.dtype, t)})
	}
	if b.len > 0 && b.at.Base == nil {
		panic(&Error{Op: "Elements", Kind: ErrArgument, Err: errors.New("the buffer is on a GPU; use its Address")})
	}
	return backend.Slice[T](b.at, b.len)
}

// RunGo calls fn on the memory of tensors on the CPU, now or, in a [Graph], at
// each replay. The outputs must be contiguous, and fn must write to no others,
// nor use the scope. Its error ends the scope. [Scope.Backward] fails if it has to
// pass through the outputs, unless an [Operator] gives the derivative.
func (s *Scope) RunGo(inputs, outputs []*Tensor, fn func(inputs, outputs []Buffer) error) {
	defer s.takeTurn().end()
	tensors := slices.Concat(inputs, outputs)
	m := s.begin("RunGo", tensors...)
	if !s.run.device.info.Host || fn == nil {
		s.fail(ErrArgument, "it needs a function and the CPU; for a GPU, see package cuda")
	}
	shapes, split := make([]Buffer, len(tensors)), len(inputs)
	for i, t := range tensors {
		if shapes[i] = (Buffer{dtype: t.layout.Type, len: t.Len()}); i < split {
			tensors[i] = s.contiguous(t)
		} else {
			s.checkDestination(t, tensors[:i]...)
		}
	}
	run := func(_ backend.Stream, call *backend.Call) error {
		buffers := placeBuffers(shapes, call)
		if err := fn(buffers[:split:split], buffers[split:]); err != nil {
			return tune.InvalidError{Err: err}
		}
		return nil
	}
	s.launchKernel(tensors, 1<<len(tensors)-1<<split, func() (*backend.Plan, error) { return &backend.Plan{Algorithm: "go", Run: run}, nil })
	s.end(m)
}
