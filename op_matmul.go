package tenon

import (
	"slices"

	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/tune"
)

const productOptions = optActivation | optResidual | optAlpha | optOutputType | optInto | optSave | optDerivative | optSum | optAlgorithm | optExpression

// MatMul returns the matrix product of a, [..., M, K], and b, [..., K, N], as [..., M, N].
// The leading axes broadcast. A vector counts as one row on the left, or one column on the
// right, and the result lacks that axis. Transposed and strided views need no copy.
//
// The operands' types decide the result's:
//
//   - Operands of one float type give that type. Half types are summed in float32.
//   - [Float32] with [Float16] or [BFloat16], in either order, gives Float32, as if the half operand
//     had been cast first. No such copy is made, and the other operand is not rounded.
//   - [Int8] or [Uint8] times Int8 gives an exact [Int32].
//
// These options apply to each sum before it is rounded, in this order: [Alpha]; [Bias]; [Residual];
// an [Activation] (with [Save]), a [Derivative] or an expression of package fuse; and [Into] or
// [AddTo]. The bias has the type of an operand or of the result, and the residual that of a or of
// the result. It also takes [SumA], [SumB], [OutputType], [Algorithm], [RMSNormed] and [Gated].
//
// The operands, the bias and the residual get gradients, each in its own type.
func (s *Scope) MatMul(a, b *Tensor, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("MatMul", a, b)
	return s.endProduct(m, a, b, s.readOptions(options, productOptions|layerOptions|optBias))
}

// Linear returns x·wᵀ + bias, as [..., Out], for x of [..., In], w of [Out, In], and a bias of
// [Out] or nil. The types and the other options are those of [Scope.MatMul], so a [Float32] x
// may meet half-precision weights. In a stack of such layers, the backward pass computes the
// gradients of the activations and the biases inside its products.
func (s *Scope) Linear(x, w, bias *Tensor, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Linear", x, w)
	s.optional(bias)
	o := s.readOptions(options, productOptions|layerOptions)
	o.bias = bias
	s.needRank(w, "the weight", "[Out, In]", 2)
	if x.Rank() == 0 || x.Dim(-1) != w.Dim(1) {
		s.fail(ErrShape, "the input's last axis must have the length of the weight's, %d", w.Dim(1))
	}
	return s.endProduct(m, x, s.transpose(w, 0, 1), o)
}

// A product is a checked matrix product, whose a, b and c are at least matrices.
type product struct {
	a, b, c        *Tensor
	bias, residual *Tensor
	aux, sum       *Tensor
	op.Epilogue
	alpha         float64
	scalars       []float64 // of an expression
	sumOf         op.SumOf
	sumAccumulate bool
	constB        bool
	normed, gated bool
	epsilon       float64 // of the norm
	algorithm     string
}

// newProduct starts a product, in which a vector operand becomes a matrix.
func (s *Scope) newProduct(a, b *Tensor, o *settings) (product, vectorAxes) {
	if a.Rank() == 0 || b.Rank() == 0 {
		s.fail(ErrShape, "the operands must be at least vectors; use Mul for a scalar")
	}
	v := vectorAxes{row: a.Rank() == 1, col: b.Rank() == 1}
	p := product{a: a, b: b, alpha: o.alpha, algorithm: o.algorithm}
	if v.row {
		p.a = s.unsqueeze(a, 0)
	}
	if v.col {
		p.b = s.unsqueeze(b, 1)
	}
	return p, v
}

