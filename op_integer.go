package tenon

import (
	"cmp"
	"slices"
	"unique"

	"github.com/tenon/tenon/internal/hook"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/tune"
)

// Integers is a plain [Uint8] or [Int8] tensor with a zero point: each element stands for itself less that.
type Integers struct {
	Data *Tensor
	// Zeros has one zero point, or none for 0. Weights may have one for each output channel.
	Zeros []int
	// Zero, if not nil, is an input's zero point in place of Zeros. It has one element of Data's type, and may be computed on the device.
	Zero *Tensor
}

const integerOptions = optActivation | optExpression | optAlgorithm

// IntegerConv2D convolves x, [N, C, H, W], with the filter w, [Out, C/groups, KH, KW], in exact integer arithmetic,
// where padding adds nothing. It returns sums · scale + bias, computed in float32, and channels-last in memory.
// A sum may have up to 33,025 terms.
//
// The scale is [Float32], with one element or Out. The bias is nil or a vector of Out. One of [Int32] is in units of the
// sums, and so is added before the scale; one of Float32 is added after it.
//
// It takes [Stride], [Padding], [Dilation], [Groups], and an [Activation] or an expression of package fuse. The result has
// the type that the expression ends in, or else is float32. So an expression can round to bytes for the next layer.
//
// It is one pass if w's Data is kept and no gradient is wanted; only that pass takes [Algorithm]. It includes an expression
// that has at most one other tensor, of the result's shape, if that and the result are float32, uint8 or int8. Otherwise
// it is composed of [Scope.QuantizedConv2D] and elementwise passes, which is slower. x and w get no gradient.
func (s *Scope) IntegerConv2D(x, w Integers, scale, bias *Tensor, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("IntegerConv2D", x.Data, w.Data, scale)
	s.needRank(x.Data, "the input", "[N, C, H, W]", 4)
	s.needRank(w.Data, "the filter", "[Out, C/groups, KH, KW]", 4)
	o := s.readOptions(options, integerOptions|optStride|optPadding|optDilation|optGroups)
	l := integerLayer{x: x, w: w, scale: scale, bias: bias}
	l.conv = s.describeConv(op.ConvForward, [4]int(x.Data.layout.Dims()), [4]int(w.Data.layout.Dims()), o, 2)
	l.shape = []int{l.conv.N, l.conv.OutChannels, l.conv.Out[0], l.conv.Out[1]}
	return s.end(m, s.runIntegerLayer(&l, o))
}

// IntegerMatMul is [Scope.IntegerConv2D] for the matrix product of x, [..., K], and w, [K, N]. It returns [..., N], and takes no spatial options.
func (s *Scope) IntegerMatMul(x, w Integers, scale, bias *Tensor, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("IntegerMatMul", x.Data, w.Data, scale)
	s.needRank(w.Data, "the weights", "[K, N]", 2)
	if x.Data.Rank() == 0 || x.Data.Dim(-1) != w.Data.Dim(0) {
		s.fail(ErrShape, "the input's last axis must have the length of the weights' first, %d", w.Data.Dim(0))
	}
	o, outer, ones := s.readOptions(options, integerOptions), x.Data.Shape()[:x.Data.Rank()-1], [2]int{1, 1}
	l := integerLayer{x: x, w: w, scale: scale, bias: bias, isProduct: true, shape: append(outer, w.Data.Dim(1))}
	l.conv = op.Conv{
		N: op.Product(outer), InChannels: w.Data.Dim(0), OutChannels: w.Data.Dim(1), Groups: 1,
		Window: op.Window{In: ones, Out: ones, Size: ones, Stride: ones, Dilation: ones},
	}
	return s.end(m, s.runIntegerLayer(&l, o))
}

// An integerLayer is a call of IntegerConv2D or IntegerMatMul. A product is a convolution of images that have one pixel each.
type integerLayer struct {
	x, w        Integers
	scale, bias *Tensor
	conv        op.Conv
	isProduct   bool
	shape       []int // of the result
}

// layout returns a layout of the given shape with the channels last in memory.
func (l *integerLayer) layout(t op.DType, shape []int) op.Layout {
	if l.isProduct {
		return op.Dense(t, shape...)
	}
	return op.ChannelsLast(t, shape[0], shape[1], shape[2], shape[3])
}

