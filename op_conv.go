package tenon

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/tune"
)

const convOptions = optStride | optPadding | optDilation | optGroups | optResidual | optActivation | optAlgorithm | optExpression

// Conv2D convolves x, [N, C, H, W], with the filter w, [Out, C/groups, KH, KW], and adds a bias
// of [Out] or nil. As in PyTorch, the filter is not flipped. All the tensors have one float type,
// and half types are summed in float32. The result is [N, Out, OH, OW], with
//
//	OH = (H + top and bottom padding − dilation · (KH − 1) − 1) / stride + 1
//
// rounded down, and OW likewise. It is channels-last in memory, which is also the quickest layout
// for x and for a destination. Any other costs a copy.
//
// [Stride], [Padding], [Dilation] and [Groups] shape the window. These options then apply, in this order:
// [Residual]; an [Activation] or an expression of package fuse; and [Into] or [AddTo]. It also takes
// [Algorithm]. x, w, the bias and the residual get gradients.
func (s *Scope) Conv2D(x, w, bias *Tensor, options ...Option) *Tensor {
	return s.convolve("Conv2D", 2, op.ConvForward, x, w, bias, options)
}

// Conv1D is [Scope.Conv2D] for x of [N, C, L] and w of [Out, C/groups, K].
func (s *Scope) Conv1D(x, w, bias *Tensor, options ...Option) *Tensor {
	return s.convolve("Conv1D", 1, op.ConvForward, x, w, bias, options)
}

// ConvTranspose2D is the transposed convolution of x, [N, C, H, W], with the filter w,
// [C, Out/groups, KH, KW], plus a bias of [Out] or nil. The result is [N, Out, OH, OW], with
//
//	OH = (H − 1) · stride + dilation · (KH − 1) + 1 + output padding − top and bottom padding
//
// and OW likewise. It takes [OutputPadding], and is otherwise as [Scope.Conv2D].
func (s *Scope) ConvTranspose2D(x, w, bias *Tensor, options ...Option) *Tensor {
	return s.convolve("ConvTranspose2D", 2, op.ConvInputGrad, x, w, bias, options)
}

// ConvTranspose1D is [Scope.ConvTranspose2D] for x of [N, C, L] and w of [C, Out/groups, K].
func (s *Scope) ConvTranspose1D(x, w, bias *Tensor, options ...Option) *Tensor {
	return s.convolve("ConvTranspose1D", 1, op.ConvInputGrad, x, w, bias, options)
}

