package tenon_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/fuse"
	dt "github.com/tenon/tenon/internal/devicetest"
)

func randomCodes(s *tenon.Scope, t tenon.DType, shape ...int) *tenon.Tensor {
	count := 1
	for _, size := range shape {
		count *= size
	}
	random, codes := rand.New(rand.NewPCG(uint64(count), 1)), make([]int, count)
	for i := range codes {
		codes[i] = random.IntN(256)
	}
	return s.Cast(tenon.FromSlice(s, codes, shape...), t)
}

// Weights that are kept run in one pass on the CPU, and the others in steps. The sums are small enough for floats to be exact too.
func TestIntegerLayersMatchFloats(t *testing.T) {
	requantize := fuse.MustParse("uint8(clamp(round(y + r), 0, 255))", "y", "r")
	dt.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		floats := func(x *tenon.Tensor, zero float64) *tenon.Tensor { return s.AddScalar(s.Cast(x, tenon.Float64), -zero) }
		same := func(name string, got, want *tenon.Tensor) {
			if !slices.Equal(got.Shape(), want.Shape()) || !slices.Equal(dt.Values(s, got), dt.Values(s, want)) {
				t.Errorf("%s: got %v, want %v", name, got, want)
			}
		}
		for _, kept := range []bool{false, true} {
			weights := func(t tenon.DType, shape ...int) *tenon.Tensor {
				w := randomCodes(s, t, shape...)
				if kept {
					s.Keep(w)
				}
				return w
			}
			x, w, r := randomCodes(s, tenon.Uint8, 2, 6, 7, 5), weights(tenon.Int8, 10, 3, 3, 3), randomCodes(s, tenon.Int8, 2, 10, 4, 3)
			defer w.Free()
			scale, bias := s.Full(tenon.Float32, 1./512), s.Cast(randomCodes(s, tenon.Int8, 10), tenon.Int32)
			window := []tenon.Option{tenon.Stride(2), tenon.Padding(1), tenon.Groups(2)}
			want := s.Scale(s.Conv2D(floats(x, 99), floats(w, 0), floats(bias, 0), window...), 1./512)
			for _, in := range []tenon.Integers{{Data: x, Zeros: []int{99}}, {Data: x, Zero: s.Full(tenon.Uint8, 99)}} {
				same("convolution", s.IntegerConv2D(in, tenon.Integers{Data: w}, scale, bias, window...), want)
				same("requantised", s.IntegerConv2D(in, tenon.Integers{Data: w}, scale, bias, append(window, requantize.Epilogue(r))...), requantize.Apply(s, want, r))
				row := s.Slice(r, 2, 0, 1)
				same("broadcast", s.IntegerConv2D(in, tenon.Integers{Data: w}, scale, bias, append(window, requantize.Epilogue(row))...), requantize.Apply(s, want, row))
			}

			a, b := randomCodes(s, tenon.Int8, 2, 3, 21), weights(tenon.Uint8, 21, 10)
			defer b.Free()
			scales := s.Full(tenon.Float32, 0.25, 10)
			same("product", s.IntegerMatMul(tenon.Integers{Data: a, Zeros: []int{-5}}, tenon.Integers{Data: b, Zeros: []int{120}}, scales, s.Cast(bias, tenon.Float32), tenon.ReLU),
				s.ReLU(s.Add(s.Scale(s.MatMul(floats(a, -5), floats(b, 120)), 0.25), floats(bias, 0))))
			same("no terms", s.IntegerMatMul(tenon.Integers{Data: s.Slice(a, 2, 0, 0)}, tenon.Integers{Data: s.Slice(b, 0, 0, 0)}, scales, bias),
				s.Broadcast(s.Scale(floats(bias, 0), 0.25), 2, 3, 10))
		}
	})
}

func TestIntegerFiltersKeepToTheWinogradLimit(t *testing.T) {
	for _, limit := range []int{1 << 20, 0} {
		dt.Do(t, dt.Open(t, "cpu", tenon.WithWinogradLimit(limit), tenon.WithThreads(1)), func(s *tenon.Scope) {
			x, w := randomCodes(s, tenon.Uint8, 1, 64, 24, 24), s.Keep(randomCodes(s, tenon.Int8, 64, 64, 3, 3))
			defer w.Free()
			calls := s.Trace(func() {
				s.IntegerConv2D(tenon.Integers{Data: x}, tenon.Integers{Data: w}, s.Full(tenon.Float32, 1), nil, tenon.Padding(1))
			})
			if used := calls[len(calls)-1].Algorithm == "winograd"; limit > 0 && !used {
				t.Skip("this processor has no use for Winograd")
			} else if limit == 0 && used {
				t.Error("a filter has Winograd's form under a limit of 0")
			}
		})
	}
}

