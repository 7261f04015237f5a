package expr

import (
	"math"

	"github.com/tenon/tenon/internal/vector"
)

// An Op is a leaf or a primitive.
type Op uint8

// The leaves, then the primitives.
const (
	OpInput Op = iota
	OpScalar
	OpConst

	OpAdd
	OpSub
	OpMul
	OpDiv
	OpNeg
	OpAbs
	OpMax
	OpMin
	OpLess
	OpLessEqual
	OpEqual
	OpSelect
	OpSqrt
	OpExp
	OpLog
	OpTanh
	OpErf
	OpSigmoid
	OpSiLU
	OpGELU
	OpGELUTanh
	OpReLU

	// OpCount is one past the primitives that the built-in operators are made of.
	// The rest are in table_fuse.go.
	OpCount
)

// A Row is all that the project knows about one primitive.
type Row struct {
	Name  string
	Arity int
	// Float defines the primitive, NaN and infinities included.
	Float func(a, b, c float64) float64
	// Int and Uint are nil where the primitive has no meaning for integers.
	Int  func(a, b, c int64) int64
	Uint func(a, b, c uint64) uint64
	// CUDA is an expression in the variables a, b and c of the compute type T.
	CUDA string
	// FastCUDA, if there is one, replaces it in float32 where fast math is allowed.
	FastCUDA string
	// CPU adds the primitive's vector instructions, in the builder's lane type.
	CPU cpuCode
	// Grad gives the gradient of each argument in x from the result y and its
	// gradient dy. A nil Grad, or a nil entry, stands for zero.
	Grad func(x []*Expr, y, dy *Expr) []*Expr
}

// Row returns the table's row for op.
func (op Op) Row() *Row { return &table[op] }

type number interface{ float64 | int64 | uint64 }

func add[T number](a, b, _ T) T       { return a + b }
func sub[T number](a, b, _ T) T       { return a - b }
func mul[T number](a, b, _ T) T       { return a * b }
func neg[T number](a, _, _ T) T       { return -a }
func abs[T number](a, _, _ T) T       { return choose(a < 0, -a, a) }
func larger[T number](a, b, _ T) T    { return max(a, b) }
func smaller[T number](a, b, _ T) T   { return min(a, b) }
func less[T number](a, b, _ T) T      { return choose[T](a < b, 1, 0) }
func lessEqual[T number](a, b, _ T) T { return choose[T](a <= b, 1, 0) }
func equal[T number](a, b, _ T) T     { return choose[T](a == b, 1, 0) }
func pick[T number](a, b, c T) T      { return choose(a != 0, b, c) }
func relu[T number](a, _, _ T) T      { return choose(a <= 0, 0, a) }

func choose[T number](cond bool, a, b T) T {
	if cond {
		return a
	}
	return b
}