func (s *Scope) convolve(name string, axes int, pass op.ConvPass, x, w, bias *Tensor, options []Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin(name, x, w)
	s.optional(bias)
	allowed := convOptions | optInto
	if pass == op.ConvInputGrad {
		allowed |= optOutputPadding
	}
	o := s.readOptions(options, allowed)
	s.needRank(x, "the input", [...]string{1: "[N, C, L]", 2: "[N, C, H, W]"}[axes], axes+2)
	s.needRank(w, "the filter", [...]string{1: "of rank 3", 2: "of rank 4"}[axes], axes+2)
	s.needFloat(x)
	s.sameType(x, w, bias, o.residual, o.into)
	if axes == 1 {
		x, w = s.unsqueeze(x, 2), s.unsqueeze(w, 2)
	}
	c := convolution{Conv: s.describeConv(pass, [4]int(x.layout.Dims()), [4]int(w.layout.Dims()), o, axes), filter: w, algorithm: o.algorithm}
	c.Type = x.layout.Type
	result := c.resultLayout()
	s.checkSize(result.Type, result.Dims())
	if bias != nil {
		s.needVector(bias, "the bias", result.Shape[1])
		c.bias, c.HasBias = s.contiguous(bias), true
	}
	shape := slices.Clone(result.Dims())
	if axes == 1 {
		shape = slices.Delete(shape, 2, 3)
	}
	e := s.admitEpilogue(o, result.Type, shape)
	tracked := s.tracks(x, w, bias, o.residual, o.into) || s.tracks(e.operands...)
	if o.into != nil {
		s.checkInto(o, shape, tracked, x, w)
		s.checkDestination(o.into, append(e.operands, bias)...)
	}
	if e.Expression != nil && e.fuses(o, result.Type) && !tracked {
		c.Custom, c.scalars = e.fuse(o)
	}
	if r := o.residual; r != nil {
		if axes == 1 && r.Rank() > 0 {
			s.broadcastTo(r, shape)
			r = s.unsqueeze(r, r.Rank()-1)
		}
		c.residual, c.HasResidual = s.conform(r, result), true
	}
	// Only ReLU's gradient can be had from the result.
	separate := o.activation > op.ReLU && s.tracks(x, w, bias, o.residual)
	if !separate {
		c.Activation = o.activation
	}
	c.input, c.ConstFilter = s.channelsLast(x), s.isConstant(w, s.tracks(w))
	// The kernels cannot both apply an expression and accumulate.
	if o.into != nil && !tracked && (e.Expression == nil || c.Custom != nil && !o.accumulate) {
		s.runConvInto(&c, o.into, o.accumulate)
		return s.end(m, o.into)
	}
	c.result = s.empty(result)
	s.runConv(&c)
	s.trackConv(&c)
	y := c.result
	if separate {
		y = s.elementwise(activationPrograms[o.activation], nil, result.Type, y)
	}
	if axes == 1 {
		y = s.squeeze(y, 2)
	}
	if e.Expression != nil && c.Custom == nil {
		y = s.applyEpilogue(e, y)
	}
	if o.into != nil {
		y = s.storeTracked(o.into, y, o.accumulate)
	}
	return s.end(m, y)
}

// runConvInto is runConv for the caller's destination, which goes by way of a copy unless it is channels-last.
func (s *Scope) runConvInto(c *convolution, dst *Tensor, accumulate bool) {
	if dst.Rank() == 3 {
		dst = s.unsqueeze(dst, 2)
	}
	l := c.resultLayout()
	c.Accumulate = accumulate
	switch {
	case dst.layout.SamePlaces(&l):
		c.result = dst
	case accumulate:
		c.result = s.copyOf(dst, l)
	default:
		c.result = s.empty(l)
	}
	if s.runConv(c); c.result != dst {
		s.copyInto(dst, c.result)
	}
}

// A convolution is one pass, with its tensors. For the filter's gradient, the
// input is the descriptor's X, the filter is its Y, and the result is its W.
type convolution struct {
	op.Conv
	input, filter, result *Tensor
	bias, residual        *Tensor
	scalars               []float64 // of an expression
	algorithm             string
}

func (c *convolution) resultLayout() op.Layout {
	if c.Pass == op.ConvForward {
		return c.YLayout()
	}
	return c.XLayout()
}

// describeConv works out the sizes, from the shapes of the input and the filter.
func (s *Scope) describeConv(pass op.ConvPass, in, filter [4]int, o *settings, axes int) op.Conv {
	if o.groups < 1 || o.groups > math.MaxInt32 {
		s.fail(ErrArgument, "Groups must be from 1 to 2³¹−1, not %d", o.groups)
	}
	if in[1]%o.groups != 0 || filter[0]%o.groups != 0 {
		s.fail(ErrShape, "the input's %d channels and the filter's first axis of %d must divide into Groups of %d", in[1], filter[0], o.groups)
	}
	d := op.Conv{Pass: pass, N: in[0], OutChannels: filter[0], InChannels: filter[1] * o.groups, Groups: o.groups}
	d.Window = s.window(o, axes, [2]int{filter[2], filter[3]}, [2]int{1, 1})
	channels := d.InChannels
	if pass == op.ConvForward {
		d.In = [2]int{in[2], in[3]}
		s.fitWindow(&d.Window, false)
	} else {
		channels = d.OutChannels
		s.fitTransposed(&d.Window, [2]int{in[2], in[3]}, s.perAxis("OutputPadding", o.outputPadding, axes, [2]int{}, 0))
	}
	if in[1] != channels {
		s.fail(ErrShape, "the input has %d channels, but the filter is for %d", in[1], channels)
	}
	return d
}

