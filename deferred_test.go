package tenon_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

// A smallLayer is a quantised convolution between floats, with a pooling.
type smallLayer struct {
	input, output tenon.Quantization
	filter        tenon.Quantized
	pool          []tenon.Option
}

func newSmallLayer(s *scope, code tenon.Code) smallLayer {
	low, high := code.Range()
	centred := quantization(code, 2/float32(high-low), (low+high+1)/2)
	return smallLayer{input: centred, output: quantization(code, 8/float32(high-low), low+3), filter: s.Quantize(randomFloats(s, 1, 11, 11, 3, 3), centred)}
}

func randomFloats(s *scope, seed uint64, shape ...int) *tensor {
	return s.Cast(dt.Random(s, seed, shape...), tenon.Float32)
}

func smallImages(s *scope) *tensor { return s.Permute(randomFloats(s, 2, 3, 6, 7, 11), 0, 3, 1, 2) }

// stages returns the result of each of the layer's operators. It shows each but the last to visit before the next operator runs.
func (l smallLayer) stages(s *scope, x *tensor, visit func(stage int, t *tensor)) []*tensor {
	in := s.Quantize(x, l.input)
	visit(0, in.Data)
	out := s.QuantizedConv2D(in, l.filter, nil, l.output, tenon.Padding(1))
	visit(1, out.Data)
	floats := s.Dequantize(out, tenon.Float32)
	visit(2, floats)
	pooled := s.MaxPool2D(floats, 2, 2, l.pool...)
	visit(3, pooled)
	return []*tensor{in.Data, out.Data, floats, pooled, s.Reshape(pooled, x.Dim(0), -1)}
}

func leaveAlone(int, *tensor) {}

// eagerValues reads each result before the next operator begins, so that no two share their work.
func (l smallLayer) eagerValues(s *scope, x *tensor) (values [][]float64) {
	for _, t := range l.stages(s, x, func(_ int, t *tensor) { dt.Values(s, t) }) {
		values = append(values, dt.Values(s, t))
	}
	return values
}

func sameStages(t *testing.T, s *scope, name string, got []*tensor, want [][]float64) {
	t.Helper()
	for stage := range slices.Backward(got) {
		if !slices.Equal(dt.Values(s, got[stage]), want[stage]) {
			t.Errorf("%s: the result of operator %d differs", name, stage)
		}
	}
}

func TestSharedLaunchesGiveTheSameResults(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		x := smallImages(s)
		for _, code := range narrowCodes {
			l := newSmallLayer(s, code)
			for _, l.pool = range [][]tenon.Option{nil, {tenon.Stride(1), tenon.Padding(1)}, {tenon.CeilMode()}, {tenon.Dilation(2)}} {
				want := l.eagerValues(s, x)
				for interrupted := range 1 << 4 {
					sameStages(t, s, fmt.Sprint(code, l.pool, interrupted), l.stages(s, x, func(stage int, _ *tensor) {
						if interrupted>>stage&1 != 0 {
							s.Zeros(tenon.Float32, 1)
						}
					}), want)
				}
				graph := s.Capture(func(s *scope, in ...*tensor) []*tensor { return l.stages(s, in[0], leaveAlone) }, x)
				sameStages(t, s, fmt.Sprint(code, l.pool, "replayed"), s.Replay(graph, x), want)
				graph.Free()
			}
		}
	})
}

func TestSmallLayerTakesFewLaunches(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		l, x := newSmallLayer(s, tenon.CodeUint4), smallImages(s)
		var got []string
		for _, call := range s.Trace(func() { l.stages(s, x, leaveAlone) }) {
			got = append(got, call.Family)
		}
		want := []string{"quantized-layer"}
		if s.Device().Name() == "cpu" {
			want = []string{"recoding", "quantized-conv", "recoding", "elementwise"}
		}
		if !slices.Equal(got, want) {
			t.Errorf("the launches are %v, want %v", got, want)
		}
	})
}