func unary(f func(float64) float64) func(a, _, _ float64) float64 {
	return func(a, _, _ float64) float64 { return f(a) }
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

var zero, one = Const(0), Const(1)

func grads(g ...*Expr) []*Expr { return g }

// toWinner sends dy to a unless it lost, and splits it at a tie, as PyTorch does.
func toWinner(a, b, lost, dy *Expr) *Expr {
	return Select(lost, zero, Select(Apply(OpEqual, a, b), dy.Times(0.5), dy))
}

var table [opEnd]Row

// The rows build expressions, which look at the table, so it is filled here.
func init() {
	table = fuseRows()
	copy(table[:], basicRows())
}

func basicRows() []Row {
	return []Row{
		OpInput:  {Name: "input"},
		OpScalar: {Name: "scalar"},
		OpConst:  {Name: "const"},
		OpAdd: {
			Name: "add", Arity: 2, Float: add[float64], Int: add[int64], Uint: add[uint64], CUDA: "a + b",
			CPU:  instruction(vector.Add),
			Grad: func(_ []*Expr, _, dy *Expr) []*Expr { return grads(dy, dy) },
		},
		OpSub: {
			Name: "sub", Arity: 2, Float: sub[float64], Int: sub[int64], Uint: sub[uint64], CUDA: "a - b",
			CPU:  instruction(vector.Sub),
			Grad: func(_ []*Expr, _, dy *Expr) []*Expr { return grads(dy, dy.Then(OpNeg)) },
		},
		OpMul: {
			Name: "mul", Arity: 2, Float: mul[float64], Int: mul[int64], Uint: mul[uint64], CUDA: "a * b",
			CPU:  instruction(vector.Mul),
			Grad: func(x []*Expr, _, dy *Expr) []*Expr { return grads(dy.Mul(x[1]), dy.Mul(x[0])) },
		},
		OpDiv: {
			Name: "div", Arity: 2, Float: func(a, b, _ float64) float64 { return a / b }, CUDA: "a / b", FastCUDA: "__fdividef(a, b)",
			CPU: instruction(vector.Div),
			Grad: func(x []*Expr, y, dy *Expr) []*Expr {
				return grads(dy.Div(x[1]), dy.Div(x[1]).Mul(y).Then(OpNeg))
			},
		},
		OpNeg: {
			Name: "neg", Arity: 1, Float: neg[float64], Int: neg[int64], Uint: neg[uint64], CUDA: "-a",
			CPU:  function((*vector.Builder).Neg),
			Grad: func(_ []*Expr, _, dy *Expr) []*Expr { return grads(dy.Then(OpNeg)) },
		},
		OpAbs: {
			Name: "abs", Arity: 1, Float: unary(math.Abs), Int: abs[int64], Uint: abs[uint64], CUDA: "a <= T(0) ? T(0) - a : a",
			CPU: function((*vector.Builder).Abs),
			Grad: func(x []*Expr, _, dy *Expr) []*Expr {
				return grads(dy.Mul(Apply(OpLess, zero, x[0]).Sub(Apply(OpLess, x[0], zero))))
			},
		},
		OpMax: {
			Name: "max", Arity: 2, Float: larger[float64], Int: larger[int64], Uint: larger[uint64], CUDA: "a > b || a != a ? a : b",
			CPU: extreme(vector.Max),
			Grad: func(x []*Expr, _, dy *Expr) []*Expr {
				a, b := x[0], x[1]
				return grads(toWinner(a, b, Apply(OpLess, a, b), dy), toWinner(a, b, Apply(OpLess, b, a), dy))
			},
		},
		OpMin: {
			Name: "min", Arity: 2, Float: smaller[float64], Int: smaller[int64], Uint: smaller[uint64], CUDA: "a < b || a != a ? a : b",
			CPU: extreme(vector.Min),
			Grad: func(x []*Expr, _, dy *Expr) []*Expr {
				a, b := x[0], x[1]
				return grads(toWinner(a, b, Apply(OpLess, b, a), dy), toWinner(a, b, Apply(OpLess, a, b), dy))
			},
		},
		OpLess: {
			Name: "lt", Arity: 2, Float: less[float64], Int: less[int64], Uint: less[uint64], CUDA: "T(a < b)",
			CPU: comparison(vector.Less),
		},
		OpLessEqual: {
			Name: "le", Arity: 2, Float: lessEqual[float64], Int: lessEqual[int64], Uint: lessEqual[uint64], CUDA: "T(a <= b)",
			CPU: comparison(vector.LessEqual),
		},
		OpEqual: {
			Name: "eq", Arity: 2, Float: equal[float64], Int: equal[int64], Uint: equal[uint64], CUDA: "T(a == b)",
			CPU: comparison(vector.Equal),
		},
		OpSelect: {
			Name: "select", Arity: 3, Float: pick[float64], Int: pick[int64], Uint: pick[uint64], CUDA: "a != T(0) ? b : c",
			CPU: func(v *vector.Builder, a, b, c vector.Value) vector.Value {
				return v.If(a, vector.NotEqual, v.Const(0), b, c)
			},
			Grad: func(x []*Expr, _, dy *Expr) []*Expr {
				return grads(nil, Select(x[0], dy, zero), Select(x[0], zero, dy))
			},
		},
		OpSqrt: {
			Name: "sqrt", Arity: 1, Float: unary(math.Sqrt), CUDA: "sqrt(a)", FastCUDA: "quick_sqrt(a)",
			CPU:  instruction(vector.Sqrt),
			Grad: func(_ []*Expr, y, dy *Expr) []*Expr { return grads(dy.Div(y.Times(2))) },
		},
		OpExp: {
			Name: "exp", Arity: 1, Float: unary(math.Exp), CUDA: "exp(a)", FastCUDA: "__expf(a)",
			CPU:  function((*vector.Builder).Exp),
			Grad: func(_ []*Expr, y, dy *Expr) []*Expr { return grads(dy.Mul(y)) },
		},
		OpLog: {
			Name: "log", Arity: 1, Float: unary(logarithm), CUDA: "log(a)", FastCUDA: "__logf(a)",
			CPU:  function((*vector.Builder).Log),
			Grad: func(x []*Expr, _, dy *Expr) []*Expr { return grads(dy.Div(x[0])) },
		},
		OpTanh: {
			Name: "tanh", Arity: 1, Float: unary(math.Tanh), CUDA: "tanh(a)", FastCUDA: "quick_tanh(a)",
			CPU:  function((*vector.Builder).Tanh),
			Grad: func(_ []*Expr, y, dy *Expr) []*Expr { return grads(dy.Mul(one.Sub(y.Mul(y)))) },
		},
		OpErf: {
			Name: "erf", Arity: 1, Float: unary(math.Erf), CUDA: "erf(a)",
			CPU: function((*vector.Builder).Erf),
			Grad: func(x []*Expr, _, dy *Expr) []*Expr {
				return grads(dy.Mul(x[0].Mul(x[0]).Then(OpNeg).Then(OpExp).Times(2 / math.SqrtPi)))
			},
		},
		OpSigmoid: {
			Name: "sigmoid", Arity: 1, Float: unary(sigmoid), CUDA: "T(1) / (T(1) + exp(-a))", FastCUDA: "quick_sigmoid(a)",
			CPU:  function((*vector.Builder).Sigmoid),
			Grad: func(_ []*Expr, y, dy *Expr) []*Expr { return grads(dy.Mul(y.Mul(one.Sub(y)))) },
		},
		OpSiLU: {
			Name: "silu", Arity: 1, Float: unary(func(x float64) float64 { return max(x, -saturated) * sigmoid(x) }),
			CUDA: "(a < T(-1e4) ? T(-1e4) : a) / (T(1) + exp(-a))", FastCUDA: "(a < -1e4f ? -1e4f : a) * quick_sigmoid(a)",
			CPU: function((*vector.Builder).SiLU),
			Grad: func(x []*Expr, _, dy *Expr) []*Expr {
				c := clampToSaturated(x[0])
				s := c.Then(OpSigmoid)
				return grads(dy.Mul(s.Mul(c.Mul(one.Sub(s)).Add(one))))
			},
		},
		OpGELU:     geluRow(),
		OpGELUTanh: geluTanhRow(),
		OpReLU: {
			Name: "relu", Arity: 1, Float: relu[float64], Int: relu[int64], Uint: relu[uint64], CUDA: "a <= T(0) ? T(0) : a",
			CPU: func(v *vector.Builder, a, _, _ vector.Value) vector.Value {
				return v.If(a, vector.LessEqual, v.Const(0), v.Const(0), a)
			},
			Grad: func(x []*Expr, _, dy *Expr) []*Expr {
				return grads(Select(Apply(OpLessEqual, x[0], zero), zero, dy))
			},
		},
	}
}