func (s *Scope) runIntegerLayer(l *integerLayer, o *settings) *Tensor {
	d := s.describeIntegerLayer(l)
	e := o.expression
	if o.activation != op.Identity {
		e = &hook.Expression{Program: o.activation.Program(), Inputs: []any{nil}, Scalars: []float64{1}, Types: []op.DType{op.Float32}}
	}
	finish := epilogue{result: op.Float32}
	if e != nil {
		if e.Err != nil {
			s.fail(ErrArgument, "%w", e.Err)
		}
		finish = epilogue{e, tensorsOf(e.Inputs[1:]), cmp.Or(e.Types[0], op.Float32)}
		for _, x := range finish.operands {
			s.admit(x)
			s.broadcastTo(x, l.shape)
		}
	}
	var y *Tensor
	switch whole, fuses := s.withIntegerFinish(d, l, finish); {
	case op.Product(l.shape) == 0:
		return s.empty(l.layout(finish.result, l.shape))
	case l.x.Data.Len() == 0 || !s.isConstant(l.w.Data, false) || s.tracks(l.scale, l.bias) || d.Validate() != nil:
		y = s.integerLayerInSteps(l)
	case fuses:
		return s.launchIntegerLayer(l, &whole, finish, o.algorithm)
	default:
		y = s.launchIntegerLayer(l, &d, epilogue{}, o.algorithm)
	}
	if e == nil {
		return y
	}
	apart := *e
	apart.Inputs, apart.Types = append([]any{y}, e.Inputs[1:]...), []op.DType{finish.result}
	return hook.Express(s, &apart).([]*Tensor)[0]
}

// withIntegerFinish returns a descriptor with an expression. It reports false if there is none, or if it needs a pass of its own.
func (s *Scope) withIntegerFinish(d op.IntegerConv, l *integerLayer, e epilogue) (op.IntegerConv, bool) {
	if e.Expression == nil || e.Program.FloatBits > 32 || len(e.operands) > 1 || s.tracks(e.operands...) {
		return d, false
	}
	if d.Finish, d.Y = e.Program, e.result; len(e.operands) == 1 {
		d.Other = e.operands[0].layout.Type
		return d, slices.Equal(e.operands[0].layout.Dims(), l.shape) && d.Validate() == nil
	}
	return d, d.Validate() == nil
}

func (s *Scope) launchIntegerLayer(l *integerLayer, d *op.IntegerConv, e epilogue, algorithm string) *Tensor {
	y, a := s.empty(l.layout(d.Y, l.shape)), arguments{algorithm: algorithm}
	a.set(op.IntegerX, s.conformAligned(l.x.Data, l.layout(d.X, l.x.Data.layout.Dims())), false)
	a.set(op.IntegerW, l.w.Data, false)
	a.set(op.IntegerY, y, true)
	a.set(op.IntegerZero, l.x.Zero, false)
	a.set(op.IntegerScale, s.contiguous(l.scale), false)
	a.set(op.IntegerBias, s.plain(l.bias, d.Bias, d.OutChannels), false)
	for _, other := range e.operands {
		a.set(op.IntegerOther, s.conformAligned(other, l.layout(d.Other, l.shape)), false)
	}
	var scalars []float64
	if e.Expression != nil {
		scalars = e.Scalars
	}
	if d.Size == [2]int{3, 3} && s.run.device.info.Host {
		plan, err := tune.Lookup(s.run.device.planner, d, s.policy.request(op.FamilyIntegerConv, algorithm))
		d.Compact = err == nil && plan.Packing != nil && plan.Packing.Enlarges && !s.mayEnlarge(l.w.Data, plan.Packing)
	}
	launch(s, d, op.FamilyIntegerConv, &a, scalars...)
	return y
}

// describeIntegerLayer checks the operands, and returns the problem without its expression.
func (s *Scope) describeIntegerLayer(l *integerLayer) op.IntegerConv {
	c, w := &l.conv, &l.w.Data.layout
	s.optional(l.bias, l.x.Zero)
	s.checkIntegers("input", l.x, 1)
	s.checkIntegers("weights", l.w, c.OutChannels)
	switch zero := l.x.Zero; {
	case l.w.Zero != nil:
		s.fail(ErrArgument, "the weights' zero points must be in Zeros")
	case zero != nil && (len(l.x.Zeros) > 0 || zero.Len() != 1 || zero.Type() != l.x.Data.Type()):
		s.fail(ErrArgument, "the input's Zero must be one element of %v, with no Zeros beside it", l.x.Data.Type())
	case l.scale.Type() != Float32:
		s.fail(ErrType, "the scale must be float32, not %v", l.scale.Type())
	case l.bias != nil && l.bias.Type() != Float32 && l.bias.Type() != Int32:
		s.fail(ErrType, "the bias must be float32 or int32, not %v", l.bias.Type())
	case c.Taps()*c.InChannels/c.Groups > op.MostIntegerTerms:
		s.fail(ErrArgument, "a sum of %d terms could overflow int32; the most is %d", c.Taps()*c.InChannels/c.Groups, op.MostIntegerTerms)
	}
	d := op.IntegerConv{
		N: c.N, InChannels: c.InChannels, OutChannels: c.OutChannels, Groups: c.Groups, Window: c.Window, X: l.x.Data.layout.Type, W: w.Type,
		Y: op.Float32, FilterStrides: [4]int(w.Strides[:]), ReadsZero: l.x.Zero != nil, WZeros: zeroBytes(l.w.Zeros),
	}
	if l.isProduct {
		d.FilterStrides = [4]int{w.Strides[1], w.Strides[0]}
	}
	if len(l.x.Zeros) > 0 {
		d.XZero = l.x.Zeros[0]
	}
	if l.scale.Len() != 1 {
		s.needVector(l.scale, "a scale for each channel", d.OutChannels)
		d.ScaleStride = 1
	}
	if l.bias != nil {
		s.needVector(l.bias, "the bias", d.OutChannels)
		d.Bias = l.bias.layout.Type
	}
	return d
}

