package tenon_test

import (
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/fuse"
	dt "github.com/tenon/tenon/internal/devicetest"
)

// usesOfAGoValue give v·x, with v in the different places where a recording can hold it.
var usesOfAGoValue = map[string]func(s *scope, x *tensor, v float64) *tensor{
	"a scalar":  func(s *scope, x *tensor, v float64) *tensor { return s.Scale(x, v) },
	"an option": func(s *scope, x *tensor, v float64) *tensor { return s.MatMul(x, f32(s, 1, 1), tenon.Alpha(v)) },
	"an upload": func(s *scope, x *tensor, v float64) *tensor {
		return s.Mul(x, tenon.FromSlice(s, []float32{float32(v)}))
	},
	"a shape":    func(s *scope, x *tensor, v float64) *tensor { return s.Mul(x, s.Sum(f32(s, int(v)))) },
	"a position": func(s *scope, x *tensor, v float64) *tensor { return s.Mul(x, s.Slice(ramp(s), 0, int(v), int(v)+1)) },
	"a choice": func(s *scope, x *tensor, v float64) *tensor {
		return s.Mul(x, map[float64]*tensor{1: f32(s), 20: s.Full(tenon.Float32, 20)}[v])
	},
	"an expression": func(s *scope, x *tensor, v float64) *tensor {
		k, _ := fuse.Parse(map[float64]string{1: "x * 1", 20: "x * 20"}[v])
		return k.Apply(s, x)
	},
}

func ramp(s *scope) *tensor {
	values := make([]float32, 32)
	for i := range values {
		values[i] = float32(i)
	}
	return tenon.FromSlice(s, values)
}

func TestEveryRecordingOfAGraphDoesTheSameWork(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		for name, times := range usesOfAGoValue {
			t.Run(name, func(t *testing.T) {
				var p *tensor
				var graph *tenon.Graph
				v := 1.0
				dt.Do(t, dev, func(s *scope) {
					p = s.Parameter(f32(s, 1, 1))
					graph = s.Capture(func(s *scope, _ ...*tensor) []*tensor {
						y := times(s, p, v)
						s.Backward(y)
						return []*tensor{y}
					})
				})
				inlined := func(s *scope, _ ...*tensor) []*tensor { return s.Replay(graph) }
				v = 20
				dt.Do(t, dev, func(s *scope) { dt.Equal(t, s, s.Replay(graph)[0], 1) })
				dt.Fails(t, dev, tenon.ErrCapture, func(s *scope) { s.Replay(graph) }, "no longer does the same work")
				dt.Fails(t, dev, tenon.ErrCapture, func(s *scope) { s.Capture(inlined) }, "no longer does the same work")
				v = 1
				dt.Do(t, dev, func(s *scope) {
					dt.Equal(t, s, s.Replay(graph)[0], 1)
					dt.Equal(t, s, replayOnce(s, inlined)[0], 1)
					dt.Equal(t, s, s.Grad(p), 3)
				})
			})
		}
	})
}

func TestLaterRecordingsRunTheFirstOnesGoCode(t *testing.T) {
	dt.Do(t, dt.Open(t, "cpu"), func(s *scope) {
		p, v := s.Parameter(f32(s)), float32(1)
		graph := s.Capture(func(s *scope, _ ...*tensor) []*tensor {
			y, recorded := s.Empty(tenon.Float32), v
			s.RunGo(nil, []*tensor{y}, func(_, out []tenon.Buffer) error { tenon.Elements[float32](out[0])[0] = recorded; return nil })
			s.Backward(s.Mul(p, y))
			return nil
		})
		v = 20
		s.Replay(graph)
		s.Replay(graph)
		replayOnce(s, func(s *scope, _ ...*tensor) []*tensor { return s.Replay(graph) })
		dt.Equal(t, s, s.Grad(p), 3)
	})
}

func TestTheOrderOfIndependentWorkIsNoChange(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		weights, parameters := f32(s, 64, 64), map[float64]*tensor{}
		for i := range 20 {
			parameters[float64(i)] = s.Parameter(f32(s, 8, 64))
		}
		graph := s.Capture(func(s *scope, _ ...*tensor) []*tensor {
			for factor, p := range parameters {
				s.Backward(s.Scale(s.Sum(s.MatMul(p, weights)), factor))
			}
			return nil
		})
		s.Replay(graph)
		s.Replay(graph)
		dt.Equal(t, s, s.Max(s.Grad(parameters[3])), 2*3*64)
	})
}

func TestLongRecordingsReuseMemory(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		const steps = 10_000
		graph := s.Capture(func(s *scope, _ ...*tensor) []*tensor {
			x := f32(s, 4096)
			for range steps {
				x = s.AddScalar(x, 1)
			}
			return []*tensor{s.Max(x)}
		})
		dt.Equal(t, s, s.Replay(graph)[0], steps+1)
		if peak := s.Device().Memory().Peak; peak > 1000*steps {
			t.Errorf("the peak was %d bytes", peak)
		}
	})
}

func TestARecordingCountsAgainstTheMemoryLimit(t *testing.T) {
	dev := dt.Open(t, "cpu", tenon.WithMemoryLimit(megabyte))
	dt.Fails(t, dev, tenon.ErrOutOfMemory, func(s *scope) {
		s.Capture(func(s *scope, _ ...*tensor) []*tensor {
			for range 10_000 {
				f32(s).Free()
			}
			return nil
		})
	})
	if inUse := dev.Memory().InUse; inUse != 0 {
		t.Errorf("%d bytes are in use", inUse)
	}
}
