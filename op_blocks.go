package tenon

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/blockformat"
	"github.com/tenon/tenon/internal/op"
)

// RMSNormed has [Scope.BlockLinear] apply [Scope.RMSNorm] to its input first, in the same pass and in float32.
// [Scope.MatMul] and [Scope.Linear] take it too, and there the weight may be nil. They give what the two operators would, and on
// Hopper a small layer of a half type, without that weight and without gradients, is one launch.
func RMSNormed(weight *Tensor, epsilon float64) Option {
	return option{optRMSNormed, func(s *settings) { s.inputNorm, s.inputEpsilon = weight, epsilon }}
}

// Gated makes [Scope.BlockLinear] a gated layer, such as SwiGLU. The matrix has two parts of equal size, and the result
// is activation(x·firstᵀ) ⊙ (x·secondᵀ). Only an [Activation], [RMSNormed], [Exact], [OutputType] and [Algorithm] may go with it.
// [Scope.Linear] takes it too, without OutputType, and so does [Scope.MatMul], where the parts are the two halves of b's columns.
func Gated() Option { return option{name: optGated} }

// Exact keeps [Scope.BlockLinear] from rounding its input, so that it is as accurate as [Scope.Linear] on the widened weights.
func Exact() Option { return option{name: optExact} }

const (
	gatedOptions       = optGated | optActivation | optRMSNormed | optExact | optOutputType | optAlgorithm
	blockLinearOptions = gatedOptions | productOptions&^optSum
)

// BlockLinear returns x·wᵀ + bias, as [..., Rows], for x of [..., Columns] and a bias of [Rows] or nil. x is [Float32],
// [Float16] or [BFloat16], and so is the result, which has x's type unless [OutputType] or [Into] gives another.
// Sums are kept in float32. A float32 bias, and a residual of the result's type and shape, need no copy.
//
// For speed, an algorithm may round x to 8 bits by blocks, or x and w to a half type, which gives a relative L2 error
// of up to 1e-2. It does not for F32 weights, or with [Exact]. One row of x never affects another's result.
//
// It also takes [RMSNormed], [Gated] and the options of [Scope.Linear], except for [SumA] and [SumB].
// Every operand but w gets a gradient, so adapters can train over frozen 4-bit weights.
func (s *Scope) BlockLinear(x *Tensor, w *BlockMatrix, bias *Tensor, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("BlockLinear", x)
	s.admitBlocks(w)
	o := s.readOptions(options, blockLinearOptions)
	o.bias = bias
	s.optional(bias, o.inputNorm)
	d, shape := s.describeBlockProduct(x, w, o)
	e := s.admitEpilogue(o, d.CType, shape)
	tracked := s.tracks(x, bias, o.residual, o.inputNorm, o.into) || s.tracks(e.operands...)
	if o.into != nil {
		s.checkInto(o, shape, tracked, x, o.inputNorm)
		s.checkDestination(o.into, e.operands...)
	}
	var y, saved *Tensor
	if tracked || o.has(optSave|optDerivative) || e.Expression != nil && !e.fuses(o, d.CType) || widerThan(o.residual, d.CType) {
		y, saved = s.blockLinearInSteps(d, x, w, o, e, tracked)
	} else {
		y = s.blockLinearFused(d, x, w, o, e, shape)
	}
	if o.into != nil && y != o.into {
		y = s.storeTracked(o.into, y, o.accumulate)
	}
	if o.save != nil {
		*o.save = saved
	}
	return s.end(m, y, saved)
}

// widerThan reports whether x, which may be nil, could lose digits or range in the type t.
func widerThan(x *Tensor, t op.DType) bool { return x != nil && x.layout.Type != t && t != op.Float32 }

// describeBlockProduct checks the operands. It returns the problem without its epilogue, and the result's shape.
func (s *Scope) describeBlockProduct(x *Tensor, w *BlockMatrix, o *settings) (op.BlockProduct, []int) {
	if x.Rank() == 0 || x.Dim(-1) != w.Columns() {
		s.fail(ErrShape, "the input's last axis must have the length of the rows of %v", w)
	}
	outer := x.Shape()[:x.Rank()-1]
	d := op.BlockProduct{
		M: op.Product(outer), W: w.shape, AType: x.layout.Type, CType: x.layout.Type, Gated: o.has(optGated),
		Rounded: !o.has(optExact) && !slices.ContainsFunc(w.shape.Used(), func(p op.BlockPart) bool { return p.Format == blockformat.F32 }),
	}
	if o.has(optOutputType) {
		d.CType = s.elementType(o.outputType)
	} else if o.into != nil {
		d.CType = o.into.layout.Type
	}
	s.validate(d)
	switch {
	case o.into != nil && o.into.layout.Type != d.CType:
		s.fail(ErrType, "the destination is %v, but OutputType is %v", o.into.layout.Type, d.CType)
	case d.Gated && o.bias != nil:
		s.fail(ErrArgument, "a gated product takes no bias")
	case d.Gated && o.has(^gatedOptions):
		s.fail(ErrArgument, "a gated product does not take %v", o.given&^gatedOptions)
	case o.has(optRMSNormed) && o.inputNorm == nil:
		s.fail(ErrArgument, "an option's tensor is nil")
	case !(o.inputEpsilon >= 0) || o.inputEpsilon > math.MaxFloat32:
		s.fail(ErrArgument, "epsilon must be finite and not negative, not %v", o.inputEpsilon)
	}
	for _, t := range [...]*Tensor{o.bias, o.residual, o.inputNorm} {
		if t != nil && t.layout.Type.Wide() != op.Float32 {
			s.fail(ErrType, "%v must be float32, float16 or bfloat16", t)
		}
	}
	shape := append(outer, d.N())
	if o.bias != nil {
		s.needVector(o.bias, "the bias", d.N())
	}
	if o.inputNorm != nil {
		s.needVector(o.inputNorm, "the norm's weight", w.Columns())
	}
	if o.residual != nil {
		s.broadcastTo(o.residual, shape)
	}
	return d, shape
}

