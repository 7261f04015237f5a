package tenon_test

import (
	"math"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

func TestSpatialOperatorsTakeEveryType(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		for _, dtype := range []tenon.DType{tenon.Uint8, tenon.Int16, tenon.Int32, tenon.Uint64, tenon.BFloat16} {
			x, twice := s.Cast(ints(s, []int{1, 2, 6}, 1, 1, 3), dtype), ints(s, []int{2, 2}, 1, 1, 2)
			updates := s.Slice(x, 2, 0, 2)
			dt.Equal(t, s, s.Pad(x, []int{1, -1}, tenon.PadValue(7)), 7, 1, 2)
			dt.Equal(t, s, s.Pad(x, []int{0, 5}, tenon.PadReflect), 1, 2, 6, 2, 1, 2, 6, 2)
			dt.Equal(t, s, s.Flip(x, 0, 2), 6, 2, 1)
			dt.Equal(t, s, s.Resize(x, []int{6}), 1, 1, 2, 2, 6, 6)
			dt.Equal(t, s, s.Resize(x, []int{1}, tenon.Area), 3)
			dt.Equal(t, s, s.GatherElements(x, twice, 2), 6, 6)
			for how, want := range [][2]float64{{2, 2}, {9, 3}, {12, 2}, {6, 2}, {1, 1}, {3, 1}} {
				if tenon.Combine(how) == tenon.CombineMean && dtype.IsFloat() {
					want[1] = 1.5
				}
				dt.Equal(t, s, s.Scatter(x, twice, updates, 2, tenon.Combine(how)), 1, 2, want[0])
				dt.Equal(t, s, s.Scatter(x, twice, updates, 2, tenon.Combine(how), tenon.ExcludeSelf()), 1, 2, want[1])
			}
		}
		edge := tenon.FromSlice(s, []uint8{0, 0, 255, 255}, 1, 1, 4)
		dt.Equal(t, s, s.ResizeBy(edge, []float64{2}, tenon.Bicubic), 0, 0, 0, 58, 197, 255, 255, 255)
		dt.Equal(t, s, s.Scatter(s.Zeros(tenon.Bool, 3), ints(s, []int{1, 1}), s.Full(tenon.Bool, 1), 0, tenon.CombineSum), 0, 1, 0)
	})
}

func TestSpatialOperatorsKeepChannelsLast(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		x := s.ChannelsLast(dt.Random(s, 1, 2, 16, 3, 4))
		for i, y := range []*tensor{
			s.Pad(x, []int{1, 1, 1, 1}), s.Flip(x, 3), s.Clone(x), s.Resize(x, []int{7}), s.Resize(x, []int{7}, tenon.Bilinear),
			s.GridSample(x, dt.Random(s, 2, 2, 5, 5, 2)), s.GroupNorm(x, 4, nil, nil, 1e-5),
		} {
			if y.Strides()[1] != 1 {
				t.Errorf("result %d has the strides %v", i, y.Strides())
			}
		}
		grid := dt.Random(s, 2, 2, 5, 5, 2)
		planar := s.GridSample(s.Contiguous(x), grid)
		if dt.Near(t, s, "planar", planar, dt.Values(s, s.GridSample(x, grid)), 1e-5); planar.Strides()[3] != 1 {
			t.Errorf("a row-major input gives the strides %v", planar.Strides())
		}
	})
}

func TestPixelsOfWeightZeroTakeNoPart(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		x := tenon.FromSlice(s, []float64{1, 3, math.Inf(1)}, 1, 1, 3)
		dt.Equal(t, s, s.Slice(s.Resize(x, []int{5}, tenon.Bilinear, tenon.AlignCorners()), 2, 0, 3), 1, 2, 3)
		dt.Equal(t, s, s.Resample(x, tenon.Bicubic, tenon.Sampling{Axis: -1, Positions: []float64{1, 0, -1e300}, CubicA: -0.5}), 3, 1, 1)
		dt.Equal(t, s, s.GridSample(x, tenon.FromSlice(s, []float64{0, 9}, 1, 2, 1), tenon.Bicubic, tenon.AlignCorners()), 3, 0)
	})
}