// endProduct runs a product with its options, and ends the operator that began at m.
func (s *Scope) endProduct(m mark, a, b *Tensor, o *settings) *Tensor {
	if o.has(layerOptions) {
		return s.endLayer(m, a, b, o)
	}
	tracked := s.tracks(a, b, o.bias, o.residual) || o.into != nil && s.tracks(o.into)
	p, v := s.newProduct(a, b, o)
	full := s.productLayout(&p, o)
	shape := v.without(full.Dims())
	e := s.admitEpilogue(o, full.Type, shape)
	tracked = tracked || s.tracks(e.operands...)
	separate := e.Expression != nil && (tracked || !e.fuses(o, full.Type))
	if e.Expression != nil && !separate {
		p.Custom, p.scalars = e.fuse(o)
	}
	s.addEpilogue(&p, o, &full, v, tracked)
	if o.into != nil {
		s.checkInto(o, shape, tracked, a, b)
		s.checkDestination(o.into, e.operands...)
	}
	direct := o.into != nil && !tracked && !separate
	if direct {
		p.c, p.Accumulate = v.restore(s, o.into), o.accumulate
	} else {
		p.c = s.empty(full)
	}
	p.constB = p.b.Rank() == 2 && s.isConstant(p.b, s.tracks(p.b))
	s.runProductWithSum(&p)

	y := o.into
	if !direct {
		s.trackProduct(&p)
		if y = p.c; v.row || v.col {
			y = s.reshape(y, shape...)
		}
	}
	if separate {
		y = s.applyEpilogue(e, y)
	}
	if o.into != nil && !direct {
		y = s.storeTracked(o.into, y, o.accumulate)
	}
	if o.save == nil {
		return s.end(m, y)
	}
	*o.save = p.aux
	return s.end(m, y, p.aux)
}

// vectorAxes says which axes of a product stand in for vector operands.
type vectorAxes struct{ row, col bool }

// without returns the shape that the caller sees.
func (v vectorAxes) without(full []int) []int {
	if !v.row && !v.col {
		return full
	}
	shape := slices.Clone(full)
	if v.row {
		shape = slices.Delete(shape, len(shape)-2, len(shape)-1)
	}
	if v.col {
		shape = shape[:len(shape)-1]
	}
	return shape
}

// restore gives a tensor of the shape that the caller sees its missing axes.
func (v vectorAxes) restore(s *Scope, t *Tensor) *Tensor {
	if v.col {
		t = s.unsqueeze(t, t.Rank())
	}
	if v.row && t.Rank() > 0 {
		t = s.unsqueeze(t, t.Rank()-1)
	}
	return t
}

// productLayout checks the operands' shapes, and returns the result's row-major layout.
func (s *Scope) productLayout(p *product, o *settings) op.Layout {
	a, b := p.a.layout.Dims(), p.b.layout.Dims()
	if ka, kb := a[len(a)-1], b[len(b)-2]; ka != kb {
		s.fail(ErrShape, "the inner sizes K must agree, but are %d and %d", ka, kb)
	}
	var room op.Dims
	shape := s.broadcastShapes(append(room[:0], a[:len(a)-2]...), b[:len(b)-2])
	t := p.a.layout.Type
	switch {
	case o.has(optOutputType):
		t = s.elementType(o.outputType)
	case o.into != nil:
		t = o.into.layout.Type
	case !t.IsFloat():
		t = op.Int32
	case p.b.layout.Type == op.Float32:
		t = op.Float32
	}
	if o.into != nil && o.into.layout.Type != t {
		s.fail(ErrType, "the destination is %v, but OutputType is %v", o.into.layout.Type, t)
	}
	return s.dense(t, append(shape, a[len(a)-2], b[len(b)-1]))
}

