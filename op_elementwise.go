package tenon

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

var (
	in0, in1, in2 = expr.Input(0), expr.Input(1), expr.Input(2)

	copyProgram   = expr.Compile(1, in0)
	addProgram    = expr.Compile(2, in0.Add(in1))
	fillProgram   = expr.Compile(0, expr.Scalar(0))
	scaleProgram  = expr.Compile(1, in0.Mul(expr.Scalar(0)))
	shiftProgram  = expr.Compile(1, in0.Add(expr.Scalar(0)))
	gateProgram   = expr.Compile(1, in0.Then(expr.OpSiLU).Sub(expr.Scalar(0)))
	selectProgram = expr.Compile(3, expr.Select(in0, in1, in2))

	primitives = func() (programs [expr.OpCount]*expr.Program) {
		for o := range expr.OpCount {
			if arity := o.Row().Arity; arity > 0 {
				programs[o] = expr.Compile(arity, expr.Apply(o, []*expr.Expr{in0, in1, in2}[:arity]...))
			}
		}
		return programs
	}()
	activationPrograms = [...]*expr.Program{
		op.ReLU: op.ReLU.Program(), op.GELU: op.GELU.Program(), op.GELUTanh: op.GELUTanh.Program(), op.SiLU: op.SiLU.Program(),
	}
)

// Add returns a + b. Like all operators on two tensors, it broadcasts them.
func (s *Scope) Add(a, b *Tensor) *Tensor { return s.binary("Add", expr.OpAdd, a, b) }

// Sub returns a − b.
func (s *Scope) Sub(a, b *Tensor) *Tensor { return s.binary("Sub", expr.OpSub, a, b) }

// Mul returns a · b, element by element.
func (s *Scope) Mul(a, b *Tensor) *Tensor { return s.binary("Mul", expr.OpMul, a, b) }

// Div returns a / b, for float types.
func (s *Scope) Div(a, b *Tensor) *Tensor { return s.binary("Div", expr.OpDiv, a, b) }

// Maximum returns the larger of a and b, or NaN if either is.
func (s *Scope) Maximum(a, b *Tensor) *Tensor { return s.binary("Maximum", expr.OpMax, a, b) }

// Minimum returns the smaller of a and b, or NaN if either is.
func (s *Scope) Minimum(a, b *Tensor) *Tensor { return s.binary("Minimum", expr.OpMin, a, b) }

// Equal returns a == b, as [Bool].
func (s *Scope) Equal(a, b *Tensor) *Tensor { return s.compare("Equal", expr.OpEqual, a, b) }

// Less returns a < b, as [Bool].
func (s *Scope) Less(a, b *Tensor) *Tensor { return s.compare("Less", expr.OpLess, a, b) }

// LessEqual returns a ≤ b, as [Bool].
func (s *Scope) LessEqual(a, b *Tensor) *Tensor {
	return s.compare("LessEqual", expr.OpLessEqual, a, b)
}

// Neg returns −x.
func (s *Scope) Neg(x *Tensor) *Tensor { return s.unary("Neg", primitives[expr.OpNeg], x) }

// Abs returns |x|.
func (s *Scope) Abs(x *Tensor) *Tensor { return s.unary("Abs", primitives[expr.OpAbs], x) }

// Sqrt returns the square root of x.
func (s *Scope) Sqrt(x *Tensor) *Tensor { return s.unary("Sqrt", primitives[expr.OpSqrt], x) }

// Exp returns eˣ.
func (s *Scope) Exp(x *Tensor) *Tensor { return s.unary("Exp", primitives[expr.OpExp], x) }

// Log returns the natural logarithm of x.
func (s *Scope) Log(x *Tensor) *Tensor { return s.unary("Log", primitives[expr.OpLog], x) }

// Tanh returns the hyperbolic tangent of x.
func (s *Scope) Tanh(x *Tensor) *Tensor { return s.unary("Tanh", primitives[expr.OpTanh], x) }

// Erf returns the error function of x.
func (s *Scope) Erf(x *Tensor) *Tensor { return s.unary("Erf", primitives[expr.OpErf], x) }

// Sigmoid returns 1 / (1 + e⁻ˣ).
func (s *Scope) Sigmoid(x *Tensor) *Tensor { return s.unary("Sigmoid", primitives[expr.OpSigmoid], x) }

// ReLU returns max(x, 0). It hands NaN on, and its gradient at 0 is 0.
func (s *Scope) ReLU(x *Tensor) *Tensor { return s.unary("ReLU", activationPrograms[op.ReLU], x) }

// GELU returns x·Φ(x), in the exact form that uses erf.
func (s *Scope) GELU(x *Tensor) *Tensor { return s.unary("GELU", activationPrograms[op.GELU], x) }

// GELUTanh returns the tanh form of GELU, which is at most 4.7e-4 from the exact one.
func (s *Scope) GELUTanh(x *Tensor) *Tensor {
	return s.unary("GELUTanh", activationPrograms[op.GELUTanh], x)
}

// SiLU returns x·sigmoid(x).
func (s *Scope) SiLU(x *Tensor) *Tensor { return s.unary("SiLU", activationPrograms[op.SiLU], x) }

