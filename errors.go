package tenon

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/tune"
)

// The kinds of [Error], for [errors.Is]. A cancelled scope's error matches its
// context's instead. After any of them but ErrDevice, the device works as before.
var (
	ErrShape       = errors.New("wrong shape")
	ErrType        = errors.New("wrong element type")
	ErrArgument    = errors.New("wrong argument")
	ErrIndex       = errors.New("index out of range")
	ErrOverflow    = errors.New("float16 overflow")
	ErrMixed       = errors.New("tensor of another device or scope")
	ErrFreed       = errors.New("used after it was freed or closed")
	ErrBusy        = errors.New("tensor in use by another scope")
	ErrOutOfMemory = errors.New("out of memory")
	ErrAlgorithm   = errors.New("no algorithm meets the request")
	ErrGradient    = errors.New("gradient not available")
	ErrCapture     = errors.New("not possible during capture")
	ErrDevice      = errors.New("device unavailable or failed")
)

// An Error says which operator failed, on what, and which rule was broken.
// Operators panic with one, and [Device.Do] recovers it and returns it.
type Error struct {
	Op       string   // such as "MatMul"
	Operands []string // such as "float32[2 3]"
	Kind     error    // one of the Err values, or a context's error
	Err      error    // the cause
}

func (e *Error) Error() string {
	if len(e.Operands) == 0 {
		return fmt.Sprintf("tenon: %s: %v", e.Op, e.Err)
	}
	return fmt.Sprintf("tenon: %s(%s): %v", e.Op, strings.Join(e.Operands, ", "), e.Err)
}

// Unwrap returns the kind and the cause.
func (e *Error) Unwrap() []error { return []error{e.Kind, e.Err} }

// classify wraps an error from the layers below.
func classify(name string, err error) *Error {
	e := &Error{Op: name, Kind: ErrDevice, Err: err}
	var index *op.IndexError
	switch {
	case errors.As(err, &index):
		// A GPU reports it late, so the operator at hand may be another.
		e.Kind, e.Op = ErrIndex, "Gather"
		if index.Family == op.FamilyCrossEntropy {
			e.Op = "CrossEntropy"
		}
	case errors.Is(err, op.ErrOverflow):
		e.Kind = ErrOverflow
	case errors.Is(err, backend.ErrOutOfMemory):
		e.Kind = ErrOutOfMemory
	case errors.Is(err, tune.ErrNoPlan):
		e.Kind = ErrAlgorithm
	case errors.As(err, new(op.TypeError)):
		e.Kind = ErrType
	case errors.As(err, new(tune.InvalidError)):
		e.Kind = ErrArgument
	}
	return e
}

// fail ends the operator at hand.
func (s *Scope) fail(kind error, format string, args ...any) {
	s.raise(&Error{Op: s.run.opName, Kind: kind, Err: fmt.Errorf(format, args...)})
}

func (s *Scope) failCancelled() {
	s.raise(&Error{Op: s.run.opName, Kind: s.run.ctx.Err(), Err: context.Cause(s.run.ctx)})
}

// check ends the operator at hand if a layer below failed.
func (s *Scope) check(err error) {
	if err != nil {
		s.raise(classify(s.run.opName, err))
	}
}

func (s *Scope) raise(e *Error) {
	for _, t := range s.run.opOperands {
		if t != nil && e.Op == s.run.opName {
			e.Operands = append(e.Operands, t.String())
		}
	}
	panic(e)
}
