package tenon

import (
	"slices"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// Interleaved makes [Scope.Rotary] pair adjacent features, 2i and 2i+1, as GPT-J does.
func Interleaved() Option { return option{name: optInterleaved} }

// Rotary applies a rotary position embedding to x, [..., Width], of a float type. It turns
// pairs of features: (a, b) becomes (a·cos − b·sin, a·sin + b·cos). The result has x's shape.
//
// The tables cos and sin share a shape, [..., Pairs], with one value for each pair, and their
// other axes broadcast to x's. For x of [Batch, Heads, Tokens, Width] they are typically
// [Tokens, Width/2]; [Scope.Gather] picks their rows by position. They have x's type, or
// are [Float32] for a half type. All three get gradients.
//
// Feature i is paired with feature Pairs+i, as in Llama, unless the option [Interleaved] is
// given. Features from 2·Pairs on pass unchanged. A view whose features are adjacent, such
// as heads cut from a projection, is read in place.
func (s *Scope) Rotary(x, cos, sin *Tensor, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Rotary", x, cos, sin)
	interleaved := s.readOptions(options, optInterleaved).has(optInterleaved)
	s.sameType(cos, sin)
	s.validate(op.Rotary{Type: x.layout.Type, TableType: cos.layout.Type})
	if x.Rank() == 0 || cos.Rank() == 0 || !slices.Equal(cos.layout.Dims(), sin.layout.Dims()) || 2*cos.Dim(-1) > x.Dim(-1) {
		s.fail(ErrShape, "the input must be [..., Width], and both tables [..., Pairs], with one value for each of at most Width/2 pairs")
	}
	y := s.rotate(x, cos, sin, interleaved, false)
	if n := s.track(y, x, cos, sin); n != nil {
		toX, toTables, pairs := n.inputs[0].wanted(), n.inputs[1].wanted() || n.inputs[2].wanted(), cos.Dim(-1)
		x, cos, sin := n.saveIf(toTables, x), n.saveIf(toX, cos), n.saveIf(toX, sin)
		n.backward = func(s *Scope, dy *Tensor) {
			if toX {
				s.give(n.inputs[0], s.rotate(dy, cos, sin, interleaved, true))
			}
			for i, p := range rotaryTableGradients {
				if to := n.inputs[1+i]; to.wanted() {
					operands := slices.Concat(s.pairedFeatures(x, pairs, interleaved), s.pairedFeatures(dy, pairs, interleaved))
					s.give(to, s.elementwise(p, nil, x.layout.Type.Wide(), operands...))
				}
			}
		}
	}
	return s.end(m, y)
}

// rotaryTableGradients give those of cos and of sin, from a pair of features and the gradients of its results.
var rotaryTableGradients = [...]*expr.Program{
	expr.Compile(4, in0.Mul(in2).Add(in1.Mul(expr.Input(3)))),
	expr.Compile(4, in0.Mul(expr.Input(3)).Sub(in1.Mul(in2))),
}

// pairedFeatures returns views of the first and of the second feature of each pair.
func (s *Scope) pairedFeatures(x *Tensor, pairs int, interleaved bool) []*Tensor {
	last := x.Rank() - 1
	if interleaved && pairs > 0 {
		return []*Tensor{s.slice(x, last, 0, 2*pairs, 2), s.slice(x, last, 1, 2*pairs, 2)}
	}
	return []*Tensor{s.slice(x, last, 0, pairs, 1), s.slice(x, last, pairs, 2*pairs, 1)}
}

// rotate is Rotary without the tape. The result's axes lie in memory as x's do.
func (s *Scope) rotate(x, cos, sin *Tensor, interleaved, backwards bool) *Tensor {
	adjacent := func(t *Tensor) *Tensor {
		if t.Dim(-1) <= 1 || t.layout.Strides[t.Rank()-1] == 1 {
			return t
		}
		return s.copyOf(t, op.Dense(t.layout.Type, t.layout.Dims()...))
	}
	last, pairs := x.Rank()-1, cos.Dim(-1)
	x, cos, sin = adjacent(x), adjacent(cos), adjacent(sin)
	shape, l := append(x.Shape()[:last], pairs), x.layout.Packed(x.layout.Type)
	if l.Strides[last] != 1 {
		l = op.Dense(l.Type, l.Dims()...)
	}
	d := op.NewRotary(x.layout, s.broadcastTo(cos, shape), s.broadcastTo(sin, shape), l)
	if l.Len() == 0 || pairs == 0 {
		return s.copyOf(x, l)
	}
	y := s.empty(l)
	var a arguments
	a.set(op.RotaryX, x, false)
	a.set(op.RotaryCos, cos, false)
	a.set(op.RotarySin, sin, false)
	a.set(op.RotaryY, y, true)
	d.Interleaved, d.Inverse, d.Misaligned = interleaved, backwards, s.misaligned(&a)
	launch(s, &d, op.FamilyRotary, &a)
	return y
}
