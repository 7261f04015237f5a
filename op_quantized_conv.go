package tenon

import (
	"slices"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// QuantizedConv2D convolves x, [N, C, H, W], with the filter w, [Out, C/groups,
// KH, KW], in exact integer arithmetic: bias + Σ (x − x's zero)(w − w's zero),
// where padding adds nothing. Each of the two may be uint4, uint8 or int8, and
// w may have a scale and a zero point for each output channel.
//
// The bias is nil, or [Int32] in units of x's scale times w's. A vector has a
// value for each channel, as in [Scope.Conv2D]. Any other shape broadcasts to the result.
// If the bias, or an int32 residual, takes a sum out of int32's range, that is an [ErrOverflow]. A GPU
// reports it at the next read, or at the end of the Do.
//
// With a result of Quantization{Code: CodeInt32}, it returns the sums, and
// their scales. With any other, it requantises them in the same pass, rounding
// half to even, so that layers chain.
//
// It takes [Stride], [Padding], [Dilation], [Groups], [QuantizedResidual],
// [ReLU] and [Algorithm]. A filter whose Data is kept is packed only once.
func (s *Scope) QuantizedConv2D(x, w Quantized, bias *Tensor, result Quantization, options ...Option) Quantized {
	defer s.takeTurn().end()
	s.checkTurn("QuantizedConv2D")
	if s.run.held.convolves() {
		s.run.finishHeld()
	}
	m := s.beginJoining("QuantizedConv2D", x.Data, w.Data)
	s.optional(bias)
	o := s.readOptions(options, convOptions&^optExpression)
	d := s.describeQuantizedConv(&x, &w, o)
	shape := [4]int{d.N, d.OutChannels, d.Out[0], d.Out[1]}
	s.checkSize(op.Int32, shape[:])
	y := Quantized{Channels: d.OutChannels, Quantization: result}
	multipliers := s.scaleResult(&y.Quantization, &x, &w, shape)
	d.Y, d.YZero = op.Code(y.Code), y.zero(0)

	a := arguments{algorithm: o.algorithm}
	if bias != nil {
		d.HasBias, d.BiasStrides = true, s.quantizedBiasStrides(bias, shape)
	}
	var residualScale float32
	if o.has(optResidual) {
		r := s.findResidual(options, &y, shape)
		d.Residual, d.ResidualZero, residualScale = op.Code(r.Code), r.zero(0), r.scale(0)/y.scale(0)
		a.set(op.QuantizedResidual, s.conform(r.Data, blockedLayout(r.Code, shape)), false)
	}
	if op.Product(shape[:]) == 0 {
		s.validate(d)
		y.Data = s.end(m, s.empty(blockedLayout(y.Code, shape)))
		return y
	}
	if x.Data.Len() == 0 {
		x.Data, w.Data = s.emptySums(&d)
	}
	filter := s.contiguous(w.Data)
	y.Data, d.ConstFilter = s.empty(blockedLayout(y.Code, shape)), s.isConstant(filter, false)
	a.set(op.QuantizedX, s.contiguous(x.Data), false)
	a.set(op.QuantizedW, filter, false)
	a.set(op.QuantizedY, y.Data, true)
	a.set(op.QuantizedBias, bias, false)
	a.set(op.QuantizedMultiplier, s.placeMultipliers(multipliers, filter, d.ConstFilter), false)
	if d.Misaligned = s.misaligned(&a); !s.holdConv(&d, &a, float64(residualScale)) {
		launch(s, &d, op.FamilyQuantizedConv, &a, float64(residualScale))
	}
	s.end(m, y.Data)
	return y
}

// QuantizedResidual adds r to the result of [Scope.QuantizedConv2D], before the
// activation. It has the result's channels, and broadcasts along the other axes.
// Sums take other sums of the same scales; any other result takes any narrow code.
func QuantizedResidual(r Quantized) Option { return quantizedResidual{&r} }

type quantizedResidual struct{ *Quantized }

func (r quantizedResidual) apply(s *settings) optionSet {
	s.residual = r.Data
	return optResidual
}

func (s *Scope) describeQuantizedConv(x, w *Quantized, o *settings) op.QuantizedConv {
	in, filter := s.checkQuantized("input", x), s.checkQuantized("filter", w)
	s.needPerTensor("input", &x.Quantization)
	if w.perChannel() && w.Axis != 0 {
		s.fail(ErrArgument, "the filter's scales and zero points must be for its output channels, with an Axis of 0")
	}
	s.needLinearOrReLU(o)
	c := s.describeConv(op.ConvForward, in, filter, o, 2)
	return op.QuantizedConv{
		N: c.N, InChannels: c.InChannels, OutChannels: c.OutChannels, Groups: c.Groups, Window: c.Window,
		X: op.Code(x.Code), W: op.Code(w.Code), XZero: x.zero(0), WZeros: zeroBytes(w.Zeros), ReLU: o.activation == op.ReLU,
	}
}

func (s *Scope) needPerTensor(role string, q *Quantization) {
	if q.perChannel() {
		s.fail(ErrArgument, "the %s must have one scale and one zero point, not %d and %d", role, len(q.Scales), len(q.Zeros))
	}
}

// scaleResult gives sums their scales, or returns the factor that turns each
// channel's sums into the result's steps. The next call overwrites those.
func (s *Scope) scaleResult(y *Quantization, x, w *Quantized, shape [4]int) (multipliers []float32) {
	factors := func(values []float32, divisor float32) []float32 {
		for i := range values {
			if values[i] = x.Scales[0] * w.Scales[min(i, len(w.Scales)-1)] / divisor; !isScale(values[i]) {
				s.fail(ErrArgument, "the input's scale times the filter's, over the result's, is %v: beyond float32", values[i])
			}
		}
		return values
	}
	if y.Code != CodeInt32 {
		s.needPerTensor("result", y)
		s.checkQuantization("result", y, shape)
		s.run.multipliers = slices.Grow(s.run.multipliers[:0], shape[1])
		return factors(s.run.multipliers[:shape[1]], y.Scales[0])
	}
	if len(y.Scales)+len(y.Zeros) > 0 {
		s.fail(ErrArgument, "a result of CodeInt32 takes no Scales or Zeros: its scales are the input's times the filter's")
	}
	y.Scales, y.Axis = factors(make([]float32, len(w.Scales)), 1), 1
	return nil
}

func (s *Scope) quantizedBiasStrides(bias *Tensor, shape [4]int) (strides [4]int) {
	if bias.layout.Type != op.Int32 {
		s.fail(ErrType, "the bias must be int32, not %v", bias.layout.Type)
	}
	if bias.Rank() == 1 && bias.Len() != 1 {
		if bias.Len() != shape[1] {
			s.fail(ErrShape, "a bias that is a vector needs a value for each of the %d channels, not %d; one along the width is [1 %d]", shape[1], bias.Len(), shape[3])
		}
		return [4]int{1: bias.layout.Strides[0]}
	}
	l, ok := bias.layout.Broadcast(shape[:])
	if !ok {
		s.fail(ErrShape, "the bias of %v does not broadcast to the result's %v; one for each channel is [%d]", bias.Shape(), shape, shape[1])
	}
	for axis, size := range shape {
		if size > 1 {
			strides[axis] = l.Strides[axis]
		}
	}
	return strides
}

func (s *Scope) findResidual(options []Option, y *Quantized, shape [4]int) (r *Quantized) {
	for _, option := range options {
		if found, ok := option.(quantizedResidual); ok {
			r = found.Quantized
		}
	}
	if r == nil || r.Data == nil {
		s.fail(ErrArgument, "a residual must come from QuantizedResidual, and have Data")
	}
	for axis, size := range s.checkQuantized("residual", r) {
		if size != shape[axis] && (size != 1 || axis == 1) {
			s.fail(ErrShape, "the residual of %v does not fit the result's %v", r.Shape(), shape)
		}
	}
	switch sums := y.Code == CodeInt32; {
	case sums != (r.Code == CodeInt32):
		s.fail(ErrType, "a result of %v cannot have a residual of %v", y.Code, r.Code)
	case sums && (!slices.Equal(r.Scales, y.Scales) || len(r.Scales) > 1 && r.Axis != y.Axis):
		s.fail(ErrArgument, "the residual must have the scales of the sums: the input's times the filter's")
	case !sums:
		s.needPerTensor("residual", &r.Quantization)
		if !isScale(r.scale(0) / y.scale(0)) {
			s.fail(ErrArgument, "the residual's scale over the result's is beyond float32")
		}
	}
	return r
}

// emptySums replaces a problem whose sums have no terms with one whose terms are all 0.
func (s *Scope) emptySums(d *op.QuantizedConv) (x, w *Tensor) {
	s.validate(*d)
	d.InChannels, d.Groups, d.XZero = 1, 1, 0
	d.Window = op.PixelWindow(d.Out)
	return s.full(d.X.Blocked(d.N, 1, d.Out[0], d.Out[1]), 0), s.full(d.W.Blocked(d.OutChannels, 1, 1, 1), 0)
}

// keptMultipliers are one set of a constant filter's, with their copy on the device.
type keptMultipliers struct {
	values []float32
	block  backend.Block
}

// placeMultipliers returns the multipliers on the device. A constant filter keeps its
// first few sets, so that a call uploads nothing. Scales that change with every call go past that.
func (s *Scope) placeMultipliers(multipliers []float32, filter *Tensor, constant bool) *Tensor {
	if multipliers == nil {
		return nil
	}
	ptr, kept := backend.Ptr{}, false
	if constant {
		ptr, kept = s.keepMultipliers(multipliers, filter.mem.shared.holding)
	}
	if !kept {
		return s.uploadFloats(slices.Clone(multipliers), len(multipliers))
	}
	// The memory is the filter's, which the Do or the graph that launches it holds.
	borrowed := s.newStorage()
	borrowed.ptr, borrowed.wrapped = ptr, true
	return s.own(&Tensor{layout: op.Dense(op.Float32, len(multipliers)), mem: borrowed})
}

func (s *Scope) keepMultipliers(multipliers []float32, h *holding) (ptr backend.Ptr, kept bool) {
	const mostSets = 4
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, set := range h.multipliers {
		if slices.Equal(set.values, multipliers) {
			return set.block.Ptr, true
		}
	}
	if len(h.multipliers) >= mostSets*max(len(h.packedViews), 1) { // A storage may hold several filters.
		return ptr, false
	}
	h.multipliers = append(h.multipliers, keptMultipliers{block: s.block(4 * len(multipliers))})
	set, values := &h.multipliers[len(h.multipliers)-1], slices.Clone(multipliers)
	s.check(s.run.stream.Upload(set.block.Ptr, backend.Bytes(values)))
	s.check(s.run.sync()) // Other streams may read it from now on.
	set.values = values
	return set.block.Ptr, true
}

func (s *Scope) uploadFloats(values []float32, shape ...int) *Tensor {
	return s.upload(op.Dense(op.Float32, shape...), backend.Bytes(values))
}