// runConv launches a pass, without the tape.
func (s *Scope) runConv(c *convolution) {
	if c.result.Len() == 0 {
		return
	}
	scalars := append([]float64{1}, c.scalars...)
	if c.input.Len() == 0 || c.filter.Len() == 0 { // Every sum is empty.
		var bias *Tensor
		if c.HasBias {
			bias = s.alias(c.bias, op.Dense(c.Type, c.bias.Len(), 1, 1))
		}
		s.runMap(c.Program(), scalars, s.full(op.Dense(c.Type), 0), bias, c.residual, nil, c.result, c.result)
		return
	}
	places := [...][3]int{
		op.ConvForward:    {op.ConvX, op.ConvW, op.ConvY},
		op.ConvInputGrad:  {op.ConvY, op.ConvW, op.ConvX},
		op.ConvFilterGrad: {op.ConvX, op.ConvY, op.ConvW},
	}[c.Pass]
	a := arguments{algorithm: c.algorithm}
	a.set(places[0], c.input, false)
	a.set(places[1], c.filter, false)
	a.set(places[2], c.result, true)
	a.set(op.ConvBias, c.bias, c.BiasGrad)
	a.set(op.ConvResidual, c.residual, false)
	d := c.Conv
	d.FilterStrides = [4]int(a.tensors[op.ConvW].layout.Strides[:])
	d.TF32, d.Misaligned = s.policy.TF32 && d.Type == op.Float32, s.misaligned(&a)
	if d.ConstFilter && s.run.device.info.Host {
		plan, err := tune.Lookup(s.run.device.planner, &d, s.policy.request(op.FamilyConv, a.algorithm))
		d.Compact = err == nil && plan.Packing != nil && plan.Packing.Enlarges && !s.mayEnlarge(a.tensors[op.ConvW], plan.Packing)
	}
	launch(s, &d, op.FamilyConv, &a, scalars...)
}

func (s *Scope) trackConv(c *convolution) {
	n := s.track(c.result, c.input, c.filter, c.bias, c.residual)
	if n == nil {
		return
	}
	toInput, toFilter, toBias, toResidual := n.inputs[0], n.inputs[1], n.inputs[2], n.inputs[3]
	input, filter := n.saveIf(toFilter.wanted(), c.input), n.saveIf(toInput.wanted(), c.filter)
	if c.Activation == op.ReLU {
		n.activation = &fusedActivation{kind: op.ReLU, value: n.save(c.result)}
	}
	geometry, transposed := c.Conv, c.Pass == op.ConvInputGrad
	geometry.Epilogue, geometry.ConstFilter = op.Epilogue{}, false
	n.backward = func(s *Scope, dy *Tensor) {
		dz := s.channelsLast(s.throughActivation(n, dy))
		s.give(toResidual, dz)
		if toInput.wanted() {
			g := convolution{Conv: geometry, input: dz, filter: filter}
			if g.Pass = op.ConvInputGrad; transposed {
				g.Pass = op.ConvForward
			}
			g.ConstFilter = s.isConstant(filter, toFilter.wanted())
			g.result, g.Accumulate = s.gradBuffer(toInput)
			s.runConv(&g)
		}
		fuseBias := toBias.wanted() && toFilter.wanted() && !transposed && input.Len() > 0 && dz.Len() > 0
		if toFilter.wanted() {
			g := convolution{Conv: geometry, input: input, filter: dz}
			if g.Pass = op.ConvFilterGrad; transposed {
				g.input, g.filter = dz, input
			}
			if g.BiasGrad = fuseBias; fuseBias {
				g.bias, g.BiasGradAccumulate = s.gradBuffer(toBias)
			}
			g.result, g.Accumulate = s.gradBuffer(toFilter)
			s.runConv(&g)
		}
		if toBias.wanted() && !fuseBias {
			s.give(toBias, s.reduce(op.Sum, dz, []int{0, 2, 3}))
		}
	}
}
