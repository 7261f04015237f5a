package tenon_test

import (
	"math"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/alloctest"
	dt "github.com/tenon/tenon/internal/devicetest"
)

// A cachedText is two sequences of tokens, with all that a layer of attention needs for them.
type cachedText struct {
	projection, cos, sin, queryNorm, keyNorm *tensor
}

const textTokens, textHeads, textKeyHeads, textWidth, textPage = 75, 6, 2, 32, 16

func newCachedText(s *scope) cachedText {
	return cachedText{
		dt.Random(s, 1, 2, textTokens, textHeads+2*textKeyHeads, textWidth), dt.Random(s, 2, 2, textTokens, 12), dt.Random(s, 3, 2, textTokens, 12),
		dt.Random(s, 4, textWidth), dt.Random(s, 5, textWidth),
	}
}

func (x cachedText) tokens(s *scope, from, to int) cachedText {
	x.projection, x.cos, x.sin = s.Slice(x.projection, 1, from, to), s.Slice(x.cos, 1, from, to), s.Slice(x.sin, 1, from, to)
	return x
}

func (x cachedText) split(s *scope) (q, k, v *tensor) {
	const keys, values = textHeads, textHeads + textKeyHeads
	return s.Slice(x.projection, 2, 0, keys), s.Slice(x.projection, 2, keys, values), s.Slice(x.projection, 2, values, values+textKeyHeads)
}

func (x cachedText) attend(s *scope, cache tenon.KeyValueCache, options ...tenon.Option) *tensor {
	q, k, v := x.split(s)
	return s.CachedAttention(q, k, v, cache, append(options, tenon.HeadsNormed(x.queryNorm, x.keyNorm, 1e-3), tenon.Rotated(x.cos, x.sin))...)
}

// emptyCache returns a cache full of NaN, whose keys and values are the halves of one tensor.
func emptyCache(s *scope, t tenon.DType) tenon.KeyValueCache {
	both := s.Full(t, math.NaN(), 20, textKeyHeads, textPage, textWidth)
	return tenon.KeyValueCache{
		Keys: s.Slice(both, 0, 0, 10), Values: s.Slice(both, 0, 10, 20),
		Table: tenon.FromSlice(s, []int32{7, 0, 3, 9, 4, 2, 8, 1, 6, 5}, 2, 5), Lengths: s.Zeros(tenon.Int32, 2),
	}
}

func TestCachedAttentionIsNormRotaryAndAttention(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		x := newCachedText(s)
		for window, pairing := range map[int]tenon.Option{textTokens: nil, 20: tenon.Interleaved()} {
			var y *tensor
			cache := emptyCache(s, tenon.Float32)
			if calls := s.Trace(func() { y = x.attend(s, cache, tenon.Window(window), tenon.Alpha(0.7), pairing) }); len(calls) != 1 {
				t.Errorf("it made the calls %v", calls)
			}
			prepare := func(heads, weight *tensor) *tensor {
				cos, sin := s.Reshape(x.cos, 2, textTokens, 1, 12), s.Reshape(x.sin, 2, textTokens, 1, 12)
				return s.Transpose(s.Rotary(s.RMSNorm(heads, weight, 1e-3), cos, sin, pairing), 1, 2)
			}
			near := make([]bool, textTokens*textTokens)
			for i := range near {
				near[i] = i/textTokens-i%textTokens < window
			}
			q, k, v := x.split(s)
			want := s.Attention(prepare(q, x.queryNorm), prepare(k, x.keyNorm), s.Transpose(v, 1, 2),
				tenon.Causal(0), tenon.Mask(tenon.FromSlice(s, near, textTokens, textTokens)), tenon.Alpha(0.7))
			dt.Near(t, s, "result", y, dt.Values(s, s.Transpose(want, 1, 2)), 1e-5)
		}
	})
}

func TestCachedAttentionInPiecesIsOnePass(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		x := newCachedText(s)
		for dtype, tolerance := range map[tenon.DType]float64{tenon.Float32: 1e-5, tenon.Float16: 2e-3, tenon.BFloat16: 1e-2} {
			options := []tenon.Option{tenon.Window(40), tenon.SoftCap(0.5)}
			whole, cache, from := x.attend(s, emptyCache(s, dtype), options...), emptyCache(s, dtype), 0
			for _, to := range []int{30, 31, 32, 33, 36, 74, 75} {
				cache.Lengths = s.Full(tenon.Int32, float64(from), 2)
				dt.Near(t, s, dtype.String(), x.tokens(s, from, to).attend(s, cache, options...), dt.Values(s, s.Slice(whole, 1, from, to)), tolerance)
				from = to
			}
		}
	})
}

