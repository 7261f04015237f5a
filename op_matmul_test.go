package tenon_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

// products returns the matrix products among calls.
func products(calls []tenon.Call) (found []tenon.Call) {
	return slices.DeleteFunc(calls, func(c tenon.Call) bool { return c.Family != "matmul" })
}

func TestStackedLayersRunOnlyFusedProducts(t *testing.T) {
	for activation, name := range map[tenon.Activation]string{tenon.ReLU: "relu", tenon.GELUTanh: "gelu-tanh", tenon.GELU: "gelu"} {
		dt.EachScope(t, func(t *testing.T, s *scope) {
			var x []*tensor
			for i, shape := range [][]int{{4, 8, 24}, {128, 24}, {128}, {16, 128}, {16}} {
				x = append(x, s.Parameter(dt.Random(s, uint64(i), shape...)))
			}
			dy := dt.Random(s, 9, 4, 8, 16)
			for _, again := range []string{"", " accumulate"} {
				var got []string
				for _, call := range s.Trace(func() { s.BackwardFrom(mlp(activation)(s, x...), dy) }) {
					got = append(got, call.Op+": "+call.Problem)
				}
				want := []string{
					"Linear: 32x128x24 NT float32 bias " + name + "-save",
					"Linear: 32x16x128 NT float32 bias",
					"Linear gradient: 32x128x16 NN float32 " + name + "-grad",
					"Linear gradient: 16x128x32 TN float32" + again + " sum-a",
					"Linear gradient: 32x24x128 NN float32" + again,
					"Linear gradient: 128x24x32 TN float32" + again + " sum-a",
				}
				if !slices.Equal(got, want) {
					t.Errorf("got %q\nwant %q", got, want)
				}
			}
		})
	}
}

// The 13 modes, called directly, each beside the same thing from separate operators.
func TestEveryModeIsOneCall(t *testing.T) {
	const m, n, k = 256, 384, 128
	dt.EachScope(t, func(t *testing.T, s *scope) {
		a, b, bias, old := dt.Random(s, 1, m, k), dt.Random(s, 2, k, n), dt.Random(s, 3, n), dt.Random(s, 4, m, n)
		ab := s.MatMul(a, b)
		z, sumA, sumB := s.Add(ab, bias), s.Zeros(tenon.Float32, m), s.Zeros(tenon.Float32, n)
		slope := func(activate func(*tensor) *tensor) *tensor {
			p := s.Parameter(z)
			s.BackwardFrom(activate(p), ab)
			return s.Grad(p)
		}
		var mask, saved *tensor
		mode := 0
		check := func(want *tensor, options ...tenon.Option) {
			t.Helper()
			mode++
			var got *tensor
			calls := s.Trace(func() { got = s.MatMul(a, b, options...) })
			dt.Near(t, s, fmt.Sprint("mode ", mode), got, dt.Values(s, want), 1e-5)
			if len(calls) != 1 {
				t.Fatalf("mode %d ran %+v", mode, calls)
			}
			// On a GPU the heuristic may prefer a second sweep; its own tests count launches.
			if passes := calls[0].Passes; passes < 1 || passes > 2 || passes > 1 && s.Device().Name() == "cpu" {
				t.Errorf("mode %d takes %d passes with %s", mode, passes, calls[0].Algorithm)
			}
		}
		check(ab)
		check(s.Add(ab, old), tenon.AddTo(s.Cast(old, tenon.Float32)))
		check(s.Add(ab, old), tenon.AddTo(s.Cast(old, tenon.Float32)), tenon.SumB(sumB))
		check(z, tenon.Bias(bias))
		check(s.ReLU(ab), tenon.ReLU)
		check(s.ReLU(z), tenon.Bias(bias), tenon.ReLU)
		check(s.GELUTanh(z), tenon.Bias(bias), tenon.GELUTanh)
		check(s.ReLU(z), tenon.Bias(bias), tenon.ReLU, tenon.Save(&mask))
		check(s.GELUTanh(z), tenon.Bias(bias), tenon.GELUTanh, tenon.Save(&saved))
		check(slope(s.ReLU), tenon.Derivative(tenon.ReLU, mask))
		check(slope(s.GELUTanh), tenon.Derivative(tenon.GELUTanh, saved))
		check(ab, tenon.SumA(sumA))
		check(ab, tenon.SumB(sumB))
		dt.Near(t, s, "the saved input", saved, dt.Values(s, z), 1e-5)
		dt.Near(t, s, "the sum of A", sumA, dt.Values(s, s.Sum(a, 1)), 1e-5)
		dt.Near(t, s, "the sum of B", sumB, dt.Values(s, s.Sum(b, 0)), 1e-5)
	})
}

