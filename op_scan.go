package tenon

import (
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// Exclusive leaves each element out of its own running sum or product, which therefore starts at 0 or 1.
func Exclusive() Option { return option{name: optExclusive} }

// Reverse makes a running sum or product start at the end of its axis.
func Reverse() Option { return option{name: optReverse} }

// CumSum returns the running sums of x along an axis, in x's shape. Floats keep their type,
// and are added in float64. Integers and bools give [Int64], but [Uint64] stays, and they
// wrap on overflow. It takes [Exclusive] and [Reverse].
func (s *Scope) CumSum(x *Tensor, axis int, options ...Option) *Tensor {
	return s.cumulative("CumSum", false, x, axis, options)
}

// CumProd is [Scope.CumSum] for running products. Its gradient is also right where x has zeros.
func (s *Scope) CumProd(x *Tensor, axis int, options ...Option) *Tensor {
	return s.cumulative("CumProd", true, x, axis, options)
}

func (s *Scope) cumulative(name string, product bool, x *Tensor, axis int, options []Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin(name, x)
	o := s.readOptions(options, optExclusive|optReverse)
	axis = s.axis(axis, x.Rank())
	d := op.Scan{Product: product, Exclusive: o.has(optExclusive), Reverse: o.has(optReverse)}
	y := s.scan(d, x, axis)
	if n := s.track(y, x); n != nil {
		x, back := n.saveIf(product, x), op.Scan{Exclusive: d.Exclusive, Reverse: !d.Reverse}
		n.backward = func(s *Scope, dy *Tensor) {
			if product {
				s.give(n.inputs[0], s.cumProdGradient(d, back, x, dy, axis))
			} else {
				s.give(n.inputs[0], s.scan(back, dy, axis))
			}
		}
	}
	return s.end(m, y)
}

// scan runs the kind of scan that d's flags describe, without the tape. The result's axes lie in memory as x's do.
func (s *Scope) scan(d op.Scan, x *Tensor, axis int) *Tensor {
	if d.Type = x.layout.Type; !d.Type.IsFloat() {
		d.Type = d.Type.Wide()
	}
	l := x.layout.Packed(d.Type)
	y := s.empty(l)
	if y.Len() == 0 {
		return y
	}
	if x.layout.Type != d.Type || !x.layout.SamePlaces(&l) {
		x = s.copyOf(x, l)
	}
	d.Length, d.Inner = l.Shape[axis], l.Strides[axis]
	d.Outer = l.Len() / (d.Length * d.Inner)
	var a arguments
	a.set(op.ScanX, x, false)
	a.set(op.ScanY, y, true)
	launch(s, &d, op.FamilyScan, &a)
	return y
}

var (
	// These two take x and the number of zeros up to and including each element.
	liftFirstZeroProgram = expr.Compile(2, expr.Select(isFirstZero, expr.Const(1), in0))
	cumProdGradProgram   = expr.Compile(4, expr.Select(equalsZero(in1), in2.Div(in0), expr.Select(isFirstZero, expr.Input(3), expr.Const(0))))

	isFirstZero = equalsZero(in0).Mul(expr.Apply(expr.OpEqual, in1, expr.Const(1)))
)

func equalsZero(e *expr.Expr) *expr.Expr { return expr.Apply(expr.OpEqual, e, expr.Const(0)) }

// cumProdGradient sums dy·y over the results that hold an element, and divides by that element. For
// the first zero of a line it uses the products with 1 in its place. Later elements have no effect.
func (s *Scope) cumProdGradient(forward, back op.Scan, x, dy *Tensor, axis int) *Tensor {
	wide := x.layout.Type.Wide()
	x = s.copyOf(x, x.layout.Packed(wide))
	zeros := s.scan(op.Scan{Reverse: forward.Reverse}, s.elementwise(isZeroProgram, nil, wide, x), axis)
	sums := func(factors *Tensor) *Tensor {
		return s.scan(back, s.elementwise(primitives[expr.OpMul], nil, wide, s.scan(forward, factors, axis), dy), axis)
	}
	return s.elementwise(cumProdGradProgram, nil, wide, x, zeros, sums(x), sums(s.elementwise(liftFirstZeroProgram, nil, wide, x, zeros)))
}
