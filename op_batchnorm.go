package tenon

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// BatchNorm returns (x − mean) / √(variance + epsilon) · weight + bias, for x of
// [N, C, ...] and four vectors of [C], of any float type. The weight and the
// bias may be nil. No gradient flows to the mean and the variance.
func (s *Scope) BatchNorm(x, weight, bias, mean, variance *Tensor, epsilon float64) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("BatchNorm", x, mean, variance)
	b := s.newBatchNorm(x, weight, bias, mean, variance, epsilon)
	return s.end(m, s.normalizeChannels(b, mean, variance))
}

// BatchNormTraining is [Scope.BatchNorm] with the mean and the variance of each
// channel of x itself. It moves runningMean and runningVariance, unless they are
// nil, the share momentum of the way to that mean and the unbiased variance.
func (s *Scope) BatchNormTraining(x, weight, bias, runningMean, runningVariance *Tensor, momentum, epsilon float64) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("BatchNormTraining", x)
	s.optional(runningMean, runningVariance)
	b := s.newBatchNorm(x, weight, bias, runningMean, runningVariance, epsilon)
	switch {
	case !(momentum >= 0 && momentum <= 1):
		s.fail(ErrArgument, "the momentum must be from 0 to 1, not %v", momentum)
	case (runningMean == nil) != (runningVariance == nil):
		s.fail(ErrArgument, "the running mean and the running variance must both be given, or both be nil")
	case b.count == 1:
		s.fail(ErrShape, "a variance needs more than one value in each channel, but the input is %v", x.Shape())
	case b.count == 0:
		one := s.full(b.vector, 1)
		return s.end(m, s.normalizeChannels(b, one, one))
	}
	if runningMean != nil {
		s.checkDestination(runningMean, x, weight, bias, runningVariance)
		s.checkDestination(runningVariance, x, weight, bias)
	}
	b.training = true
	mean, variance := s.channelMoments(b)
	y := s.normalizeChannels(b, mean, variance)
	if runningMean != nil {
		scalars := []float64{momentum, float64(b.count) / float64(b.count-1)}
		s.withoutDependence(func() {
			s.runGuardedMap(runningProgram, scalars, true, []*Tensor{runningMean, runningVariance, mean, variance, runningMean, runningVariance})
		})
	}
	return s.end(m, y)
}

type batchNorm struct {
	x, weight, bias *Tensor
	epsilon         float64
	count           int       // of values in a channel
	vector          op.Layout // of a value for each channel, in the type that sums are made in
	training        bool
}

func (s *Scope) newBatchNorm(x, weight, bias, mean, variance *Tensor, epsilon float64) *batchNorm {
	s.optional(weight, bias)
	s.needFloat(x)
	if x.Rank() < 2 {
		s.fail(ErrShape, "the input must be [N, C, ...], not %v", x.Shape())
	}
	if !(epsilon >= 0 && epsilon < math.Inf(1)) {
		s.fail(ErrArgument, "epsilon must be finite and not negative, but is %v", epsilon)
	}
	channels := x.layout.Shape[1]
	for i, t := range []*Tensor{weight, bias, mean, variance} {
		if t != nil {
			s.needFloat(t)
			s.needVector(t, [...]string{"the weight", "the bias", "the mean", "the variance"}[i], channels)
		}
	}
	if s.tracks(mean, variance) {
		s.fail(ErrGradient, "no gradient flows to the mean and the variance; Detach them")
	}
	return &batchNorm{
		x: x, weight: weight, bias: bias, epsilon: epsilon,
		count: x.Len() / max(channels, 1), vector: op.Dense(x.layout.Type.Wide(), channels),
	}
}

var (
	squaredDistanceProgram = expr.Compile(2, in0.Sub(in1).Mul(in0.Sub(in1)))
	normalizeProgram       = expr.Compile(4, in0.Sub(in1).Mul(in2).Add(expr.Input(3)))

	// runningProgram takes the old mean and variance, and then the batch's.
	runningProgram = func() *expr.Program {
		momentum, unbias := expr.Scalar(0), expr.Scalar(1)
		blend := func(old, now *expr.Expr) *expr.Expr {
			return old.Mul(expr.Const(1).Sub(momentum)).Add(now.Mul(momentum))
		}
		return expr.Compile(4, blend(in0, in2), blend(in1, expr.Input(3).Mul(unbias)))
	}()

	// channelFactorsProgram takes the mean, the variance and the weight. It gives
	// the mean again, one over the deviation, and the weight over the deviation.
	channelFactorsProgram = func() *expr.Program {
		inverse := expr.Const(1).Div(in1.Add(expr.Scalar(0)).Then(expr.OpSqrt))
		return expr.Compile(3, in0, inverse, inverse.Mul(in2))
	}()
)

// channelMoments returns each channel's mean and variance. It takes two passes, because
// the one-pass formula E[x²] − E[x]² loses the variance of values that are far from 0.
func (s *Scope) channelMoments(b *batchNorm) (mean, variance *Tensor) {
	x, work := b.x, s.empty(b.x.layout.Packed(b.vector.Type))
	if x.layout.Type != b.vector.Type {
		s.copyInto(work, x)
		x = work
	}
	mean = s.reduceToChannels(op.Mean, x)
	s.runMap(squaredDistanceProgram, nil, x, s.alongChannels(mean, x), work)
	defer s.run.drop(work)
	return mean, s.reduceToChannels(op.Mean, work)
}