// blockLinearFused runs the whole operator as one plan, off the tape. It writes to the destination if it can.
func (s *Scope) blockLinearFused(d op.BlockProduct, x *Tensor, w *BlockMatrix, o *settings, e epilogue, shape []int) *Tensor {
	scalars := []float64{o.alpha}
	if e.Expression != nil {
		var more []float64
		d.Custom, more = e.fuse(o)
		scalars = append(scalars, more...)
	}
	d.Scaled, d.Activation, d.HasBias, d.HasResidual = o.alpha != 1, o.activation, o.bias != nil, o.residual != nil
	d.Normed, d.Epsilon = o.inputNorm != nil, float32(o.inputEpsilon)
	y := o.into
	if y != nil && s.isPlain(y) {
		d.Accumulate = o.accumulate
	} else {
		y = s.empty(s.dense(d.CType, shape))
	}
	a := arguments{algorithm: o.algorithm}
	a.set(op.BlockBias, s.plain(o.bias, op.Float32, d.N()), false)
	a.set(op.BlockResidual, s.plain(o.residual, d.CType, shape...), false)
	a.set(op.BlockNorm, s.plain(o.inputNorm, op.Float32, w.Columns()), false)
	s.runBlockProduct(&d, &a, x, w, y, scalars...)
	return y
}

func (s *Scope) runBlockProduct(d *op.BlockProduct, a *arguments, x *Tensor, w *BlockMatrix, y *Tensor, scalars ...float64) {
	if d.M == 0 {
		return
	}
	a.set(op.BlockA, s.plain(x, d.AType, x.layout.Dims()...), false)
	a.set(op.BlockW, w.packed, false)
	a.set(op.BlockC, y, true)
	a.count = op.BlockNorm + 1
	launch(s, d, op.FamilyBlockProduct, a, scalars...)
}

// isPlain reports whether x is row-major, dense and aligned.
func (s *Scope) isPlain(x *Tensor) bool {
	return x.layout.IsDense() && (s.run.device.info.Host || x.offset%op.VectorBytes == 0)
}

// plain returns x, which may be nil, as a plain tensor of a type and a shape that it broadcasts to. A copy is off the tape.
func (s *Scope) plain(x *Tensor, t op.DType, shape ...int) *Tensor {
	if x == nil || x.layout.Type == t && x.Len() == op.Product(shape) && s.isPlain(x) {
		return x
	}
	return s.copyOf(x, op.Dense(t, shape...))
}

// BlockGather returns the rows of w that [Int32] or [Int64] indices pick, as [indices' shape..., Columns] of the type t, which
// is [Float32], [Float16] or [BFloat16]. In float32 the weights are exact. It takes [Algorithm], and fails as [Scope.Gather] does.
func (s *Scope) BlockGather(w *BlockMatrix, indices *Tensor, t DType, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("BlockGather", indices)
	s.admitBlocks(w)
	algorithm := s.readOptions(options, optAlgorithm).algorithm
	s.validate(op.BlockGather{Type: s.elementType(t), IndexType: indices.layout.Type})
	y := s.empty(s.dense(op.DType(t), append(indices.Shape(), w.Columns())))
	s.runBlockGather(w, indices, y, algorithm)
	return s.end(m, y)
}

func (s *Scope) runBlockGather(w *BlockMatrix, indices, y *Tensor, algorithm string) {
	if y.Len() == 0 {
		return
	}
	d, a := op.BlockGather{W: w.shape, Count: indices.Len(), Type: y.layout.Type, IndexType: indices.layout.Type}, arguments{algorithm: algorithm}
	a.set(op.GatherData, w.packed, false)
	a.set(op.GatherIndex, s.plain(indices, d.IndexType, indices.layout.Dims()...), false)
	a.set(op.GatherOut, y, true)
	launch(s, &d, op.FamilyBlockGather, &a)
}

// widenRows fills y with consecutive rows of w.
func (s *Scope) widenRows(y *Tensor, w *BlockMatrix, first int) {
	rows := make([]int64, y.Dim(0))
	for i := range rows {
		rows[i] = int64(first + i)
	}
	s.runBlockGather(w, s.uploadOnce(op.Dense(op.Int64, len(rows)), backend.Bytes(rows)), y, "")
}