func TestSavedValuesAreOrdinaryTensors(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		one, row := f32(s, 1, 1), tenon.FromSlice(s, []float32{1, -1, 0, 2, 0, 0, 0, 0, 5}, 1, 9)
		var mask *tensor
		s.MatMul(one, row, tenon.ReLU, tenon.Save(&mask))
		if bits := tenon.ToSlice[uint8](s, mask); len(bits) != 16 || bits[0] != 0b1001 || bits[1]&1 != 1 {
			t.Errorf("the mask is %08b", bits)
		}
		dt.Equal(t, s, s.MatMul(one, f32(s, 1, 9), tenon.Derivative(tenon.ReLU, awkward(s, mask))), 1, 0, 0, 1, 0, 0, 0, 0, 1)
		dt.Equal(t, s, s.MatMul(one, f32(s, 1, 3), tenon.Derivative(tenon.SiLU, s.Zeros(tenon.Float32, 1, 3))), 0.5, 0.5, 0.5)
		strided := s.Zeros(tenon.Float32, 4)
		s.MatMul(f32(s, 2, 3), f32(s, 3, 0), tenon.SumA(s.SliceStep(strided, 0, 0, 4, 2)))
		dt.Equal(t, s, strided, 3, 0, 3, 0)
	})
}

func TestProductTypes(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		for _, half := range []tenon.DType{tenon.Float16, tenon.BFloat16} {
			a, b := s.Parameter(s.Full(half, 1, 2, 2049)), s.Parameter(s.Full(half, 1, 2049, 1))
			bias := s.Parameter(s.Full(tenon.Float32, 0.25, 1))
			y := s.MatMul(a, b, tenon.OutputType(tenon.Float32), tenon.Bias(bias), tenon.GELU)
			dt.Equal(t, s, y, 2049.25, 2049.25)
			s.Backward(s.Sum(y))
			dt.Equal(t, s, s.Max(s.Grad(a)), 1)
			dt.Equal(t, s, s.Min(s.Grad(b)), 2)
			dt.Equal(t, s, s.Grad(bias), 2)
			dt.Equal(t, s, s.MatMul(s.Detach(a), s.Detach(b), tenon.AddTo(f32(s, 2, 1))), 2050, 2050)
		}
		y := s.MatMul(tenon.FromSlice(s, []uint8{255, 255}), tenon.FromSlice(s, []int8{127, -128, 127, -128}, 2, 2),
			tenon.Bias(tenon.FromSlice(s, []int32{1, 1})), tenon.ReLU)
		if got := tenon.ToSlice[int32](s, y); !slices.Equal(got, []int32{64771, 0}) {
			t.Errorf("got %v", got)
		}
	})
}

func TestTF32IsOffUnlessAskedFor(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		const v = 1 + 1.0/(1<<13) // TF32 would round this to 1.
		a, b := s.Full(tenon.Float32, v, 256, 256), f32(s, 256, 256)
		dt.Equal(t, s, s.Min(s.MatMul(a, b)), 256*v)
		s.SetPolicy(tenon.Policy{TF32: true})
		var got float64
		calls := products(s.Trace(func() { got = s.Item(s.Min(s.MatMul(a, b))) }))
		if calls[0].Problem != "256x256x256 NN float32 tf32" || got != 256 && got != 256*v {
			t.Errorf("%s gave %v", calls[0].Problem, got)
		}
	})
}

func TestImpossibleProductLeavesTheOutputUntouched(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		var c *tensor
		var refuser, greedy tenon.Candidate
		product := func(s *scope, options ...tenon.Option) {
			s.MatMul(s.Full(tenon.BFloat16, 1, 150, 301), s.Full(tenon.BFloat16, 1, 301, 170), append(options, tenon.GELU, tenon.AddTo(c))...)
		}
		dt.Do(t, dev, func(s *scope) {
			c = s.Keep(s.Zeros(tenon.BFloat16, 150, 170))
			for _, candidate := range s.Explain(products(s.Trace(func() { product(s) }))[0], 0) {
				if candidate.Refusal != "" {
					refuser = candidate
				} else if candidate.Workspace > 0 {
					greedy = candidate
				}
			}
			s.Copy(c, s.Full(tenon.Float32, 7))
		})
		fails := func(kind error, fn func(*scope), phrases ...string) {
			t.Helper()
			dt.Fails(t, dev, kind, fn, phrases...)
			dt.Do(t, dev, func(s *scope) { dt.Equal(t, s, c, slices.Repeat([]float64{7}, c.Len())...) })
		}
		fails(tenon.ErrShape, func(s *scope) { s.MatMul(f32(s, 150, 3), f32(s, 4, 170), tenon.Into(c)) }, "K must agree", "3 and 4")
		fails(tenon.ErrShape, func(s *scope) { product(s, tenon.Bias(s.Zeros(tenon.BFloat16, 150))) }, "bias must be a vector of length 170")
		fails(tenon.ErrType, func(s *scope) { s.MatMul(f32(s, 150, 3), f32(s, 3, 170), tenon.Into(c)) }, "cannot give bfloat16")
		fails(tenon.ErrArgument, func(s *scope) { s.MatMul(c, s.Zeros(tenon.BFloat16, 170, 170), tenon.Into(c)) }, "overlaps")
		fails(tenon.ErrAlgorithm, func(s *scope) { product(s, tenon.Algorithm("fastest")) }, `"fastest"`, greedy.Algorithm)
		fails(tenon.ErrAlgorithm, func(s *scope) { product(s, tenon.Algorithm(refuser.Algorithm)) }, refuser.Algorithm, refuser.Refusal)
		fails(tenon.ErrAlgorithm, func(s *scope) {
			s.SetPolicy(tenon.Policy{MaxWorkspace: tenon.NoWorkspace, Algorithms: map[string]string{"matmul": greedy.Algorithm}})
			product(s)
		}, "of workspace, over the cap of 0 B")
	})
}