func TestDeferredWorkSeesItsOperandsAsTheyWere(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		l := newSmallLayer(s, tenon.CodeUint4)
		want := l.eagerValues(s, smallImages(s))
		for name, spoil := range map[string]func(*tensor){
			"overwritten": func(t *tensor) { s.Copy(t, s.Zeros(t.Type(), t.Shape()...)) },
			"freed": func(t *tensor) {
				t.Free()
				s.Zeros(t.Type(), t.Shape()...) // This may get the same memory.
			},
		} {
			for stage := range 4 {
				operands := []*tensor{smallImages(s)}
				got := l.stages(s, operands[0], func(at int, t *tensor) {
					if operands = append(operands, t); at == stage {
						spoil(operands[at])
					}
				})
				if stage == 3 {
					spoil(got[1])
				}
				for later := max(stage, 2); later < len(got); later++ {
					if !slices.Equal(dt.Values(s, got[later]), want[later]) {
						t.Errorf("with an operand %s after operator %d, the result of operator %d differs", name, stage, later)
					}
				}
			}
		}
	})
}

func TestDeferredResultsAreFilledForEveryReader(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		var kept *tensor
		var want [][]float64
		dt.Do(t, dev, func(s *scope) {
			l, x := newSmallLayer(s, tenon.CodeUint4), smallImages(s)
			want = l.eagerValues(s, x)
			unfilled := func(s *scope) *tensor { return l.stages(s, x, leaveAlone)[2] }

			l.stages(s, x, func(stage int, y *tensor) {
				if first := fmt.Sprintf("%+v", y); !slices.Equal(dt.Values(s, y), want[stage]) || first != fmt.Sprintf("%+v", y) {
					t.Errorf("the result of operator %d prints as %s", stage, first)
				}
			})

			outside := []*tensor{unfilled(s), unfilled(s)}
			graph := s.Capture(func(s *scope, _ ...*tensor) []*tensor {
				return []*tensor{s.Scale(outside[0], 1), s.MaxPool2D(outside[1], 2, 2)}
			})
			defer graph.Free()
			sameStages(t, s, "used by a capture", outside, [][]float64{want[2], want[2]})
			sameStages(t, s, "replayed", s.Replay(graph), want[2:4])

			factor, closed := s.Parameter(s.Full(tenon.Float32, 1, x.Dim(0), 11, 6, 7)), unfilled(s)
			defer factor.Free()
			s.Backward(s.Sum(s.Recompute(func(s *scope, _ ...*tensor) []*tensor { return []*tensor{s.Mul(factor, closed)} })[0]))
			dt.Equal(t, s, s.Grad(factor), want[2]...)

			s.Nested(func(s *scope) { kept = s.Keep(unfilled(s)) })
		})
		defer kept.Free()
		dt.Do(t, dev, func(s *scope) { dt.Equal(t, s, kept, want[2]...) })
	})
}

func TestDeferredWorkHoldsNoMemoryAfterItsScope(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		before := dev.Memory().InUse
		for _, fails := range []bool{false, true} {
			err := dt.Try(t, dev, func(s *scope) {
				l, x := newSmallLayer(s, tenon.CodeUint4), smallImages(s)
				l.stages(s, x, leaveAlone)
				in := s.Quantize(x, l.input)
				if fails {
					in.Channels++
				}
				s.Dequantize(s.QuantizedConv2D(in, l.filter, nil, l.output), tenon.Float32)
			})
			if after := dev.Memory().InUse; (err != nil) != fails || after != before {
				t.Errorf("%d bytes are in use after the error %v, want %d", after, err, before)
			}
		}
	})
}

func TestUnreadConvolutionReportsItsOverflow(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		dt.Fails(t, dev, tenon.ErrOverflow, func(s *scope) {
			l, bias := newSmallLayer(s, tenon.CodeUint4), s.Full(tenon.Int32, math.MaxInt32)
			s.QuantizedConv2D(s.Quantize(smallImages(s), l.input), l.filter, bias, l.output)
		})
	})
}
