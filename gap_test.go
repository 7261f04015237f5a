package tenon_test

import (
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
)

func copied(s *scope, dst, src *tensor) *tensor {
	s.Copy(dst, src)
	return dst
}

func triple(s *scope, in []*tensor) []*tensor { return []*tensor{s.Scale(in[0], 3)} }

// triplesOffTheTape compute 3·p, for p of [1, 1, 1, 1], by ways that have no derivative.
var triplesOffTheTape = map[string]func(s *scope, p *tensor) *tensor{
	"Copy":             func(s *scope, p *tensor) *tensor { return copied(s, f32(s, 1), s.Reshape(s.Scale(p, 3), 1)) },
	"Copy, then Scale": func(s *scope, p *tensor) *tensor { return s.Scale(copied(s, f32(s, 1, 1, 1, 1), p), 3) },
	"Copy, kept":       func(s *scope, p *tensor) *tensor { return copied(s, s.Keep(f32(s, 1, 1, 1, 1)), s.Scale(p, 3)) },
	"Copy, into a view": func(s *scope, p *tensor) *tensor {
		whole := s.Zeros(tenon.Float32, 2, 1, 1, 1)
		s.Copy(s.Slice(whole, 0, 1, 2), s.Scale(p, 3))
		s.Copy(s.Slice(whole, 0, 0, 1), s.Zeros(tenon.Float32))
		return whole
	},
	"Copy, under the tape": func(s *scope, p *tensor) *tensor {
		y := s.Neg(p)
		s.Copy(s.Detach(y), s.Scale(p, 3))
		return y
	},
	"Copy, as a mask": func(s *scope, p *tensor) *tensor {
		return s.Attention(p, p, s.Scale(p, 3), tenon.Mask(copied(s, f32(s, 1, 1, 1, 1), p)))
	},
	"MatMul's Save": func(s *scope, p *tensor) (before *tensor) {
		s.MatMul(p, s.Full(tenon.Float32, 3, 1, 1), tenon.GELU, tenon.Save(&before))
		return before
	},
	"Replay": func(s *scope, p *tensor) *tensor {
		return replayOnce(s, func(s *scope, _ ...*tensor) []*tensor { return []*tensor{s.Scale(p, 3)} })[0]
	},
	"Replay, into kept state": func(s *scope, p *tensor) *tensor {
		state := s.Keep(f32(s, 1, 1, 1, 1))
		replayOnce(s, func(s *scope, _ ...*tensor) []*tensor { s.Copy(state, s.Scale(p, 3)); return nil })
		return state
	},
	"Copy, then a replay": func(s *scope, p *tensor) *tensor {
		return replayOnce(s, func(s *scope, in ...*tensor) []*tensor { return triple(s, in) }, copied(s, f32(s, 1, 1, 1, 1), p))[0]
	},
	"Quantize": func(s *scope, p *tensor) *tensor {
		return s.Dequantize(s.Quantize(s.Scale(p, 3), tenon.Quantization{Code: tenon.CodeUint4, Scales: []float32{1}}), tenon.Float32)
	},
	"Apply": func(s *scope, p *tensor) *tensor { return s.Apply(tenon.Operator{Forward: triple}, p)[0] },
	"Apply, with a closure": func(s *scope, p *tensor) *tensor {
		return s.Apply(tenon.Operator{
			Forward:  func(s *scope, in []*tensor) []*tensor { return []*tensor{s.Mul(in[0], p)} },
			Backward: func(s *scope, _, _, dy []*tensor) []*tensor { return []*tensor{s.Mul(dy[0], p)} },
		}, s.Full(tenon.Float32, 3, 1, 1, 1, 1))[0]
	},
	"RunGo": func(s *scope, p *tensor) *tensor {
		y := s.Empty(tenon.Float32, 1)
		s.RunGo([]*tensor{p}, []*tensor{y}, func(in, out []tenon.Buffer) error {
			tenon.Elements[float32](out[0])[0] = 3 * tenon.Elements[float32](in[0])[0]
			return nil
		})
		return y
	},
}