func TestOneGraphDecodesEveryPosition(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		x, cache := newCachedText(s), emptyCache(s, tenon.Float32)
		whole := x.attend(s, emptyCache(s, tenon.Float32))
		// The second sequence joins three steps late.
		inputs := func(step int) []*tensor {
			late := max(step-3, 0)
			pick := func(t *tensor) *tensor {
				return s.Concat([]*tensor{s.Slice(s.Slice(t, 0, 0, 1), 1, step, step+1), s.Slice(s.Slice(t, 0, 1, 2), 1, late, late+1)}, 0)
			}
			counts := []int32{1, int32(min(step/3, 1))}
			return []*tensor{pick(x.projection), pick(x.cos), pick(x.sin), tenon.FromSlice(s, []int32{int32(step), int32(late)}), tenon.FromSlice(s, counts), pick(whole)}
		}
		graph := s.Capture(func(s *scope, in ...*tensor) []*tensor {
			cache := cache
			cache.Lengths, cache.Counts = in[3], in[4]
			return []*tensor{cachedText{in[0], in[1], in[2], x.queryNorm, x.keyNorm}.attend(s, cache)}
		}, inputs(0)[:5]...)
		for step := range 2*textPage + 5 {
			in := inputs(step)
			want := dt.Values(s, in[5])
			if step < 3 {
				clear(want[len(want)/2:])
			}
			dt.Near(t, s, "result", s.Replay(graph, in[:5]...)[0], want, 1e-5)
		}
		in := inputs(2 * textPage)[:5]
		replay := func() { s.Replay(graph, in...)[0].Free() }
		replay()
		before := s.Device().Memory()
		if objects := alloctest.PerRun(20, replay); objects > 4 || s.Device().Memory() != before {
			t.Errorf("a replay allocates %v Go objects, and memory went from %+v to %+v", objects, before, s.Device().Memory())
		}
	})
}

func TestCachedAttentionTakesAnyView(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		x, plain := newCachedText(s).tokens(s, 0, 20), emptyCache(s, tenon.Float32)
		x.cos, x.sin = s.Slice(x.cos, 0, 1, 2), s.Slice(x.sin, 0, 1, 2)
		want := dt.Values(s, x.attend(s, plain))

		turned := func(t *tensor) *tensor { return s.Transpose(s.Contiguous(s.Transpose(t, 0, -1)), 0, -1) }
		cache := emptyCache(s, tenon.Float32)
		cache.Keys, cache.Values, cache.Table = turned(cache.Keys), turned(cache.Values), turned(cache.Table)
		cache.Lengths, cache.Counts = s.Broadcast(s.Zeros(tenon.Int32), 2), s.Broadcast(s.Full(tenon.Int32, 20), 2)
		x.projection, x.cos, x.sin, x.keyNorm = turned(x.projection), s.Reshape(x.cos, 20, 12), turned(s.Reshape(x.sin, 20, 12)), s.Cast(x.keyNorm, tenon.Float64)
		dt.Near(t, s, "result", x.attend(s, cache), want, 1e-6)
		dt.Near(t, s, "keys", cache.Keys, dt.Values(s, plain.Keys), 1e-6)
		dt.Near(t, s, "values", cache.Values, dt.Values(s, plain.Values), 0)
	})
}

func TestCachedAttentionOfEmptyTensors(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		cache := emptyCache(s, tenon.Float32)
		for _, shape := range [][]int{{2, 0, textHeads, textWidth}, {2, 1, 0, textWidth}} {
			k := s.Full(tenon.Float32, 3, 2, shape[1], textKeyHeads, textWidth)
			if y := s.CachedAttention(s.Zeros(tenon.Float32, shape...), k, k, cache); !slices.Equal(y.Shape(), shape) {
				t.Errorf("queries of %v gave %v", shape, y)
			}
		}
		if first := dt.Values(s, s.Slice(cache.Keys, 0, 7, 8))[0]; first != 3 {
			t.Errorf("a key without queries was cached as %v", first)
		}
	})
}

func TestFindNaNPassesOverUnusedRowsOfACache(t *testing.T) {
	attend := func(scale float64) func(*scope) {
		return func(s *scope) {
			x, cache := newCachedText(s).tokens(s, 0, 3), emptyCache(s, tenon.Float16)
			x.keyNorm = s.Full(tenon.Float32, scale, textWidth)
			s.SetPolicy(tenon.Policy{FindNaN: true})
			x.attend(s, cache)
		}
	}
	dev := dt.Open(t, "cpu")
	dt.Do(t, dev, attend(1))
	dt.Fails(t, dev, tenon.ErrNaN, attend(1e6), "CachedAttention", "it made a NaN")
}

func TestCachedAttentionNamesABadIndex(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		attend := func(length, count, page int32) func(*scope) {
			return func(s *scope) {
				cache := emptyCache(s, tenon.Float32)
				cache.Lengths, cache.Counts = tenon.FromSlice(s, []int32{0, length}), tenon.FromSlice(s, []int32{0, count})
				cache.Table = tenon.FromSlice(s, []int32{-5, page}, 2, 1)
				newCachedText(s).tokens(s, 0, 2).attend(s, cache)
			}
		}
		dt.Fails(t, dev, tenon.ErrIndex, attend(-1, 1, 0), "CachedAttention", "negative length -1")
		dt.Fails(t, dev, tenon.ErrIndex, attend(15, 2, 0), "15 tokens", "16 positions")
		dt.Fails(t, dev, tenon.ErrIndex, attend(0, 3, 0), "count of 3", "between 0 and 2")
		dt.Fails(t, dev, tenon.ErrIndex, attend(0, 1, 10), "page 10", "10 pages")
		dt.Do(t, dev, attend(15, 1, 9))
	})
}