func TestMaxPoolTakesBytes(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		for _, dtype := range []tenon.DType{tenon.Uint8, tenon.Int8} {
			x, window := randomCodes(s, dtype, 2, 40, 6, 7), []tenon.Option{tenon.Stride(2), tenon.Padding(1), tenon.CeilMode()}
			got, want := s.MaxPool2D(x, 3, 2, window...), s.MaxPool2D(s.Cast(x, tenon.Float32), 3, 2, window...)
			if got.Type() != dtype || !slices.Equal(dt.Values(s, got), dt.Values(s, want)) {
				t.Errorf("got %v, want %v", got, want)
			}
		}
	})
}

func TestDynamicQuantize(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		x := tenon.FromSlice(s, []float32{-30, 1.5, 9999, 735, 4.5, 9999}, 2, 3)
		trained := s.Parameter(s.Clone(x))
		defer trained.Free()
		for _, whole := range []*tenon.Tensor{x, trained} { // A tracked input is rounded in steps.
			codes, scale := s.DynamicQuantize(s.Transpose(s.Slice(whole, 1, 0, 2), 0, 1))
			got := slices.Concat(dt.Values(s, codes.Data), dt.Values(s, codes.Zero), dt.Values(s, scale))
			if !slices.Equal(got, []float64{0, 255, 10, 12, 10, 3}) || codes.Data.Type() != tenon.Uint8 || scale.Rank()+codes.Zero.Rank() != 0 {
				t.Errorf("got %v, %v and %v", codes.Data, codes.Zero, scale)
			}
		}
		if codes, scale := s.DynamicQuantize(s.Zeros(tenon.Float32, 0, 3)); codes.Data.Dim(1) != 3 || dt.Values(s, scale)[0] != 1 {
			t.Errorf("an empty input gives %v and %v", codes.Data, scale)
		}
	})
	dt.Fails(t, dt.Open(t, "cpu"), tenon.ErrType, func(s *tenon.Scope) { s.DynamicQuantize(s.Zeros(tenon.Float64, 2)) })
}

func TestIntegerLayersTrainTheirBias(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		w, bias := s.Keep(randomCodes(s, tenon.Int8, 4, 2)), s.Parameter(s.Zeros(tenon.Float32, 2))
		defer w.Free()
		defer bias.Free()
		s.Backward(s.Sum(s.IntegerMatMul(tenon.Integers{Data: randomCodes(s, tenon.Uint8, 3, 4)}, tenon.Integers{Data: w}, s.Full(tenon.Float32, 2), bias)))
		if got := tenon.ToSlice[float32](s, s.Grad(bias)); !slices.Equal(got, []float32{3, 3}) {
			t.Errorf("the bias's gradient is %v", got)
		}
	})
}

func TestIntegerLayersRefuseBadOperands(t *testing.T) {
	type call struct {
		x, w        tenon.Integers
		scale, bias *tenon.Tensor
	}
	for name, c := range map[string]struct {
		want error
		edit func(*tenon.Scope, *call)
	}{
		"floats":     {tenon.ErrType, func(s *tenon.Scope, c *call) { c.x.Data = s.Zeros(tenon.Float32, 3, 4) }},
		"depth":      {tenon.ErrShape, func(s *tenon.Scope, c *call) { c.x.Data = s.Zeros(tenon.Uint8, 3, 5) }},
		"zero point": {tenon.ErrArgument, func(_ *tenon.Scope, c *call) { c.w.Zeros = []int{128} }},
		"two zeros":  {tenon.ErrArgument, func(s *tenon.Scope, c *call) { c.x.Zeros, c.x.Zero = []int{1}, s.Zeros(tenon.Uint8) }},
		"scales":     {tenon.ErrShape, func(s *tenon.Scope, c *call) { c.scale = s.Zeros(tenon.Float32, 3) }},
		"bias":       {tenon.ErrType, func(s *tenon.Scope, c *call) { c.bias = s.Zeros(tenon.Int64, 2) }},
		"very long sum": {tenon.ErrArgument, func(s *tenon.Scope, c *call) {
			c.x.Data, c.w.Data = s.Zeros(tenon.Uint8, 33026), s.Zeros(tenon.Int8, 33026, 2)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			dt.Fails(t, dt.Open(t, "cpu"), c.want, func(s *tenon.Scope) {
				args := call{x: tenon.Integers{Data: s.Zeros(tenon.Uint8, 3, 4)}, w: tenon.Integers{Data: s.Zeros(tenon.Int8, 4, 2)}, scale: s.Full(tenon.Float32, 1)}
				c.edit(s, &args)
				s.IntegerMatMul(args.x, args.w, args.scale, args.bias)
			})
		})
	}
}
