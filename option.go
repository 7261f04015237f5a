package tenon

import (
	"math/bits"

	"github.com/tenon/tenon/internal/hook"
	"github.com/tenon/tenon/internal/op"
)

// An Option changes what an operator does. Each operator lists those that it
// takes; any other, or one given twice, is an error.
type Option interface {
	apply(*settings) optionSet
}

// An Activation is a function that a product or a convolution applies to its
// result while that is still in registers. It is an [Option].
type Activation uint8

// The activations. The choice of algorithm never changes which form of GELU is used.
const (
	Identity = Activation(op.Identity)
	ReLU     = Activation(op.ReLU)
	GELU     = Activation(op.GELU)
	GELUTanh = Activation(op.GELUTanh)
	SiLU     = Activation(op.SiLU)
)

func (a Activation) String() string { return op.Activation(a).String() }

func (a Activation) apply(s *settings) optionSet {
	s.activation = op.Activation(a)
	return optActivation
}

// Bias adds a vector, with a value for each column, to a product; or a tensor to the scores of [Scope.Attention].
// It gets a gradient. A nil bias adds nothing.
func Bias(b *Tensor) Option { return option{optBias, func(s *settings) { s.bias = b }} }

// Residual adds a tensor that broadcasts to the result, before the activation.
func Residual(r *Tensor) Option { return option{optResidual, func(s *settings) { s.residual = r }} }

// Alpha scales a product, before anything is added to it.
func Alpha(alpha float64) Option { return option{optAlpha, func(s *settings) { s.alpha = alpha }} }

// OutputType gives a product of a half type a [Float32] result.
func OutputType(t DType) Option { return option{optOutputType, func(s *settings) { s.outputType = t }} }

// Into overwrites c with the result of a product or a convolution, and the operator returns c. The old
// values are never read. c has the result's shape, may be a view, and must not overlap an operand.
// If a gradient is to flow through the result, c must be neither a view nor a kept tensor.
func Into(c *Tensor) Option { return option{optInto, func(s *settings) { s.into = c }} }

// AddTo is [Into], but adds the result, after its activation, to what c holds.
func AddTo(c *Tensor) Option {
	return option{optInto, func(s *settings) { s.into, s.accumulate = c, true }}
}

// Save also stores what the activation's gradient needs, for [Derivative]. For
// ReLU that is a [Uint8] mask: bit n%8 of byte n/8 in each row is set unless
// the activation's input was 0 or less, and rows are padded to 16 bytes. For the
// others it is that input. [Scope.Backward] cannot pass through the saved tensor.
func Save(saved **Tensor) Option { return option{optSave, func(s *settings) { s.save = saved }} }

// Derivative multiplies a product by an activation's derivative, from what
// [Save] stored, in place of applying an activation.
func Derivative(a Activation, saved *Tensor) Option {
	return option{optDerivative, func(s *settings) { s.derivative, s.saved = op.Activation(a), saved }}
}

// SumA has a product also write its first operand, summed over K, to sum: the gradient of a bias. With
// [AddTo], it adds to sum. A sum of [M] gets the total over the whole batch, and one of [batch..., M] gets
// each matrix's own. In general, the batch axes that sum lacks, or has with length 1, are summed over.
// The sum has no gradient.
func SumA(sum *Tensor) Option {
	return option{optSum, func(s *settings) { s.sumOf, s.sum = op.SumA, sum }}
}

// SumB is [SumA] for the second operand, and a sum of [N] or [batch..., N].
func SumB(sum *Tensor) Option {
	return option{optSum, func(s *settings) { s.sumOf, s.sum = op.SumB, sum }}
}

// Stride sets a window's step: one value, or one for each spatial axis.
func Stride(steps ...int) Option { return option{optStride, func(s *settings) { s.stride = steps }} }

// Dilation sets the distance between a window's taps: one value, or one for each spatial axis.
func Dilation(steps ...int) Option {
	return option{optDilation, func(s *settings) { s.dilation = steps }}
}

// Padding pads the input: one value; one for each spatial axis; or, as in ONNX,
// the start of each axis and then the end of each (top, left, bottom, right).
func Padding(sizes ...int) Option { return option{optPadding, func(s *settings) { s.padding = sizes }} }

// OutputPadding lengthens the end of a transposed convolution's result: one
// value, or one for each spatial axis.
func OutputPadding(sizes ...int) Option {
	return option{optOutputPadding, func(s *settings) { s.outputPadding = sizes }}
}

// Groups splits a convolution's channels into groups that do not meet, or
// [Scope.SelfAttention]'s heads into groups that share keys and values.
func Groups(n int) Option { return option{optGroups, func(s *settings) { s.groups = n }} }

// CeilMode lets a last pooling window hang over the end of the input.
func CeilMode() Option { return option{name: optCeilMode} }

// ExcludePadding makes average pooling divide by the number of real inputs alone.
func ExcludePadding() Option { return option{name: optExcludePadding} }

// WrapNegative makes a gather or a scatter add the axis's length to a negative index, once.
func WrapNegative() Option { return option{name: optWrapNegative} }

// MatchOuter gives each position before a gather's axis a list of indices of its own.
func MatchOuter() Option { return option{name: optMatchOuter} }

// Causal lets attention's query i see only the keys up to i + offset. An offset
// of 0 is PyTorch's is_causal; with a cache, it is the number of earlier keys.
func Causal(offset int) Option { return option{optCausal, func(s *settings) { s.offset = offset }} }

