package tenon_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

// attentionInputs returns q, k and v for two heads of size 8 in a batch of two, and a bias, as parameters.
func attentionInputs(s *scope, t tenon.DType, queries, keys int, bias ...int) (x []*tensor) {
	for i, shape := range [][]int{{2, 2, queries, 8}, {2, 2, keys, 8}, {2, 2, keys, 8}, bias} {
		x = append(x, s.Parameter(s.Cast(dt.Random(s, uint64(i), shape...), t)))
	}
	return x
}

// attentionWeights computes them from separate operators.
func attentionWeights(s *scope, q, k, added *tensor) *tensor {
	return s.Softmax(s.Add(s.MatMul(q, s.Transpose(k, 2, 3), tenon.Alpha(1/math.Sqrt(8))), added), -1)
}

// resultAndGradients runs the backward pass, and clears the gradients afterwards.
func resultAndGradients(s *scope, y *tensor, parameters []*tensor) []*tensor {
	s.BackwardFrom(y, s.Cast(dt.Random(s, 9, y.Shape()...), y.Type()))
	all := []*tensor{y}
	for _, p := range parameters {
		all = append(all, s.Clone(s.Grad(p)))
	}
	s.ClearGrad(parameters...)
	return all
}

func allNear(t *testing.T, s *scope, what string, got, want []*tensor, tolerance float64) {
	t.Helper()
	for i := range want {
		dt.Near(t, s, fmt.Sprint(what, " ", i), got[i], dt.Values(s, want[i]), tolerance)
	}
}

func TestAttentionDropsWhatDropoutDrops(t *testing.T) {
	const queries, keys = 67, 75
	dt.EachScope(t, func(t *testing.T, s *scope) {
		for dtype, tolerance := range map[tenon.DType]float64{tenon.Float64: 1e-12, tenon.Float32: 1e-5, tenon.Float16: 6e-3} {
			fused, apart := s.RandomState(5), s.RandomState(5)
			for p, bias := range map[float64][]int{0.1: {2, queries, keys}, 0.5: {2, 1, 1, keys}, 0: {2, 1, queries, keys}, 1: {keys}} {
				x := attentionInputs(s, dtype, queries, keys, bias...)
				got := resultAndGradients(s, s.Attention(x[0], x[1], x[2], tenon.Bias(x[3]), tenon.Dropout(p, fused)), x)
				want := resultAndGradients(s, s.MatMul(s.Dropout(attentionWeights(s, x[0], x[1], x[3]), p, apart), x[2]), x)
				allNear(t, s, fmt.Sprint(dtype, " ", p), got, want, tolerance)
				dt.Equal(t, s, fused, dt.Values(s, apart)...)
			}
		}
	})
}

func TestEachReplayOfAttentionDrawsAnew(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		x := []*tensor{s.Parameter(dt.Random(s, 1, 2, 9, 48)), s.Parameter(dt.Random(s, 2, 9, 9))}
		dy := dt.Random(s, 3, 2, 9, 16)
		step := func(s *scope, state *tensor) []*tensor {
			y := s.SelfAttention(x[0], 2, tenon.Bias(x[1]), tenon.Dropout(0.5, state), tenon.Causal(0))
			s.BackwardFrom(y, dy)
			all := []*tensor{y, s.Clone(s.Grad(x[0])), s.Clone(s.Grad(x[1]))}
			s.ClearGrad(x...)
			return all
		}
		replayed, eager := s.Keep(s.RandomState(5)), s.RandomState(5)
		graph := s.Capture(func(s *scope, _ ...*tensor) []*tensor { return step(s, replayed) })
		defer graph.Free()
		var last []float64
		for range 2 {
			got := s.Replay(graph)
			for i, want := range step(s, eager) {
				dt.Equal(t, s, got[i], dt.Values(s, want)...)
			}
			if slices.Equal(last, dt.Values(s, got[0])) {
				t.Error("two replays dropped the same weights")
			}
			last = dt.Values(s, got[0])
		}
	})
}

// Exported models hide keys with a huge finite number. In a row that is all hidden, it swamps the logarithm in the saved log-sum-exp.
func TestAttentionGradientUnderAHugeMask(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		for dtype, tolerance := range map[tenon.DType]float64{tenon.Float32: 1e-5, tenon.BFloat16: 3e-2} {
			for _, huge := range []float32{-1e9, -3e38} {
				x := attentionInputs(s, dtype, 2, 3)[:3]
				mask := s.Cast(tenon.FromSlice(s, []float32{huge, huge, huge, 0, 0, huge}, 2, 3), dtype)
				want := resultAndGradients(s, s.MatMul(attentionWeights(s, x[0], x[1], mask), x[2]), x)
				for _, option := range []tenon.Option{tenon.Mask(mask), tenon.Bias(mask)} {
					allNear(t, s, fmt.Sprint(dtype, huge), resultAndGradients(s, s.Attention(x[0], x[1], x[2], option), x), want, tolerance)
				}
			}
		}
	})
}