func (s *Scope) addEpilogue(p *product, o *settings, full *op.Layout, v vectorAxes, tracked bool) {
	rows, cols := full.Shape[full.Rank-2], full.Shape[full.Rank-1]
	p.Scaled, p.Activation = o.alpha != 1, o.activation
	if o.bias != nil {
		s.needVector(o.bias, "the bias", cols)
		p.bias, p.HasBias = s.contiguous(o.bias), true
	}
	if o.residual != nil {
		s.broadcastTo(o.residual, v.without(full.Dims()))
		p.residual, p.HasResidual = v.restore(s, o.residual), true
	}
	if o.has(optDerivative|optSum) && (tracked || s.tracks(o.saved, o.sum)) {
		s.fail(ErrGradient, "Derivative, SumA and SumB have no gradient; use Infer, or Detach the operands")
	}
	switch {
	case o.has(optDerivative) && o.has(optActivation|optSave):
		s.fail(ErrArgument, "Derivative takes the place of an activation, and saves nothing")
	case o.has(optDerivative) && o.derivative == op.Identity, o.has(optSave) && o.activation == op.Identity:
		s.fail(ErrArgument, "Save and Derivative need an activation")
	case o.has(optDerivative):
		p.Activation, p.Aux = o.derivative, op.AuxGrad
		p.aux = s.asAux(o.saved, o.derivative, full)
	case o.has(optSave) || tracked && o.activation != op.Identity:
		p.Aux, p.aux = op.AuxSave, s.newAux(o.activation, full.Type, full)
	}
	if o.sum != nil {
		s.checkSumShape(o.sum, full.Dims()[:full.Rank-2], map[op.SumOf]int{op.SumA: rows, op.SumB: cols}[o.sumOf])
		s.checkDestination(o.sum, p.a, p.b, o.bias, o.residual, o.saved, o.into)
		s.needOffTape(o.sum)
		p.sum, p.sumOf, p.sumAccumulate = o.sum, o.sumOf, o.accumulate
	}
}

func (s *Scope) needVector(t *Tensor, role string, length int) {
	if t.Rank() != 1 || t.Dim(0) != length {
		s.fail(ErrShape, "%s must be a vector of length %d, not %v", role, length, t.Shape())
	}
}

// auxLayout returns the layout in which an activation's aux is shown to users,
// and the bytes that it takes with the padding of its last row.
func auxLayout(a op.Activation, t op.DType, result *op.Layout) (op.Layout, int) {
	padded, last := result.Shape, result.Rank-1
	if a == op.ReLU {
		padded[last] = op.RoundUp(padded[last], op.MaskAlign) / 8
		l := op.Dense(op.Uint8, padded[:result.Rank]...)
		return l, l.Bytes()
	}
	padded[last] = op.RoundUp(padded[last], op.SavedAlign)
	l := op.Dense(t, padded[:result.Rank]...)
	bytes := l.Bytes()
	l.Shape = result.Shape
	return l, bytes
}

func (s *Scope) newAux(a op.Activation, t op.DType, result *op.Layout) *Tensor {
	l, bytes := auxLayout(a, t, result)
	return s.own(s.newTensor(&l, bytes))
}

// asAux returns what a user saved, in the layout that the kernels read.
func (s *Scope) asAux(saved *Tensor, a op.Activation, result *op.Layout) *Tensor {
	l, bytes := auxLayout(a, saved.layout.Type, result)
	if saved.layout.Type != l.Type {
		s.fail(ErrType, "ReLU's mask must be the uint8 tensor that Save gave, not %v", saved.layout.Type)
	}
	if !slices.Equal(saved.layout.Dims(), l.Dims()) {
		s.fail(ErrShape, "what was saved for %v must have the shape %v, not %v", a, slices.Clone(l.Dims()), saved.Shape())
	}
	if saved.layout.SamePlaces(&l) && saved.offset == 0 && saved.mem.bytes >= bytes {
		return saved
	}
	aux := s.newAux(a, l.Type, result)
	s.copyInto(aux, saved)
	return aux
}

func (s *Scope) needResultShape(c *Tensor, shape []int) {
	if !slices.Equal(c.layout.Dims(), shape) {
		s.fail(ErrShape, "the destination must have the result's shape %v, not %v", slices.Clone(shape), c.Shape())
	}
}

// checkInto checks the destination of a product or a convolution of a and b, whose result has the given shape.
func (s *Scope) checkInto(o *settings, shape []int, tracked bool, a, b *Tensor) {
	c := o.into
	s.needResultShape(c, shape)
	s.checkDestination(c, a, b, o.bias, o.residual, o.saved)
	if !o.accumulate {
		s.willOverwrite(c)
	}
	if !tracked {
		s.needOffTape(c)
	} else if c.mem.shared != nil || c.mem.viewed {
		s.fail(ErrGradient, "a gradient cannot flow through a write to a kept tensor or a view; use Infer, or Residual")
	}
}

