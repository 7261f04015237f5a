package tenon

import (
	"math"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// RandomState returns the state of a random generator: two [Uint64] values, the
// seed and a counter that each draw moves on. It is an ordinary tensor, so it
// can be kept, saved in a checkpoint, and used in a [Graph]. A seed gives the
// same numbers on every device.
func (s *Scope) RandomState(seed uint64) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("RandomState")
	s.notWhileCapturing("a state made during capture would give each replay the same numbers; make it before")
	return s.end(m, s.upload(op.Dense(op.Uint64, 2), backend.Bytes([]uint64{seed, 0})))
}

// Uniform returns [Float32] values drawn evenly from [0, 1).
func (s *Scope) Uniform(state *Tensor, shape ...int) *Tensor {
	defer s.takeTurn().end()
	s.begin("Uniform", state)
	return s.uniform(state, s.dense(op.Float32, shape))
}

// normalProgram is the Box–Muller transform of two uniform numbers.
var normalProgram = expr.Compile(2, expr.Const(1).Sub(in0).Then(expr.OpLog).Times(-2).Then(expr.OpSqrt).Mul(in1.Times(2*math.Pi).Then(expr.OpCos)))

// Normal returns [Float32] values with a mean of 0 and a standard deviation of 1, and moves
// on the state, which comes from [Scope.RandomState]. Devices differ only by rounding.
func (s *Scope) Normal(state *Tensor, shape ...int) *Tensor {
	defer s.takeTurn().end()
	m, l := s.begin("Normal", state), s.dense(op.Float32, shape)
	return s.end(m, s.elementwise(normalProgram, nil, op.Float32, s.uniform(state, l), s.uniform(state, l)))
}

var dropoutProgram = expr.Compile(2, expr.Select(in1, in0.Mul(expr.Scalar(0)), expr.Const(0)))

var keepProgram = expr.Compile(1, expr.Apply(expr.OpLessEqual, expr.Scalar(0), in0))

// Dropout zeroes each element of x with probability p, and divides the rest by 1 − p.
func (s *Scope) Dropout(x *Tensor, p float64, state *Tensor) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Dropout", x, state)
	s.needFloat(x)
	if !(p >= 0 && p <= 1) {
		s.fail(ErrArgument, "the probability must be from 0 to 1, not %v", p)
	}
	scale := 0.0
	if p < 1 {
		scale = 1 / (1 - p)
	}
	kept := s.elementwise(keepProgram, []float64{p}, op.Bool, s.uniform(state, op.Dense(op.Float32, x.layout.Dims()...)))
	return s.end(m, s.elementwise(dropoutProgram, []float64{scale}, x.layout.Type, x, kept))
}

func (s *Scope) needRandomState(state *Tensor) {
	if want := op.Dense(op.Uint64, 2); state.layout.Type != want.Type || !state.layout.SamePlaces(&want) || state.offset%op.VectorBytes != 0 {
		s.fail(ErrArgument, "the state must come from RandomState, not be %v", state)
	}
}

func (s *Scope) uniform(state *Tensor, l op.Layout) *Tensor {
	s.needRandomState(state)
	y := s.empty(l)
	if d := (op.Random{Len: y.Len()}); d.Len > 0 {
		var a arguments
		a.set(op.RandomState, state, true)
		a.set(op.RandomOut, y, true)
		launch(s, &d, op.FamilyRandom, &a)
	}
	return y
}
