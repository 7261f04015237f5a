package tenon

import (
	"context"
	"errors"
	"fmt"
	"path"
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
	ErrOverflow    = errors.New("overflow of float16 or of an int32 sum")
	ErrNaN         = errors.New("not a number") // only under [Policy.FindNaN]
	ErrMixed       = errors.New("tensor of another device or scope")
	ErrFreed       = errors.New("used after it was freed or closed")
	ErrBusy        = errors.New("tensor in use by another scope")
	ErrOutOfMemory = errors.New("out of memory")
	ErrAlgorithm   = errors.New("no algorithm meets the request")
	ErrGradient    = errors.New("gradient not available")
	ErrCapture     = errors.New("not possible during capture")
	ErrForeign     = errors.New("foreign work failed") // see [Scope.Fork]
	ErrDevice      = errors.New("device unavailable or failed")
)

// An Error says which operator failed, on what, and which rule was broken.
// Operators panic with one, and [Device.Do] recovers it and returns it.
type Error struct {
	Op       string   // such as "MatMul"
	Operands []string // such as "float32[2 3]"
	Kind     error    // one of the Err values, or a context's error
	Err      error    // the cause
	// File and Line say where the program called into tenon. Do fills them in. A GPU
	// reports a bad index late, so for that they may name a later call, or the Do itself.
	File string
	Line int
}

func (e *Error) Error() string {
	call := e.Op
	if len(e.Operands) > 0 {
		call += "(" + strings.Join(e.Operands, ", ") + ")"
	}
	text := fmt.Sprintf("tenon: %s: %v", call, e.Err)
	if place := fmt.Sprintf(" (at %s:%d)", path.Base(e.File), e.Line); e.File != "" && !strings.HasSuffix(text, place) {
		text += place
	}
	return text
}

// Unwrap returns the kind and the cause.
func (e *Error) Unwrap() []error { return []error{e.Kind, e.Err} }

// classify wraps an error from the layers below.
func classify(name string, err error) *Error {
	e := &Error{Op: name, Kind: ErrDevice, Err: err}
	var index *op.IndexError
	var foreign *backend.ForeignError
	switch {
	case errors.As(err, &foreign): // It is found at a join, so the operator at hand may be another.
		e.Kind, e.Op = ErrForeign, foreign.Name
	case errors.As(err, &index):
		// A GPU reports it late, so the operator at hand may be another.
		e.Kind, e.Op = ErrIndex, "Gather"
		switch index.Family {
		case op.FamilyCrossEntropy:
			e.Op = "CrossEntropy"
		case op.FamilyCachedAttention:
			e.Op = "CachedAttention"
		case op.FamilyMultinomial:
			e.Kind, e.Op = ErrArgument, "Multinomial"
		}
	case errors.Is(err, op.ErrSumOverflow):
		e.Kind, e.Op = ErrOverflow, "QuantizedConv2D"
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
	if found, ok := err.(*Error); ok && found.Kind == ErrNaN { //nolint:errorlint // A check returns it as it is.
		panic(found)
	} else if err != nil {
		s.raise(classify(s.run.opName, err))
	}
}

func (s *Scope) raise(e *Error) {
	if e.Op == s.run.opName {
		e.Operands = s.run.operandNames()
	}
	panic(e)
}

// operandNames spells the operands of the operator at hand.
func (r *run) operandNames() (names []string) {
	for _, t := range r.opOperands {
		if t != nil {
			names = append(names, t.String())
		}
	}
	return names
}