// storeTracked writes or adds y to dst. If the result is on the tape, dst takes its place there.
func (s *Scope) storeTracked(dst, y *Tensor, accumulate bool) *Tensor {
	if accumulate {
		y = s.elementwise(addProgram, nil, y.layout.Type, y, dst)
	}
	s.copyInto(dst, y)
	stand := s.alias(dst, dst.layout)
	n := s.track(stand, y)
	s.run.forget(dst)
	if n != nil {
		n.backward = func(s *Scope, dy *Tensor) { s.give(n.inputs[0], dy) }
		dst.explain().node.Store(stand.node.Swap(nil))
	}
	return dst
}

// runProduct launches a product, without the tape. It reports false if that is normed or gated, and no algorithm is quick at it.
func (s *Scope) runProduct(p *product) bool {
	out := &p.c.layout
	batch := out.Rank - 2
	d := op.MatMul{
		M: out.Shape[batch], N: out.Shape[batch+1], K: p.a.layout.Shape[p.a.Rank()-1], BatchRank: batch,
		Epilogue: p.Epilogue, Sum: p.sumOf, SumAccumulate: p.sumAccumulate,
		TF32: s.policy.TF32 && p.a.layout.Type == op.Float32, ConstB: p.constB && p.b.Len() > 0,
		Normed: p.normed, Gated: p.gated, Epsilon: float32(p.epsilon),
	}
	copy(d.Batch[:], out.Shape[:batch])
	d.A, d.B, d.C = s.matrix(&d, p.a, d.M, d.K), s.matrix(&d, p.b, d.K, d.Columns()), s.matrix(&d, p.c, d.M, d.N)
	if p.HasBias {
		d.BiasType = p.bias.layout.Type
	}
	if p.HasResidual {
		d.Residual = s.matrix(&d, p.residual, d.M, d.N)
	}
	if p.Aux != op.AuxNone {
		if d.AuxType = p.aux.layout.Type; p.Activation == op.ReLU {
			d.AuxType = op.Bit
		}
	}
	if p.sum != nil {
		d.SumType = p.sum.layout.Type
	}
	d.Normalize()
	if out.Len() == 0 {
		s.validate(d)
		if p.sum != nil {
			s.sumApart(p)
		}
		return true
	}
	a := arguments{algorithm: p.algorithm}
	a.set(op.MatMulA, p.a, false)
	a.set(op.MatMulB, p.b, false)
	a.set(op.MatMulC, p.c, true)
	a.set(op.MatMulBias, p.bias, false)
	a.set(op.MatMulResidual, p.residual, false)
	a.set(op.MatMulAux, p.aux, p.Aux == op.AuxSave)
	a.set(op.MatMulSum, p.sum, true)
	d.Misaligned = s.misaligned(&a)
	if d.Normed || d.Gated {
		if plan, err := tune.Lookup(s.run.device.planner, &d, s.policy.request(op.FamilyMatMul, p.algorithm)); err != nil || plan.Reluctant {
			return false // The separate operators meet any real error again.
		}
	}
	launch(s, &d, op.FamilyMatMul, &a, append([]float64{p.alpha}, p.scalars...)...)
	return true
}

// matrix places t, broadcast to d's batch.
func (s *Scope) matrix(d *op.MatMul, t *Tensor, rows, cols int) op.Matrix {
	if l := &t.layout; d.BatchRank == 0 && l.Rank == 2 && l.Shape[0] == rows && l.Shape[1] == cols { // Small products show what broadcasting costs.
		return op.Matrix{Type: l.Type, Row: l.Strides[0], Col: l.Strides[1]}
	}
	shape := d.Batch
	shape[d.BatchRank], shape[d.BatchRank+1] = rows, cols
	l := s.broadcastTo(t, shape[:d.BatchRank+2])
	m := op.Matrix{Type: l.Type, Row: l.Strides[d.BatchRank], Col: l.Strides[d.BatchRank+1]}
	copy(m.Batch[:], l.Strides[:d.BatchRank])
	return m
}