func TestCachedAttentionChecksItsOperands(t *testing.T) {
	type call struct {
		q, k, v *tensor
		tenon.KeyValueCache
		option tenon.Option
	}
	dev, f32 := dt.Open(t, "cpu"), tenon.Float32
	fails := func(kind error, phrase string, edit func(s *scope, c *call)) {
		t.Helper()
		dt.Fails(t, dev, kind, func(s *scope) {
			c := call{KeyValueCache: emptyCache(s, f32)}
			c.q, c.k, c.v = newCachedText(s).tokens(s, 0, 2).split(s)
			edit(s, &c)
			s.Backward(s.Sum(s.CachedAttention(c.q, c.k, c.v, c.KeyValueCache, c.option)))
		}, "CachedAttention", phrase)
	}
	fails(tenon.ErrGradient, "no Backward", func(s *scope, c *call) { c.q = s.Parameter(s.Contiguous(c.q)) })
	fails(tenon.ErrGradient, "no Backward", func(s *scope, c *call) {
		c.option = tenon.HeadsNormed(s.Zeros(f32, textWidth), s.Parameter(s.Zeros(f32, textWidth)), 1)
	})
	fails(tenon.ErrShape, "5 heads cannot share 2", func(s *scope, c *call) { c.q = s.Slice(c.q, 2, 0, 5) })
	fails(tenon.ErrShape, "v must have the shape", func(s *scope, c *call) { c.v = s.Slice(c.v, 1, 0, 1) })
	fails(tenon.ErrShape, "Values must have the shape", func(s *scope, c *call) { c.Values = s.Slice(c.Values, 0, 0, 9) })
	fails(tenon.ErrShape, "Counts must have the shape", func(s *scope, c *call) { c.Counts = s.Zeros(tenon.Int32, 3) })
	fails(tenon.ErrShape, "no room", func(s *scope, c *call) { c.Table = s.Zeros(tenon.Int32, 2, 0) })
	fails(tenon.ErrShape, "at most 16 pairs", func(s *scope, c *call) { c.option = tenon.Rotated(s.Zeros(f32, 17), s.Zeros(f32, 17)) })
	fails(tenon.ErrShape, "does not broadcast", func(s *scope, c *call) { c.option = tenon.Rotated(s.Zeros(f32, 3, 4), s.Zeros(f32, 3, 4)) })
	fails(tenon.ErrType, "int32", func(s *scope, c *call) { c.Lengths = s.Zeros(tenon.Int64, 2) })
	fails(tenon.ErrType, "float64", func(s *scope, c *call) { c.KeyValueCache = emptyCache(s, tenon.Float64) })
	fails(tenon.ErrArgument, "overlaps", func(_ *scope, c *call) { c.Values = c.Keys })
	fails(tenon.ErrArgument, "nil", func(_ *scope, c *call) { c.Table = nil })
	fails(tenon.ErrArgument, "nil", func(_ *scope, c *call) { c.option = tenon.Rotated(nil, nil) })
	fails(tenon.ErrArgument, "negative", func(_ *scope, c *call) { c.option = tenon.Window(-1) })
	fails(tenon.ErrArgument, "soft cap", func(_ *scope, c *call) { c.option = tenon.SoftCap(math.NaN()) })
	fails(tenon.ErrArgument, "needs Rotated", func(_ *scope, c *call) { c.option = tenon.Interleaved() })
	fails(tenon.ErrArgument, "the most is 256", func(s *scope, c *call) {
		c.q, c.Keys, c.Values = s.Zeros(f32, 2, 1, 1, 257), s.Zeros(f32, 1, 1, 1, 257), s.Zeros(f32, 1, 1, 1, 257)
		c.k, c.v = c.q, c.q
	})
}

func TestCachedAttentionIsTimedOnScratchMemory(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		x, plain, cache := newCachedText(s).tokens(s, 0, 5), emptyCache(s, tenon.Float32), emptyCache(s, tenon.Float32)
		cache.Counts = s.Full(tenon.Int32, 5, 2)
		x.attend(s, plain)
		calls := s.Trace(func() { x.attend(s, cache) })
		candidates := s.Explain(calls[len(calls)-1], 1)
		if !slices.ContainsFunc(candidates, func(c tenon.Candidate) bool { return c.Refusal == "" }) {
			t.Errorf("the candidates are %v", candidates)
		}
		dt.Near(t, s, "keys", cache.Keys, dt.Values(s, plain.Keys), 1e-5)
	})
}