func TestScatterGradientAtDuplicatesTiesAndZeros(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		for how, want := range map[tenon.Combine][2][]float64{
			tenon.CombineReplace: {{0, 0, 1}, {0, 1, 0, 1}},
			tenon.CombineMax:     {{0.5, 1, 1}, {0.5, 0, 0, 0}},
			tenon.CombineProduct: {{0, 0, 1}, {0, 9, 0, 0}},
		} {
			data, updates := s.Parameter(tenon.FromSlice(s, []float32{3, 2, 5})), s.Parameter(tenon.FromSlice(s, []float32{3, 0, 0, 0}))
			s.Backward(s.Sum(s.Scatter(data, ints(s, []int{0, 0, 1, -2}), updates, 0, how, tenon.WrapNegative())))
			dt.Equal(t, s, s.Grad(data), want[0]...)
			dt.Equal(t, s, s.Grad(updates), want[1]...)
		}
	})
}

func TestMaxPoolIndicesNameTheMaxima(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		x, options := dt.Random(s, 1, 2, 3, 5, 6, 7), []tenon.Option{tenon.Stride(1, 2, 2), tenon.Padding(1), tenon.Dilation(2, 1, 1), tenon.CeilMode()}
		indices := s.Reshape(s.MaxPoolIndices(x, []int{2, 3, 2}, options...), 2, 3, -1)
		dt.Equal(t, s, s.GatherElements(s.Reshape(x, 2, 3, -1), indices, 2), dt.Values(s, s.MaxPool3D(x, 2, 3, 2, options...))...)
		dt.Equal(t, s, s.MaxPoolIndices(s.Zeros(tenon.Float32, 1, 1, 2, 4), []int{2, 2}), 0, 2)
		dt.Equal(t, s, s.MaxPoolIndices(s.Zeros(tenon.Float32, 1, 1, 1, 1), []int{1, 2}, tenon.Padding(0, 1), tenon.Dilation(2)), -1)
	})
}

func TestSpatialOperatorsOnEmptyTensors(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		zeros := func(shape ...int) *tensor { return s.Zeros(tenon.Float32, shape...) }
		none := s.Zeros(tenon.Int32, 0, 2)
		for i, c := range []struct {
			in, out []int
			apply   func(*tensor) *tensor
		}{
			{[]int{2, 0}, []int{2, 3}, func(x *tensor) *tensor { return s.Pad(x, []int{1, 2}) }},
			{[]int{2, 2}, []int{2, 0}, func(x *tensor) *tensor { return s.Pad(x, []int{-1, -1}, tenon.PadCircular) }},
			{[]int{0}, []int{0}, func(x *tensor) *tensor { return s.Flip(s.Split(x, 0, 3)[0], 0) }},
			{[]int{0, 2, 3}, []int{0, 2, 5}, func(x *tensor) *tensor { return s.Resize(x, []int{5}, tenon.Bicubic) }},
			{[]int{1, 2, 3}, []int{1, 2, 0}, func(x *tensor) *tensor { return s.GridSample(x, zeros(1, 0, 1)) }},
			{[]int{3, 2}, []int{0, 2}, func(x *tensor) *tensor { return s.GatherElements(x, none, 0) }},
			{[]int{0, 2}, []int{3, 2}, func(x *tensor) *tensor { return s.Scatter(zeros(3, 2), none, x, 1, tenon.CombineMean) }},
			{[]int{0, 2, 3, 3, 3}, []int{0, 4, 2, 2, 2}, func(x *tensor) *tensor { return s.Conv3D(x, zeros(4, 2, 2, 2, 2), nil) }},
			{[]int{0, 4, 1, 1, 1}, []int{0, 2, 2, 2, 2}, func(x *tensor) *tensor { return s.ConvTranspose3D(x, zeros(4, 2, 2, 2, 2), nil) }},
			{[]int{0, 2, 2, 2, 2}, []int{0, 2, 1, 1, 1}, func(x *tensor) *tensor { return s.MaxPool3D(x, 2, 2, 2) }},
			{[]int{2}, []int{3, 2, 0}, func(w *tensor) *tensor { return s.GroupNorm(zeros(3, 2, 0), 2, w, nil, 1e-5) }},
		} {
			x := s.Parameter(zeros(c.in...))
			y := c.apply(x)
			if !slices.Equal(y.Shape(), c.out) {
				t.Errorf("case %d gives %v, want %v", i, y.Shape(), c.out)
			}
			s.Backward(s.Sum(y))
			dt.Equal(t, s, s.Grad(x), make([]float64, x.Len())...)
		}
	})
}

