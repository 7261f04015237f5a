package quant

import (
	"errors"
	"math"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/hook"
	"github.com/tenon/tenon/nn"
)

// Conv2D is a convolution layer on integers. Its tensors belong to the device, as if kept.
type Conv2D struct {
	Filter tenon.Quantized // [Out, In/groups, KH, KW]
	Bias   *tenon.Tensor   // Int32 [Out] or [Out, 1, 1], or nil
	// Input is the form that the layer takes, and Output the one that it gives.
	Input, Output tenon.Quantization
	Options       []tenon.Option // stride, padding, dilation, groups and perhaps ReLU
}

// NewConv2D returns a float layer with its filter in the given code, with a scale
// for each output channel. An output of Quantization{Code: CodeInt32} leaves the
// sums as they are.
func NewConv2D(s *tenon.Scope, layer *nn.Conv2D, filter tenon.Code, input, output tenon.Quantization) *Conv2D {
	const name = "NewConv2D"
	needNarrow(name, "the filter's code", filter)
	checkFloatLayer(name, layer)
	if len(input.Scales) != 1 || !(input.Scales[0] > 0) {
		fail(name, tenon.ErrArgument, "the input must have one positive scale, not %v", input.Scales)
	}
	l := &Conv2D{Input: input, Output: output, Options: slices.Clone(layer.Options)}
	weights, biases := finiteValues(s, name, "the layer's Weight", layer.Weight), make([]float32, layer.Weight.Dim(0))
	if layer.Bias != nil {
		biases = finiteValues(s, name, "the layer's Bias", layer.Bias)
	}
	q, steps := fitFilter(filter, weights, biases, float64(input.Scales[0]))
	s.Infer(func(s *tenon.Scope) {
		if l.Filter = s.Quantize(layer.Weight, q); layer.Bias != nil {
			l.Bias = tenon.FromSlice(s, steps, len(steps), 1, 1)
		}
		l.check(s)
		l.keep(s)
	})
	return l
}

// mostBiasSteps leaves room in an int32 for the sum.
const mostBiasSteps = 1 << 24

// fitFilter returns each output channel's scale and zero point, and its bias in steps of its sums.
func fitFilter(code tenon.Code, weights, biases []float32, inputScale float64) (q tenon.Quantization, biasSteps []int32) {
	q.Code = code
	least, most := code.Range()
	for channel, bias := range biases {
		size := len(weights) / len(biases)
		low, high := extremes(weights[channel*size:][:size])
		// A channel whose weights are nothing beside its bias must still hold the bias.
		floor := max(float32(math.Abs(float64(bias))/inputScale/mostBiasSteps), leastScale)
		// The kernels are fastest on 8-bit weights that are centred. Four bits cannot spare the steps.
		zero := (least + most + 1) / 2
		scale := max(max(-low, high)/float32(most-zero), floor)
		if code == tenon.CodeUint4 {
			scale = max(stepFor(code, low, high), floor)
			zero = zeroFor(code, low, scale)
		}
		q.Scales, q.Zeros = append(q.Scales, scale), append(q.Zeros, zero)
		biasSteps = append(biasSteps, int32(math.RoundToEven(float64(bias)/inputScale/float64(scale))))
	}
	return q, biasSteps
}

// Forward applies the layer to x of [N, In, H, W], which has the scale of Input.
// It takes further options of [tenon.Scope.QuantizedConv2D], such as [tenon.ReLU].
func (l *Conv2D) Forward(s *tenon.Scope, x tenon.Quantized, options ...tenon.Option) tenon.Quantized {
	if !slices.Equal(x.Scales, l.Input.Scales) {
		fail("Conv2D.Forward", tenon.ErrArgument, "the input has the scale %v, but the layer was made for %v", x.Scales, l.Input.Scales)
	}
	return s.QuantizedConv2D(x, l.Filter, l.Bias, l.Output, slices.Concat(l.Options, options)...)
}

