package tenon_test

import (
	"slices"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

func recomputed(s *scope, fn func(*scope, ...*tensor) *tensor, inputs ...*tensor) *tensor {
	return s.Recompute(func(s *scope, x ...*tensor) []*tensor { return []*tensor{fn(s, x...)} }, inputs...)[0]
}

func TestEveryOperatorCanBeRecomputed(t *testing.T) {
	eachGolden(t, tenon.Float32, func(t *testing.T, s *scope, g *golden) {
		apply := g.apply
		g.apply = func(s *scope, x ...*tensor) *tensor {
			return recomputed(s, func(s *scope, x ...*tensor) *tensor {
				for i := range x { // The copies are among what is freed.
					x[i] = s.Scale(x[i], 1)
				}
				return apply(s, x...)
			}, x...)
		}
		g.check(t, s, g.pass(s, g.params), 1, 1e-5)
		graph := s.Capture(func(s *scope, _ ...*tensor) []*tensor { return []*tensor{g.pass(s, g.params)} })
		defer graph.Free()
		g.check(t, s, s.Replay(graph)[0], 2, 1e-5)
	})
}

// statefulRun takes two steps through three blocks that share a weight, a generator and running statistics, and returns all that they leave.
func statefulRun(s *scope, recompute, replay bool) (values []float64) {
	w, x := s.Parameter(dt.Random(s, 1, 8, 8)), s.Parameter(dt.Random(s, 2, 6, 8))
	state, mean, variance := s.RandomState(3), s.Keep(s.Zeros(tenon.Float32, 8)), s.Full(tenon.Float32, 1, 8)
	step := func(s *scope, _ ...*tensor) []*tensor {
		y, shift := x, s.Exp(x)
		block := func(s *scope, in ...*tensor) *tensor {
			h := s.BatchNormTraining(s.Linear(in[0], w, nil), nil, nil, mean, variance, 0.1, 1e-5)
			return s.Tanh(s.Mul(s.Dropout(s.Dropout(h, 0.3, state), 0.2, state), shift))
		}
		for range 3 {
			if !recompute {
				y = block(s, y)
				continue
			}
			in := y
			y = recomputed(s, func(s *scope, in ...*tensor) *tensor { return recomputed(s, block, in...) }, in)
			if in != x {
				in.Free()
			}
		}
		s.Backward(s.Sum(y))
		return nil
	}
	if replay {
		g := s.Capture(step)
		step = func(s *scope, _ ...*tensor) []*tensor { return s.Replay(g) }
	}
	step(s)
	step(s)
	for _, result := range []*tensor{s.Grad(w), s.Grad(x), state, mean, variance} {
		values = append(values, dt.Values(s, result)...)
	}
	return values
}

func TestRecomputeChangesStateOnceAndKeepsEveryBit(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		want := statefulRun(s, false, false)
		for _, replay := range []bool{false, true} {
			if got := statefulRun(s, true, replay); !slices.Equal(got, want) {
				t.Errorf("with replay %v, got %v\nwant %v", replay, got, want)
			}
		}
	})
}

func TestRecomputeLowersMemory(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		peak := func(recompute, replay bool) int {
			dev := dt.Open(t, dev.Name())
			dt.Do(t, dev, func(s *scope) {
				p := s.Parameter(s.Full(tenon.Float32, 0.5))
				defer p.Free()
				block := func(s *scope, x ...*tensor) (y *tensor) {
					s.Nested(func(s *scope) {
						for y = x[0]; len(x) < 16; x = append(x, y) {
							y = s.Tanh(s.Mul(y, p))
						}
						s.Return(y)
					})
					return y
				}
				step := func(s *scope, _ ...*tensor) []*tensor {
					y := s.Full(tenon.Float32, 1, 1<<16)
					for range 8 {
						if recompute {
							y = recomputed(s, block, y)
						} else {
							y = block(s, y)
						}
					}
					s.Backward(s.Sum(y))
					return nil
				}
				if replay {
					g := s.Capture(step)
					defer g.Free()
					s.Replay(g)
				} else {
					step(s)
				}
			})
			if left := dev.Memory().InUse; left > 0 {
				t.Errorf("%d bytes are left", left)
			}
			return dev.Memory().Peak
		}
		for _, replay := range []bool{false, true} {
			if with, without := peak(true, replay), peak(false, replay); 4*with > without {
				t.Errorf("with replay %v, the peak is %d bytes with Recompute, and %d without", replay, with, without)
			}
		}
	})
}

func TestRecomputeNoticesThatItsFunctionHasChanged(t *testing.T) {
	dev := dt.Open(t, "cpu")
	type captured struct {
		other  *tensor
		factor float64
		data   []float32
	}
	try := func(kind error, phrase string, change func(*scope, *captured)) {
		t.Helper()
		dt.Fails(t, dev, kind, func(s *scope) {
			p, c := s.Parameter(s.Zeros(tenon.Float32)), &captured{s.Zeros(tenon.Float32), 2, []float32{1}}
			y := recomputed(s, func(s *scope, _ ...*tensor) *tensor {
				return s.Tanh(s.Add(s.Scale(s.Add(p, c.other), c.factor), tenon.FromSlice(s, c.data)))
			})
			change(s, c)
			s.Backward(y)
		}, phrase)
	}
	try(tenon.ErrGradient, "something else", func(s *scope, c *captured) { c.other = s.Full(tenon.Float32, 1) })
	try(tenon.ErrGradient, "something else", func(s *scope, c *captured) { s.Copy(c.other, s.Full(tenon.Float32, 1)) })
	try(tenon.ErrGradient, "something else", func(_ *scope, c *captured) { c.factor++ })
	try(tenon.ErrGradient, "something else", func(_ *scope, c *captured) { c.data[0]++ })
	try(tenon.ErrFreed, "as an input", func(_ *scope, c *captured) { c.other.Free() })
	dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) {
		recomputed(s, func(s *scope, x ...*tensor) *tensor { s.Backward(x[0]); return x[0] }, s.Parameter(s.Zeros(tenon.Float32)))
	}, "runs twice")
}
