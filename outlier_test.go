package tenon_test

import (
	"math"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/optest"
)

func TestOutlierStaysInItsWindowsAndImage(t *testing.T) {
	const channels, side, row, col = 64, 40, 18, 21
	dt.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		w := s.Keep(dt.Random(s, 1, channels, channels, 3, 3))
		defer w.Free()
		pixels := tenon.ToSlice[float32](s, dt.Random(s, 2, 2, channels, side, side))
		convolve := func(options ...tenon.Option) []float64 {
			return dt.Values(s, s.Conv2D(tenon.FromSlice(s, pixels, 2, channels, side, side), w, nil, append(options, tenon.Padding(1))...))
		}
		clean := convolve()
		for _, outlier := range []float64{math.NaN(), math.Inf(-1), -3.4e38, 1e8, 1e4} {
			pixels[(5*side+row)*side+col] = float32(outlier)
			got, weights := convolve(), dt.Values(s, w)
			if second := len(got) / 2; !slices.Equal(got[second:], clean[second:]) {
				t.Errorf("%v in one image changes the other", outlier)
			}
			for out := range channels {
				for tap := range 9 {
					at := (out*side+row+1-tap/3)*side + col + 1 - tap%3
					want := clean[at] + outlier*weights[(out*channels+5)*9+tap]
					if err := optest.Close(got[at:at+1], []float64{want}, 1e-5, 1e5); err != nil {
						t.Fatalf("%v, under tap %d of filter %d: %v", outlier, tap, out, err)
					}
					got[at] = clean[at]
				}
			}
			if err := optest.Close(got, clean, 1e-5, 0); err != nil {
				t.Errorf("%v, outside its windows: %v", outlier, err)
			}
		}
	})
}

func TestAttentionIgnoresTheUnusedPartOfACache(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	dt.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		q, k := s.Zeros(tenon.Float32, 1, 1, 1, 1), tenon.FromSlice(s, []float32{1, 2, nan, inf}, 1, 1, 4, 1)
		v, added := tenon.FromSlice(s, []float32{2, 4, inf, nan}, 1, 1, 4, 1), tenon.FromSlice(s, []float32{0, 0, -inf, -inf}, 4)
		for _, hide := range []tenon.Option{tenon.Causal(1), tenon.Mask(added), tenon.Mask(tenon.FromSlice(s, []bool{true, true, false, false}, 4))} {
			dt.Near(t, s, "the mean of the used values", s.Attention(q, k, v, hide), []float64{3}, 1e-6)
		}
		if got := dt.Values(s, s.Attention(q, k, v, tenon.Mask(added), tenon.PlainSoftmax())); !math.IsNaN(got[0]) {
			t.Errorf("a plain softmax gives %v, want NaN", got)
		}
	})
}

func TestPlainSoftmaxRefusesWhatHidesKeys(t *testing.T) {
	dev := dt.Open(t, "cpu")
	dt.Fails(t, dev, tenon.ErrArgument, func(s *tenon.Scope) {
		x := s.Zeros(tenon.Float32, 1, 1, 3, 2)
		s.Attention(x, x, x, tenon.Causal(0), tenon.PlainSoftmax())
	}, "PlainSoftmax", "Causal")
}