func TestGradientIsWholeOrAnError(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		for name, f := range triplesOffTheTape {
			if name == "RunGo" && dev.Name() != "cpu" {
				continue
			}
			t.Run(name, func(t *testing.T) {
				var p *tensor
				dt.Do(t, dev, func(s *scope) { p = s.Parameter(f32(s, 1, 1, 1, 1)) })
				dt.Fails(t, dev, tenon.ErrGradient, func(s *scope) {
					y := s.Sum(f(s, p))
					dt.Equal(t, s, y, 3)
					s.Backward(s.Add(y, s.Sum(p)))
				}, "flow back through", "Detach")
				dt.Fails(t, dev, tenon.ErrGradient, func(s *scope) { s.Backward(s.Sum(f(s, p))) }, "flow back through")
				dt.Do(t, dev, func(s *scope) {
					var inferred *tensor
					s.Infer(func(s *scope) { inferred = s.Return(s.Sum(f(s, p))) })
					constants := s.Add(inferred, s.Add(s.Sum(s.Detach(f(s, p))), s.Sum(f(s, s.Detach(p)))))
					s.Backward(s.Mul(constants, s.Sum(p)))
					dt.Equal(t, s, s.Grad(p), 9)
				})
			})
		}
	})
}

func TestGapsInsideAGraphAreErrorsToo(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		dt.Fails(t, dev, tenon.ErrGradient, func(s *scope) {
			p := s.Parameter(f32(s))
			inner := s.Capture(func(s *scope, _ ...*tensor) []*tensor { return []*tensor{s.Scale(p, 3)} })
			s.Capture(func(s *scope, _ ...*tensor) []*tensor { s.Backward(s.Add(s.Replay(inner)[0], p)); return nil })
		}, "through Replay")
		dt.Fails(t, dev, tenon.ErrGradient, func(s *scope) {
			p := s.Parameter(f32(s))
			replayOnce(s, func(s *scope, in ...*tensor) []*tensor { s.Backward(s.Add(in[0], p)); return nil }, copied(s, f32(s), p))
		}, "through Copy")
	})
}

func TestStateBetweenStepsIsAConstant(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		p, state := s.Parameter(s.Full(tenon.Float32, 2)), s.Keep(f32(s))
		step := func(s *scope, _ ...*tensor) []*tensor {
			h := s.Mul(s.Scale(state, 1), p)
			s.Copy(state, h)
			s.ClearGrad(p)
			s.Backward(h)
			return []*tensor{h}
		}
		graph := s.Capture(step)
		for _, want := range []float64{1, 4} {
			step(s)
			dt.Equal(t, s, s.Grad(p), want)
			h := s.Replay(graph)[0]
			dt.Equal(t, s, s.Grad(p), 2*want)
			s.ClearGrad(p)
			s.Backward(s.Mul(h, p))
			dt.Equal(t, s, s.Grad(p), 4*want)
		}
	})
}

func TestWhatClosesAGap(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		var p, kept *tensor
		dt.Do(t, dev, func(s *scope) {
			p = s.Parameter(s.Full(tenon.Float32, 2, 1, 1))
			kept = copied(s, s.Keep(f32(s, 1, 1)), p)
		})
		dt.Do(t, dev, func(s *scope) {
			withGap := func() *tensor { return copied(s, f32(s, 1, 1), p) }
			for name, two := range map[string]*tensor{
				"the end of the Do": kept,
				"overwriting":       copied(s, withGap(), s.Full(tenon.Float32, 2)),
				"Into":              s.MatMul(kept, f32(s, 1, 1), tenon.Into(withGap())),
				"a parameter":       copied(s, s.Parameter(withGap()), p),
				"an integer":        s.Cast(s.Cast(withGap(), tenon.Int32), tenon.Float32),
			} {
				s.ClearGrad(p)
				s.Backward(s.Mul(two, p))
				dt.Near(t, s, name, s.Grad(p), []float64{2}, 0)
			}
		})
	})
}

func TestSetRateInACaptureIsRefused(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		dt.Fails(t, dev, tenon.ErrCapture, func(s *scope) {
			opt := nn.NewSGD(s, s.Parameter(f32(s)), 1, 0)
			s.Capture(func(s *scope, _ ...*tensor) []*tensor { opt.SetRate(s, 2); return nil })
		}, "SetRate", "Rate()")
	})
}