func TestABiasThatChangesNothingGetsZeros(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		for _, x := range [][]*tensor{attentionInputs(s, tenon.Float32, 2, 3, 2, 1), attentionInputs(s, tenon.Float32, 0, 2, 2)} {
			dt.Equal(t, s, resultAndGradients(s, s.Attention(x[0], x[1], x[2], tenon.Bias(x[3])), x)[4], 0, 0)
		}
	})
}

func TestAttentionWithBiasAndDropoutStoresNoScores(t *testing.T) {
	const tokens = 1024
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		dt.Do(t, dev, func(s *scope) {
			qkv, bias := s.Parameter(dt.Random(s, 1, 1, tokens, 24)), s.Parameter(dt.Random(s, 2, tokens))
			mask := s.Full(tenon.Bool, 1, tokens, 1)
			s.Backward(s.Sum(s.SelfAttention(qkv, 1, tenon.Bias(bias), tenon.Mask(mask), tenon.Dropout(0.1, s.RandomState(1)))))
		})
		if peak := dev.Memory().Peak; peak >= 2*tokens*tokens {
			t.Errorf("it took %d bytes", peak)
		}
	}, tenon.WithThreads(2))
}

func TestAttentionRefusesABadBiasOrDropout(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		with := func(option func(*scope) tenon.Option) func(*scope) {
			return func(s *scope) { s.SelfAttention(f32(s, 1, 4, 6), 2, option(s)) }
		}
		dt.Fails(t, dev, tenon.ErrShape, with(func(s *scope) tenon.Option { return tenon.Bias(f32(s, 3, 4, 4)) }), "bias's shape [3 4 4]")
		dt.Fails(t, dev, tenon.ErrType, with(func(s *scope) tenon.Option { return tenon.Bias(s.Zeros(tenon.Bool, 4)) }), "the bias must be")
		dt.Fails(t, dev, tenon.ErrArgument, with(func(s *scope) tenon.Option { return tenon.Dropout(1.5, s.RandomState(1)) }), "from 0 to 1")
		dt.Fails(t, dev, tenon.ErrArgument, with(func(*scope) tenon.Option { return tenon.Dropout(0.5, nil) }), "nil")
		dt.Fails(t, dev, tenon.ErrArgument, with(func(s *scope) tenon.Option { return tenon.Dropout(0.5, f32(s, 2)) }), "RandomState")
		dt.Do(t, dev, with(func(*scope) tenon.Option { return tenon.Dropout(0, nil) }))
	})
}

func TestGuardedSoftmaxMatchesItsFormula(t *testing.T) {
	const queries, keys = 67, 75
	mask := make([]float32, queries*keys)
	for key := range keys {
		mask[3*keys+key] = float32(math.Inf(-1))
	}
	mask[5*keys+70], mask[66*keys+1], mask[7*keys] = float32(math.NaN()), float32(math.Inf(1)), float32(math.Inf(-1))
	dt.EachScope(t, func(t *testing.T, s *scope) {
		// Unscaled, these queries would overflow the product.
		q, k, v := s.Scale(dt.Random(s, 1, 2, 4, queries, 8), 0x1p125), s.Scale(dt.Random(s, 2, 2, 2, keys, 8), 16), dt.Random(s, 3, 2, 2, keys, 8)
		added := tenon.FromSlice(s, mask, queries, keys)
		got := s.Attention(q, k, v, tenon.GuardedSoftmax(), tenon.ScaleQueries(0x1p-20), tenon.Alpha(0x1p-109), tenon.Mask(added))
		scores := s.MatMul(s.Reshape(s.Scale(q, 0x1p-20), 2, 2, 2, queries, 8), s.Unsqueeze(s.Transpose(k, 2, 3), 2), tenon.Alpha(0x1p-109))
		weights := s.Softmax(s.Add(scores, added), -1)
		weights = s.Where(s.Equal(weights, weights), weights, s.Zeros(tenon.Float32))
		dt.Near(t, s, "result", got, dt.Values(s, s.MatMul(weights, s.Unsqueeze(v, 2))), 1e-5)
	})
}

func TestCheckOverflowSeesThroughTheGuard(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, dim := range []int{5, 32} { // Only the second suits tensor cores.
			attend := func(s *scope, query, key, mask float64) *tensor {
				q, k := s.Full(tenon.Float16, query, 1, 1, 3, dim), s.Full(tenon.Float16, key, 1, 1, 70, dim)
				return s.Attention(q, k, s.Full(tenon.Float16, 2, 1, 1, 70, dim), tenon.Mask(s.Full(tenon.Float32, mask)), tenon.GuardedSoftmax(), tenon.CheckOverflow())
			}
			for _, c := range [][2]float64{{math.Inf(1), 1}, {1, math.Inf(-1)}, {1, math.NaN()}} {
				dt.Fails(t, dev, tenon.ErrOverflow, func(s *scope) { attend(s, c[0], c[1], 0) })
			}
			dt.Do(t, dev, func(s *scope) {
				for _, mask := range []float64{math.Inf(-1), math.NaN()} {
					dt.Equal(t, s, attend(s, 60000, 60000, mask), make([]float64, 3*dim)...)
				}
			})
		}
		dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) {
			x := s.Zeros(tenon.Float16, 1, 1, 1, 8)
			s.Attention(x, x, x, tenon.CheckOverflow())
		}, "GuardedSoftmax")
	})
}