// check runs the layer on an empty batch, which meets every rule of the operator.
func (l *Conv2D) check(s *tenon.Scope) hook.Conv {
	c := hook.ReadConv(s, "quant.Conv2D", l.Options)
	if l.Filter.Data == nil {
		fail("Conv2D", tenon.ErrArgument, "the layer has no Filter")
	}
	s.Infer(func(s *tenon.Scope) {
		filter := l.Filter.Shape()
		span := func(axis int) int { return max((filter[2+axis]-1)*c.Dilation[axis]+1, 1) }
		l.Forward(s, s.Quantize(s.Zeros(tenon.Float32, 0, max(filter[1]*c.Groups, 0), span(0), span(1)), l.Input))
	})
	return c
}

// tryCheck is check for a layer that is data, and not a mistake in the program.
func (l *Conv2D) tryCheck(s *tenon.Scope) (c hook.Conv, err error) {
	defer func() {
		recovered := recover()
		e, _ := recovered.(*tenon.Error)
		if e != nil && (errors.Is(e, tenon.ErrShape) || errors.Is(e, tenon.ErrType) || errors.Is(e, tenon.ErrArgument)) {
			err = e.Err
		} else if recovered != nil {
			panic(recovered)
		}
	}()
	return l.check(s), nil
}

func (l *Conv2D) keep(s *tenon.Scope) {
	if s.Keep(l.Filter.Data); l.Bias != nil {
		s.Keep(l.Bias)
	}
}

func checkFloatLayer(name string, layer *nn.Conv2D) {
	switch {
	case layer == nil || layer.Weight == nil:
		fail(name, tenon.ErrArgument, "the layer, or its Weight, is nil")
	case layer.Weight.Rank() != 4:
		fail(name, tenon.ErrShape, "the layer's Weight must be [Out, In/groups, KH, KW], not %v", layer.Weight.Shape())
	case layer.Bias != nil && !slices.Equal(layer.Bias.Shape(), layer.Weight.Shape()[:1]):
		fail(name, tenon.ErrShape, "the layer's Bias must be [%d], not %v", layer.Weight.Dim(0), layer.Bias.Shape())
	}
}

// FoldBatchNorm returns a new layer that gives what norm, with its running
// statistics, gives for the result of layer.
func FoldBatchNorm(s *tenon.Scope, layer *nn.Conv2D, norm *nn.BatchNorm) *nn.Conv2D {
	const name = "FoldBatchNorm"
	checkFloatLayer(name, layer)
	channels := layer.Weight.Dim(0)
	switch {
	case norm == nil || norm.RunningMean == nil:
		fail(name, tenon.ErrArgument, "the batch norm, or its RunningMean, is nil")
	case norm.RunningMean.Len() != channels:
		fail(name, tenon.ErrShape, "the layer gives %d channels, but the batch norm is for %d", channels, norm.RunningMean.Len())
	case hook.ReadConv(s, "quant."+name, layer.Options).ReLU:
		fail(name, tenon.ErrArgument, "a batch norm cannot be folded through the ReLU in the layer's Options")
	}
	folded := &nn.Conv2D{Options: slices.Clone(layer.Options)}
	s.Infer(func(s *tenon.Scope) {
		// The bias is normalised as any value is, and the filter is only scaled.
		zeros := s.Zeros(layer.Weight.Type(), channels)
		bias := layer.Bias
		if bias == nil {
			bias = zeros
		}
		bias = s.Reshape(norm.Forward(s, s.Unsqueeze(bias, 0), false), channels)
		weight := s.BatchNorm(s.Transpose(layer.Weight, 0, 1), norm.Weight, nil, zeros, norm.RunningVar, norm.Epsilon)
		folded.Weight, folded.Bias = s.Parameter(s.Transpose(weight, 0, 1)), s.Parameter(bias)
	})
	return folded
}
