package quant_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
	"github.com/tenon/tenon/quant"
)

func TestPackAndUnpack(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		q := tenon.Quantization{Code: tenon.CodeUint4, Scales: []float32{0.5}, Zeros: []int{7}}
		packed := quant.Pack(s, tenon.FromSlice(s, []int{1, 15, 99}, 1, 3, 1, 1), q)
		dt.Equal(t, s, packed.Data, 0xf1, 0x7f, 0x77, 0x77)
		dt.Equal(t, s, quant.Unpack(s, packed), 1, 15, 15)
		dt.Equal(t, s, s.Dequantize(packed, tenon.Float32), -3, 4, 4)

		sums := quant.Pack(s, tenon.FromSlice(s, []int32{math.MaxInt32, -16777217}, 1, 1, 2, 1), tenon.Quantization{Code: tenon.CodeInt32, Scales: []float32{3}})
		dt.Equal(t, s, quant.Unpack(s, sums), math.MaxInt32, -16777217)
	})
}

func TestCalibrator(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		var c, zeros quant.Calibrator
		c.Observe(s, s.Cast(tenon.FromSlice(s, slices.Repeat([]float32{-1, 2}, 500)), tenon.BFloat16))
		c.Observe(s, tenon.FromSlice(s, []float64{-10, 140}))
		if q := c.MinMax(s, tenon.CodeUint4); q.Scales[0] != 10 || q.Zeros[0] != 1 {
			t.Errorf("min and max gave %+v, want a scale of 10 and a zero point of 1", q)
		}
		if q := c.Percentile(s, tenon.CodeInt8, 99); math.Abs(float64(q.Scales[0])*255/3-1) > 0.01 || q.Zeros[0] != -43 {
			t.Errorf("the percentile gave %+v, want a scale of 3/255 and a zero point of -43", q)
		}
		zeros.Observe(s, s.Zeros(tenon.Float32, 5))
		if q := zeros.MinMax(s, tenon.CodeUint8); q.Scales[0] != 1 || q.Zeros[0] != 0 {
			t.Errorf("zeros gave %+v", q)
		}
	})
}

func floatLayer(s *tenon.Scope) *nn.Conv2D {
	return nn.NewConv2D(s, rand.New(rand.NewPCG(1, 2)), nn.ConvConfig{In: 6, Out: 10, Kernel: 3, Stride: 2, Padding: 1, Groups: 2})
}

func sample(s *tenon.Scope) *tenon.Tensor { return dt.Random(s, 3, 2, 6, 7, 7) }

func calibrated(s *tenon.Scope, x *tenon.Tensor, code tenon.Code) tenon.Quantization {
	var c quant.Calibrator
	c.Observe(s, x)
	return c.MinMax(s, code)
}

func relativeError(s *tenon.Scope, got, want *tenon.Tensor) float64 {
	off := s.Sub(got, want)
	return math.Sqrt(s.Item(s.Sum(s.Mul(off, off))) / s.Item(s.Sum(s.Mul(want, want))))
}

func TestQuantisedLayerFollowsTheFloatOne(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		layer, x := floatLayer(s), sample(s)
		want := layer.Forward(s, x, tenon.ReLU)
		// Each of three roundings is off by up to half a step.
		for code, bound := range map[tenon.Code]float64{tenon.CodeUint4: 3. / 15, tenon.CodeUint8: 3. / 255, tenon.CodeInt8: 3. / 255} {
			for _, output := range []tenon.Quantization{calibrated(s, want, code), {Code: tenon.CodeInt32}} {
				l := quant.NewConv2D(s, layer, code, calibrated(s, x, code), output)
				got := s.Dequantize(l.Forward(s, s.Quantize(x, l.Input), tenon.ReLU), tenon.Float32)
				if off := relativeError(s, got, want); !(off < bound) {
					t.Errorf("%v to %v is off by %v, want less than %v", code, output.Code, off, bound)
				}
			}
		}
	})
}

func TestChannelWithoutWeightsKeepsItsBias(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		layer, x := floatLayer(s), sample(s)
		s.Copy(layer.Weight, s.Zeros(tenon.Float32))
		l := quant.NewConv2D(s, layer, tenon.CodeUint4, calibrated(s, x, tenon.CodeUint4), tenon.Quantization{Code: tenon.CodeInt32})
		dt.Near(t, s, "result", s.Dequantize(l.Forward(s, s.Quantize(x, l.Input)), tenon.Float32), dt.Values(s, layer.Forward(s, x)), 1e-5)
	})
}

func TestFoldBatchNorm(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		layer, norm, x := floatLayer(s), nn.NewBatchNorm(s, 10), sample(s)
		for i, vector := range []*tenon.Tensor{norm.Weight, norm.Bias, norm.RunningMean} {
			s.Copy(vector, dt.Random(s, uint64(i), 10))
		}
		s.Copy(norm.RunningVar, s.Exp(dt.Random(s, 4, 10)))
		for _, layer.Bias = range []*tenon.Tensor{layer.Bias, nil} {
			want := dt.Values(s, norm.Forward(s, layer.Forward(s, x), false))
			dt.Near(t, s, "result", quant.FoldBatchNorm(s, layer, norm).Forward(s, x), want, 1e-5)
		}
	})
}

func TestMisuseNamesTheArgument(t *testing.T) {
	const u4 = tenon.CodeUint4
	unit, dev := tenon.Quantization{Code: u4, Scales: []float32{1}}, dt.Open(t, "cpu")
	newLayer := func(input, output tenon.Quantization) func(*tenon.Scope) {
		return func(s *tenon.Scope) { quant.NewConv2D(s, floatLayer(s), u4, input, output) }
	}
	dt.Fails(t, dev, tenon.ErrArgument, newLayer(tenon.Quantization{Code: u4, Scales: []float32{-1}}, unit), "input", "positive scale")
	dt.Fails(t, dev, tenon.ErrArgument, newLayer(unit, tenon.Quantization{Code: u4, Scales: []float32{1}, Zeros: []int{16}}), "zero point", "16")
	dt.Fails(t, dev, tenon.ErrArgument, func(s *tenon.Scope) { new(quant.Calibrator).MinMax(s, u4) }, "no values")
	dt.Fails(t, dev, tenon.ErrArgument, func(s *tenon.Scope) { new(quant.Calibrator).Percentile(s, u4, 0.999) }, "percentile")
	dt.Fails(t, dev, tenon.ErrArgument, func(s *tenon.Scope) { new(quant.Calibrator).Observe(s, s.Full(tenon.Float32, math.NaN())) }, "NaN")
	dt.Fails(t, dev, tenon.ErrShape, func(s *tenon.Scope) { quant.FoldBatchNorm(s, floatLayer(s), nn.NewBatchNorm(s, 6)) }, "10 channels")
	dt.Fails(t, dev, tenon.ErrArgument, func(s *tenon.Scope) {
		x := sample(s)
		quant.NewConv2D(s, floatLayer(s), u4, unit, unit).Forward(s, s.Quantize(x, calibrated(s, x, u4)))
	}, "was made for")
}