func TestSpatialOperatorsRefuseBadInput(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		fails := func(kind error, phrase string, apply func(s *scope, x *tensor)) {
			t.Helper()
			dt.Fails(t, dev, kind, func(s *scope) { apply(s, s.Zeros(tenon.Float32, 1, 2, 3)) }, phrase)
		}
		fails(tenon.ErrShape, "do not add up to 3", func(s *scope, x *tensor) { s.Split(x, 2, 1, 1) })
		fails(tenon.ErrShape, "differs from the first", func(s *scope, x *tensor) { s.Stack([]*tensor{x, s.Squeeze(x)}, 0) })
		fails(tenon.ErrShape, "must be pairs", func(s *scope, x *tensor) { s.Pad(x, []int{1}) })
		fails(tenon.ErrShape, "crop more", func(s *scope, x *tensor) { s.Pad(x, []int{-2, -2}) })
		fails(tenon.ErrShape, "nothing to pad with", func(s *scope, x *tensor) { s.Pad(s.Slice(x, 2, 0, 0), []int{1, 1}, tenon.PadReflect) })
		fails(tenon.ErrArgument, "only constant", func(s *scope, x *tensor) { s.Pad(x, nil, tenon.PadReflect, tenon.PadValue(1)) })
		fails(tenon.ErrArgument, "cannot hold", func(s *scope, x *tensor) { s.Pad(s.Cast(x, tenon.Uint8), nil, tenon.PadValue(-1)) })
		fails(tenon.ErrOutOfMemory, "larger than any", func(s *scope, x *tensor) { s.ResizeBy(x, []float64{1e300}) })
		fails(tenon.ErrShape, "one for each", func(s *scope, x *tensor) { s.Resize(x, []int{2, 2}) })
		fails(tenon.ErrArgument, "need Bilinear", func(s *scope, x *tensor) { s.Resize(x, []int{2}, tenon.AlignCorners()) })
		fails(tenon.ErrArgument, "not finite", func(s *scope, x *tensor) {
			s.Resample(x, tenon.Nearest, tenon.Sampling{Positions: []float64{math.NaN()}})
		})
		fails(tenon.ErrShape, "the grid must be", func(s *scope, x *tensor) { s.GridSample(x, x) })
		fails(tenon.ErrShape, "must fit within", func(s *scope, x *tensor) { s.GatherElements(x, s.Zeros(tenon.Int32, 2, 2, 1), 2) })
		fails(tenon.ErrIndex, "index 3", func(s *scope, x *tensor) { s.Scatter(x, ints(s, []int{3}, 1, 1, 1), x, 2) })
		fails(tenon.ErrShape, "into 3 groups", func(s *scope, x *tensor) { s.GroupNorm(x, 3, nil, nil, 0) })
		fails(tenon.ErrShape, "[N, C, D, H, W]", func(s *scope, x *tensor) { s.Conv3D(x, x, nil) })
	})
}

func BenchmarkSpatial(b *testing.B) {
	for device, batch := range map[string]int{"cpu": 1, "cuda": 32} {
		for name, apply := range map[string]func(s *scope, x, grid *tensor){
			"nearest":  func(s *scope, x, _ *tensor) { s.Resize(x, []int{256}) },
			"bilinear": func(s *scope, x, _ *tensor) { s.Resize(x, []int{256}, tenon.Bilinear) },
			"pad":      func(s *scope, x, _ *tensor) { s.Pad(x, []int{1, 1, 1, 1}, tenon.PadReflect) },
			"grid":     func(s *scope, x, grid *tensor) { s.GridSample(x, grid) },
		} {
			for order, arrange := range map[string]func(*scope, *tensor) *tensor{"planar": (*scope).Contiguous, "channels-last": (*scope).ChannelsLast} {
				b.Run(device+"/"+name+"/"+order, func(b *testing.B) {
					dt.Do(b, dt.Open(b, device), func(s *scope) {
						x := arrange(s, s.Broadcast(dt.Random(s, 1, 64, 128, 128), batch, 64, 128, 128))
						grid := s.Contiguous(s.Broadcast(dt.Random(s, 2, 128, 128, 2), batch, 128, 128, 2))
						for i := range b.N + 1 {
							if s.Nested(func(s *scope) { apply(s, x, grid) }); i == 0 {
								s.Wait()
								b.ResetTimer()
							}
						}
						s.Wait()
						b.StopTimer()
					})
				})
			}
		}
	}
}