func codeOf(t DType) Code { return map[DType]Code{Uint8: CodeUint8, Int8: CodeInt8}[t] }

func (s *Scope) checkIntegers(role string, x Integers, channels int) {
	code := codeOf(x.Data.Type())
	if code == 0 {
		s.fail(ErrType, "the %s must be uint8 or int8, not %v", role, x.Data.Type())
	} else if len(x.Zeros) > 1 && len(x.Zeros) != channels {
		s.fail(ErrArgument, "the %s cannot have %d zero points", role, len(x.Zeros))
	}
	low, high := code.Range()
	for _, zero := range x.Zeros {
		if zero < low || zero > high {
			s.fail(ErrArgument, "a zero point of the %s must be from %d to %d, not %d", role, low, high, zero)
		}
	}
}

// zeroBytes spells a filter's zero points for a descriptor.
func zeroBytes(zeros []int) string {
	bytes := make([]byte, max(len(zeros), 1))
	for i, zero := range zeros {
		bytes[i] = byte(zero)
	}
	if slices.Min(bytes) == slices.Max(bytes) {
		bytes = bytes[:1]
	}
	return unique.Make(string(bytes)).Value() // The plan cache is quickest when equal strings share their bytes.
}

// integerLayerInSteps composes the layer, without its expression, of other operators, which put it on the tape.
func (s *Scope) integerLayerInSteps(l *integerLayer) *Tensor {
	c, x, w := &l.conv, l.x.Data, l.w.Data
	if l.isProduct {
		x, w = s.Reshape(x, c.N, c.InChannels, 1, 1), s.Reshape(s.Transpose(w, 0, 1), c.OutChannels, c.InChannels, 1, 1)
	}
	filter := s.blockIntegers(w, l.w.Zeros)
	sumsOf := func(x *Tensor, zeros []int) *Tensor {
		y := s.QuantizedConv2D(s.blockIntegers(x, zeros), filter, nil, Quantization{Code: CodeInt32},
			Stride(c.Stride[:]...), Dilation(c.Dilation[:]...), Padding(c.Pad[0], c.Pad[1], c.PadAfter[0], c.PadAfter[1]), Groups(c.Groups))
		return s.firstChannels(s.fromBlocks(y.Data, CodeInt32), c.OutChannels)
	}
	sums := sumsOf(x, l.x.Zeros)
	if l.x.Zero != nil {
		ofOnes := sumsOf(s.Full(x.Type(), 1, 1, c.InChannels, c.In[0], c.In[1]), nil)
		sums = s.Sub(sums, s.Mul(ofOnes, s.Cast(s.Reshape(l.x.Zero, 1), Int32)))
	}
	perChannel := func(vector *Tensor) *Tensor { return s.Reshape(vector, vector.Len(), 1, 1) }
	y := s.Cast(sums, Float32)
	if l.bias != nil && l.bias.Type() == Int32 {
		y = s.Add(y, perChannel(s.Cast(l.bias, Float32)))
	}
	if y = s.Mul(y, perChannel(l.scale)); l.bias != nil && l.bias.Type() == Float32 {
		y = s.Add(y, perChannel(l.bias))
	}
	return s.Reshape(y, l.shape...)
}

// blockIntegers returns codes of [N, C, H, W] in blocks, with a scale of 1.
func (s *Scope) blockIntegers(x *Tensor, zeros []int) Quantized {
	code, channels := codeOf(x.Type()), x.Dim(1)
	padded := s.full(op.ChannelsLast(x.layout.Type, x.Dim(0), op.RoundUp(channels, op.Lanes), x.Dim(2), x.Dim(3)), 0)
	s.copyInto(s.firstChannels(padded, channels), x)
	return Quantized{s.toBlocks(padded, code), channels, Quantization{Code: code, Scales: []float32{1}, Zeros: zeros}}
}