// Gate returns the range-shift gate x·sigmoid(x) − shift, in one pass. The
// shift is 0.5 unless the option [Shift] gives another.
func (s *Scope) Gate(x *Tensor, options ...Option) *Tensor {
	defer s.takeTurn().end()
	s.begin("Gate", x)
	return s.elementwise(gateProgram, []float64{s.readOptions(options, optShift).shift}, x.layout.Type, x)
}

// Scale returns x · factor. For an integer type, the factor must be whole.
func (s *Scope) Scale(x *Tensor, factor float64) *Tensor {
	return s.withScalar("Scale", scaleProgram, x, factor)
}

// AddScalar returns x + v. For an integer type, v must be whole.
func (s *Scope) AddScalar(x *Tensor, v float64) *Tensor {
	return s.withScalar("AddScalar", shiftProgram, x, v)
}

// Where returns a where cond, a [Bool] tensor, holds, and b elsewhere.
func (s *Scope) Where(cond, a, b *Tensor) *Tensor {
	defer s.takeTurn().end()
	s.begin("Where", cond, a, b)
	if cond.layout.Type != op.Bool {
		s.fail(ErrType, "the condition must be bool, not %v", cond.layout.Type)
	}
	s.sameType(a, b)
	return s.elementwise(selectProgram, nil, a.layout.Type, cond, a, b)
}

// Cast returns a copy of x in the type t. Floats round to nearest. To an
// integer type they round towards zero, NaN gives 0, and what does not fit wraps.
func (s *Scope) Cast(x *Tensor, t DType) *Tensor {
	defer s.takeTurn().end()
	s.begin("Cast", x)
	y := s.elementwise(copyProgram, nil, s.elementType(t), x)
	if n := s.historyOf(y); n != nil {
		n.narrowsParameter = x.param != nil && x.layout.Type == op.Float32 && y.layout.Type.IsHalf()
	}
	return y
}

// Full returns a tensor with every element v. With no shape, it is a scalar.
func (s *Scope) Full(t DType, v float64, shape ...int) *Tensor {
	defer s.takeTurn().end()
	s.begin("Full")
	l := s.dense(s.elementType(t), shape)
	s.needHeld(l.Type, v)
	return s.full(l, v)
}

// Zeros returns a tensor of zeros. With no shape, it is a scalar.
func (s *Scope) Zeros(t DType, shape ...int) *Tensor {
	defer s.takeTurn().end()
	s.begin("Zeros")
	return s.full(s.dense(s.elementType(t), shape), 0)
}

// Copy writes src, broadcast and cast as needed, into dst. Use it to set
// parameters and kept state.
//
// It has no derivative. If src depends on a parameter, [Scope.Backward] fails when it
// reaches dst; copy Detach(src) to store a constant. A parameter counts as one anyway,
// and so does a kept dst once Backward has passed through src, or the Do has ended.
func (s *Scope) Copy(dst, src *Tensor) {
	defer s.takeTurn().end()
	s.begin("Copy", dst, src)
	s.needOffTape(dst)
	from := s.broadcastTo(src, dst.layout.Dims())
	if dst.mem == src.mem && dst.offset == src.offset && from.SamePlaces(&dst.layout) {
		return
	}
	s.checkDestination(dst, src)
	s.willOverwrite(dst)
	s.copyInto(dst, src)
}

func (s *Scope) unary(name string, p *expr.Program, x *Tensor) *Tensor {
	defer s.takeTurn().end()
	s.begin(name, x)
	s.needNumber(x)
	return s.elementwise(p, nil, x.layout.Type, x)
}

func (s *Scope) withScalar(name string, p *expr.Program, x *Tensor, v float64) *Tensor {
	defer s.takeTurn().end()
	s.begin(name, x)
	s.needNumber(x)
	if !x.layout.Type.IsFloat() {
		s.needHeld(op.Int64, v)
	}
	return s.elementwise(p, []float64{v}, x.layout.Type, x)
}

func (s *Scope) binary(name string, o expr.Op, a, b *Tensor) *Tensor {
	defer s.takeTurn().end()
	s.begin(name, a, b)
	s.sameType(a, b)
	if o == expr.OpSub {
		s.needNumber(a)
	}
	return s.elementwise(primitives[o], nil, a.layout.Type, a, b)
}

func (s *Scope) compare(name string, o expr.Op, a, b *Tensor) *Tensor {
	defer s.takeTurn().end()
	s.begin(name, a, b)
	s.sameType(a, b)
	return s.elementwise(primitives[o], nil, op.Bool, a, b)
}

func (s *Scope) needNumber(x *Tensor) {
	if x.layout.Type == op.Bool {
		s.fail(ErrType, "the type must be a number, not bool; use Cast")
	}
}

// needHeld fails if t is an integer type that cannot hold v exactly.
func (s *Scope) needHeld(t op.DType, v float64) {
	if t.IsFloat() {
		return
	}
	low, high := 0.0, math.Ldexp(1, 8*t.Size())
	if t == op.Bool {
		high = 2
	} else if slices.Contains([]op.DType{op.Int8, op.Int16, op.Int32, op.Int64}, t) {
		low, high = -high/2, high/2
	}
	if v != math.Trunc(v) || v < low || v >= high {
		s.fail(ErrArgument, "%v cannot hold the number %v", t, v)
	}
}