// Mask hides keys from attention's queries. It broadcasts to [Batch, Heads,
// Queries, Keys]. A [Bool] mask hides where it is false; one of q's type, or
// [Float32] for a half type, is added to the scores, hides where it is −Inf, and
// gets no gradient; use [Bias] for values that are learned.
func Mask(m *Tensor) Option { return option{optMask, func(s *settings) { s.mask = m }} }

// Shift sets what [Scope.Gate] subtracts.
func Shift(shift float64) Option { return option{optShift, func(s *settings) { s.shift = shift }} }

// Algorithm forces an algorithm for this call, but not for its gradient; see
// [Policy] for that, and [Scope.Explain] for the names.
func Algorithm(name string) Option {
	return option{optAlgorithm, func(s *settings) { s.algorithm = name }}
}

type optionSet uint64

const (
	optActivation optionSet = 1 << iota
	optBias
	optResidual
	optAlpha
	optOutputType
	optInto
	optSave
	optDerivative
	optSum
	optStride
	optDilation
	optPadding
	optOutputPadding
	optGroups
	optCeilMode
	optExcludePadding
	optWrapNegative
	optMatchOuter
	optPadMode
	optPadValue
	optInterpolation
	optAlignCorners
	optAntialias
	optCombine
	optExcludeSelf
	optCausal
	optMask
	optExclusive
	optReverse
	optDescending
	optSmallest
	optInterleaved
	optWindow
	optSoftCap
	optHeadsNormed
	optRotated
	optReplacement
	optShift
	optAlgorithm
	optExpression
	optPlainSoftmax
	optDropout
	optReduction
	optLabelSmoothing
	optClassWeights
	optPositiveWeight
	optIntoEach
	optRMSNormed
	optGated
	optExact
	optGuardedSoftmax
	optScaleQueries
	optCheckOverflow
)

var optionNames = [...]string{
	"an activation", "Bias", "Residual", "Alpha", "OutputType", "Into or AddTo", "Save", "Derivative", "SumA or SumB", "Stride", "Dilation",
	"Padding", "OutputPadding", "Groups", "CeilMode", "ExcludePadding", "WrapNegative", "MatchOuter",
	"a padding mode", "PadValue or PadWith", "an interpolation", "AlignCorners", "Antialias", "a way to combine", "ExcludeSelf",
	"Causal", "Mask",
	"Exclusive", "Reverse", "Descending", "Smallest", "Interleaved", "Window", "SoftCap", "HeadsNormed", "Rotated", "Replacement",
	"Shift", "Algorithm",
	"an expression", "PlainSoftmax", "Dropout", "a reduction", "LabelSmoothing", "ClassWeights", "PositiveWeight", "IntoEach or AddToEach",
	"RMSNormed", "Gated", "Exact", "GuardedSoftmax", "ScaleQueries", "CheckOverflow",
}

func (set optionSet) String() string { return optionNames[bits.TrailingZeros64(uint64(set))] }

type option struct {
	name optionSet
	set  func(*settings)
}

func (o option) apply(s *settings) optionSet {
	if o.set != nil {
		o.set(s)
	}
	return o.name
}

// settings is the sum of a call's options.
type settings struct {
	queryScale                       float64
	spatial                          spatialSettings
	cached                           cachedSettings
	given                            optionSet
	activation, derivative           op.Activation
	bias, residual, into, saved, sum *Tensor
	mask, randomState, lossWeights   *Tensor
	inputNorm                        *Tensor
	inputEpsilon                     float64
	intoEach                         []*Tensor
	reduction                        Reduction
	smoothing, dropout               float64
	expression                       *hook.Expression // whose first input is left for the result
	save                             **Tensor
	sumOf                            op.SumOf
	accumulate                       bool
	alpha, shift                     float64
	outputType                       DType
	stride, dilation                 []int
	padding, outputPadding           []int
	groups, offset                   int
	algorithm                        string
}

func (o *settings) has(set optionSet) bool { return o.given&set != 0 }

// readOptions reads a call's options. The result is good until the next operator.
func (s *Scope) readOptions(options []Option, allowed optionSet) *settings {
	o := &s.run.settings
	*o = settings{alpha: 1, shift: 0.5, groups: 1}
	for _, option := range options {
		if option == nil {
			continue
		}
		switch name := option.apply(o); {
		case name&allowed == 0:
			s.fail(ErrArgument, "it does not take %v as an option", name)
		case o.has(name):
			s.fail(ErrArgument, "%v is given twice", name)
		default:
			o.given |= name
		}
	}
	if max(o.activation, o.derivative) > op.SiLU {
		s.fail(ErrArgument, "%v is not an activation", max(o.activation, o.derivative))
	}
	if o.has(optInto) && o.into == nil || o.has(optSave) && o.save == nil || o.has(optDerivative) && o.saved == nil || o.has(optSum) && o.sum == nil {
		s.fail(ErrArgument, "an option's tensor is nil")
	}
	if o.has(optExpression) && o.has(optActivation|optSave|optDerivative) {
		s.fail(ErrArgument, "an expression takes the place of an activation, of Save and of Derivative")
	}
	s.optional(o.bias, o.residual, o.into, o.saved, o.sum, o.mask, o.randomState, o.lossWeights)
	return o
}
