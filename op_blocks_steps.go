package tenon

import (
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// blockLinearInSteps runs the norm, the product and each step of the epilogue apart, in float32, so that each
// can go on the tape. It leaves the destination to its caller. The second result is what Save asks for.
func (s *Scope) blockLinearInSteps(d op.BlockProduct, x *Tensor, w *BlockMatrix, o *settings, e epilogue, tracked bool) (y, saved *Tensor) {
	as := func(t op.DType, x *Tensor) *Tensor {
		if x.layout.Type == t {
			return x
		}
		return s.elementwise(copyProgram, nil, t, x)
	}
	gradientType := d.AType
	if d.CType != d.AType {
		gradientType = op.Float32
	}
	if o.inputNorm != nil {
		x = s.normalize(true, as(op.Float32, x), as(op.Float32, o.inputNorm), nil, o.inputEpsilon)
	}
	y = s.blockSums(op.BlockProduct{M: d.M, W: d.W, AType: x.layout.Type, CType: op.Float32, Rounded: d.Rounded}, x, w, o.algorithm, gradientType)
	if d.Gated {
		last, n := y.Rank()-1, d.N()
		return s.elementwise(expr.Compile(2, o.activation.Apply(in0).Mul(in1)), nil, d.CType, s.slice(y, last, 0, n, 1), s.slice(y, last, n, 2*n, 1)), nil
	}
	if o.alpha != 1 {
		y = s.elementwise(scaleProgram, []float64{o.alpha}, op.Float32, y)
	}
	for _, term := range [...]*Tensor{o.bias, o.residual} {
		if term != nil {
			y = s.elementwise(addProgram, nil, op.Float32, y, term)
		}
	}
	switch {
	case o.has(optSave | optDerivative):
		return s.activateWithAux(as(d.CType, y), o, tracked)
	case o.activation != op.Identity:
		return s.elementwise(o.activation.Program(), nil, d.CType, y), nil
	case e.Expression != nil:
		y = s.applyEpilogue(e, y)
	}
	return as(d.CType, y), nil
}

// activateWithAux applies Save or Derivative to y. Only the float product's kernels know the layout of ReLU's mask,
// so y goes through them as the residual of a product that has no terms.
func (s *Scope) activateWithAux(y *Tensor, o *settings, tracked bool) (result, saved *Tensor) {
	t, shape := y.layout.Type, y.Shape()
	rest := *o
	rest.alpha, rest.bias, rest.residual, rest.algorithm = 1, nil, y, ""
	p, v := s.newProduct(s.empty(op.Dense(t, append(y.Shape()[:y.Rank()-1], 0)...)), s.empty(op.Dense(t, 0, y.Dim(-1))), &rest)
	full := s.productLayout(&p, &rest)
	s.addEpilogue(&p, &rest, &full, v, tracked)
	p.c = s.empty(full)
	s.runProduct(&p)
	if s.trackProduct(&p); o.save != nil {
		saved = p.aux
	}
	return s.reshape(p.c, shape...), saved
}

// widenedBytes bounds the weights that a gradient widens at a time.
const widenedBytes = 32 << 20

// blockSums runs a product with no epilogue, and puts it on the tape. The backward products' operands have the type t.
func (s *Scope) blockSums(d op.BlockProduct, x *Tensor, w *BlockMatrix, algorithm string, t op.DType) *Tensor {
	y := s.empty(s.dense(d.CType, append(x.Shape()[:x.Rank()-1], d.N())))
	s.runBlockProduct(&d, &arguments{algorithm: algorithm}, x, w, y, 1)
	n := s.track(y, x)
	if n == nil {
		return y
	}
	saved, shape := &BlockMatrix{w.shape, n.save(w.packed)}, x.Shape()
	n.backward = func(s *Scope, dy *Tensor) {
		dy = s.reshape(s.plain(dy, t, dy.layout.Dims()...), d.M, d.N())
		step := min(op.CeilDiv(widenedBytes, d.W.Columns*t.Size()), d.N())
		dx, widened := s.empty(op.Dense(op.Float32, d.M, d.W.Columns)), s.empty(op.Dense(t, step, d.W.Columns))
		for first := 0; first < d.N(); first += step {
			end := min(first+step, d.N())
			p := product{a: s.slice(dy, 1, first, end, 1), b: s.slice(widened, 0, 0, end-first, 1), c: dx, alpha: 1}
			s.widenRows(p.b, saved, first)
			p.Accumulate = first > 0
			s.runProduct(&p)
		}
		s.give(n.inputs[0], s.reshape(dx, shape...))
	}
	return y
}