// reduceToChannels folds the axes that lie after the channels in memory, and
// then the others, so that x is not copied.
func (s *Scope) reduceToChannels(kind op.Reduction, x *Tensor) *Tensor {
	order, shape := x.layout.Order(), x.Shape()
	at := slices.Index(order[:x.Rank()], 1)
	before, after := order[:at], order[at+1:x.Rank()]
	if sizeOf(&x.layout, before) > 1 && sizeOf(&x.layout, after) > 1 {
		for _, axis := range after {
			shape[axis] = 1
		}
		x = s.reshape(s.reduce(kind, x, after), shape...)
	}
	return s.reduce(kind, x, slices.Concat(before, after))
}

// alongChannels returns a view of a vector that broadcasts along x's channels.
func (s *Scope) alongChannels(vector, x *Tensor) *Tensor {
	l := vector.layout
	for ; l.Rank < x.Rank()-1; l.Rank++ {
		l.Shape[l.Rank], l.Strides[l.Rank] = 1, 1
	}
	return s.alias(vector, l)
}

func (s *Scope) normalizeChannels(b *batchNorm, givenMean, variance *Tensor) *Tensor {
	orConstant := func(t *Tensor, v float64) *Tensor {
		if t == nil {
			return s.full(b.vector, v)
		}
		return t
	}
	// The tape gets a copy of the mean, as a running one may move before Backward.
	x, mean, inverse, gain := b.x, s.empty(b.vector), s.empty(b.vector), s.empty(b.vector)
	s.runMap(channelFactorsProgram, []float64{b.epsilon}, givenMean, variance, orConstant(b.weight, 1), mean, inverse, gain)
	y := s.empty(x.layout.Packed(x.layout.Type))
	s.runMap(normalizeProgram, nil, x, s.alongChannels(mean, x), s.alongChannels(gain, x), s.alongChannels(orConstant(b.bias, 0), x), y)
	if n := s.track(y, x, b.weight, b.bias); n != nil {
		throughMoments := b.training && n.inputs[0].wanted()
		g := batchNormGradient{
			node: n, count: b.count, throughMoments: throughMoments,
			x: n.saveIf(throughMoments || n.inputs[1].wanted(), x), mean: n.save(mean), inverse: n.save(inverse), gain: n.save(gain),
		}
		n.backward = g.backward
	}
	return y
}

type batchNormGradient struct {
	*node
	x, mean, inverse, gain *Tensor
	count                  int
	throughMoments         bool // the mean and the variance came from x
}

var (
	// centredProductProgram takes dy, x and the mean.
	centredProductProgram = expr.Compile(3, in1.Sub(in2).Mul(in0))

	// momentGradientsProgram takes the sums of dy and of its centred products, and one
	// over the deviation. It gives the weight's gradient, and a shift and a slope for dy.
	momentGradientsProgram = expr.Compile(3, in1.Mul(in2), in0.Div(expr.Scalar(0)), in1.Mul(in2).Mul(in2).Div(expr.Scalar(0)))

	batchNormInputProgram = func() *expr.Program {
		dy, x, mean, gain, shift, slope := in0, in1, in2, expr.Input(3), expr.Input(4), expr.Input(5)
		return expr.Compile(6, dy.Sub(shift).Sub(x.Sub(mean).Mul(slope)).Mul(gain))
	}()
)

func (g *batchNormGradient) backward(s *Scope, dy *Tensor) {
	toInput, toWeight, toBias := g.inputs[0], g.inputs[1], g.inputs[2]
	vector, along := g.mean.layout, func(vector *Tensor) *Tensor { return s.alongChannels(vector, dy) }
	var shift, slope *Tensor
	if g.x != nil || toBias.wanted() {
		wide := g.layout.Packed(vector.Type)
		dy = s.conform(dy, wide)
		dBias := s.reduceToChannels(op.Sum, dy)
		s.give(toBias, dBias)
		if g.x != nil {
			products, dWeight := s.empty(wide), s.empty(vector)
			shift, slope = s.empty(vector), s.empty(vector)
			s.runMap(centredProductProgram, nil, dy, g.x, along(g.mean), products)
			s.runMap(momentGradientsProgram, []float64{float64(g.count)}, dBias, s.reduceToChannels(op.Sum, products), g.inverse, dWeight, shift, slope)
			s.run.drop(products)
			s.give(toWeight, dWeight)
		}
	}
	if !toInput.wanted() {
		return
	}
	dx := s.empty(g.layout)
	if g.throughMoments {
		s.runMap(batchNormInputProgram, nil, dy, g.x, along(g.mean), along(g.gain), along(shift), along(slope), dx)
	} else {
		s.runMap(primitives[expr.OpMul], nil, dy, along(g.gain), dx)
	}
	s.give(toInput, dx)
}
