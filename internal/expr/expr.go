// Package expr describes elementwise computations and derives their gradients.
//
// A program has no element type. Every value in it has one compute type that
// the caller picks (see op.Map); a comparison gives 1 or 0 in that type.
// [Program.Mixed] makes the float32 parts of a float64 program round as float32 does.
package expr

// An Expr is a node of an expression. Nodes are immutable and may be shared.
type Expr struct {
	op    Op
	args  []*Expr
	index int
	value float64
}

// Input is the element of the i-th input tensor.
func Input(i int) *Expr { return &Expr{op: OpInput, index: i} }

// Scalar is the i-th number passed at run time.
func Scalar(i int) *Expr { return &Expr{op: OpScalar, index: i} }

// Const is a number that is compiled in.
func Const(v float64) *Expr { return &Expr{op: OpConst, value: v} }

// Apply applies a primitive to as many arguments as its row asks for.
func Apply(op Op, args ...*Expr) *Expr {
	if len(args) != op.Row().Arity {
		panic("expr: wrong number of arguments for " + op.Row().Name)
	}
	return &Expr{op: op, args: args}
}

// Add is e + b.
func (e *Expr) Add(b *Expr) *Expr { return Apply(OpAdd, e, b) }

// Sub is e − b.
func (e *Expr) Sub(b *Expr) *Expr { return Apply(OpSub, e, b) }

// Mul is e · b.
func (e *Expr) Mul(b *Expr) *Expr { return Apply(OpMul, e, b) }

// Div is e / b.
func (e *Expr) Div(b *Expr) *Expr { return Apply(OpDiv, e, b) }

// Times is e · v.
func (e *Expr) Times(v float64) *Expr { return e.Mul(Const(v)) }

// Then applies a primitive of one argument to e.
func (e *Expr) Then(op Op) *Expr { return Apply(op, e) }

// Before undoes Then: it returns the argument if e applies op, and otherwise e.
func (e *Expr) Before(op Op) *Expr {
	if e.op == op {
		return e.args[0]
	}
	return e
}

// Select is a where cond is not 0, and b elsewhere.
func Select(cond, a, b *Expr) *Expr { return Apply(OpSelect, cond, a, b) }
