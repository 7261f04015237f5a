package fuse_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/fuse"
	dt "github.com/tenon/tenon/internal/devicetest"
)

type (
	scope  = tenon.Scope
	tensor = tenon.Tensor
)

// A dual is a value with its slope along each of three variables.
type dual struct {
	value float64
	slope [3]float64
}

func chain(value float64, a dual, alongA float64, b dual, alongB float64) (y dual) {
	y.value = value
	for i := range y.slope {
		y.slope[i] = alongA*a.slope[i] + alongB*b.slope[i]
	}
	return y
}

var rules = []struct {
	form string
	rule func(a, b dual) dual
}{
	{"(%s + %s)", func(a, b dual) dual { return chain(a.value+b.value, a, 1, b, 1) }},
	{"(%s - %s)", func(a, b dual) dual { return chain(a.value-b.value, a, 1, b, -1) }},
	{"(%s * %s)", func(a, b dual) dual { return chain(a.value*b.value, a, b.value, b, a.value) }},
	{"(%s / (2 + tanh(%s)))", func(a, b dual) dual {
		t := math.Tanh(b.value)
		return chain(a.value/(2+t), a, 1/(2+t), b, -a.value*(1-t*t)/(2+t)/(2+t))
	}},
	{"(sin(%s) + exp(-%s ** 2))", func(a, b dual) dual {
		e := math.Exp(-b.value * b.value)
		return chain(math.Sin(a.value)+e, a, math.Cos(a.value), b, -2*b.value*e)
	}},
	{"(erf(%s) * sigmoid(%s))", func(a, b dual) dual {
		e, g := math.Erf(a.value), 1/(1+math.Exp(-b.value))
		return chain(e*g, a, g*2/math.SqrtPi*math.Exp(-a.value*a.value), b, e*g*(1-g))
	}},
	{"log(sqrt(1 + %s ** 2) + softplus(%s))", func(a, b dual) dual {
		root := math.Sqrt(1 + a.value*a.value)
		sum := root + math.Log1p(math.Exp(b.value))
		return chain(math.Log(sum), a, a.value/root/sum, b, 1/(1+math.Exp(-b.value))/sum)
	}},
}

// randomExpression returns a text in x, y and z, and an evaluation that shares no code with the package.
func randomExpression(random *rand.Rand, depth int) (string, func(at [3]float64) dual) {
	if depth == 0 || random.IntN(8) == 0 {
		i := random.IntN(3)
		return "xyz"[i : i+1], func(at [3]float64) (leaf dual) {
			leaf.value, leaf.slope[i] = at[i], 1
			return leaf
		}
	}
	aText, a := randomExpression(random, depth-1)
	bText, b := randomExpression(random, depth-1)
	if pick := random.IntN(len(rules) + 1); pick < len(rules) {
		return fmt.Sprintf(rules[pick].form, aText, bText), func(at [3]float64) dual { return rules[pick].rule(a(at), b(at)) }
	}
	return fmt.Sprintf("where(x < y, %s, %s)", aText, bText), func(at [3]float64) dual {
		if at[0] < at[1] {
			return a(at)
		}
		return b(at)
	}
}

func TestRandomExpressionsMatchTheReference(t *testing.T) {
	const rows, cols = 5, 67
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		for seed := range uint64(24) {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				t.Parallel()
				text, reference := randomExpression(rand.New(rand.NewPCG(seed, 5)), 4)
				dtype := []tenon.DType{tenon.Float32, tenon.Float64, tenon.Float16, tenon.BFloat16}[seed%4]
				tolerance := []float64{1e-5, 1e-12, 2e-3, 1e-2}[seed%4]
				dt.Do(t, dev, func(s *scope) {
					draw := func(seed uint64, shape ...int) *tensor { return s.Cast(dt.Random(s, seed, shape...), dtype) }
					x, y, z, dy := s.Parameter(draw(1, cols, rows)), s.Parameter(draw(2, rows, cols)), s.Parameter(draw(3, cols)), draw(4, rows, cols)
					got := fuse.MustParse(text, "x", "y", "z").Apply(s, s.Transpose(x, 0, 1), y, z)
					s.BackwardFrom(got, dy)

					xs, ys, zs := dt.Values(s, x), dt.Values(s, y), dt.Values(s, z)
					want, dx, dyy, dz := make([]float64, rows*cols), make([]float64, rows*cols), make([]float64, rows*cols), make([]float64, cols)
					for i, weight := range dt.Values(s, dy) {
						turned := i%cols*rows + i/cols
						v := reference([3]float64{xs[turned], ys[i], zs[i%cols]})
						want[i], dx[turned], dyy[i] = v.value, weight*v.slope[0], weight*v.slope[1]
						dz[i%cols] += weight * v.slope[2]
					}
					dt.Near(t, s, text, got, want, tolerance)
					for i, p := range []*tensor{x, y, z} {
						dt.Near(t, s, fmt.Sprint("gradient ", i, " of ", text), s.Grad(p), [][]float64{dx, dyy, dz}[i], tolerance)
					}
				})
			})
		}
	})
}

func TestSeveralOutputsShareOnePassEachWay(t *testing.T) {
	k := fuse.MustParse("t = x * y; t + a, x < y, float16(t * y), x")
	dt.EachScope(t, func(t *testing.T, s *scope) {
		x, y := s.Parameter(tenon.FromSlice(s, []float32{1, 5})), s.Parameter(tenon.FromSlice(s, []float32{2, 3}))
		var out []*tensor
		calls := s.Trace(func() { out = k.ApplyAll(s, x, y, 10) })
		if got := fmt.Sprint(out); len(calls) != 1 || got != "[float32[2] bool[2] float16[2] float32[2]]" {
			t.Fatalf("%d calls gave %s", len(calls), got)
		}
		dt.Equal(t, s, s.Concat([]*tensor{out[0], s.Cast(out[1], tenon.Float32), s.Cast(out[2], tenon.Float32)}, 0), 12, 25, 1, 0, 4, 45)
		loss := s.Sum(s.Add(out[0], s.Cast(out[2], tenon.Float32)))
		calls = slices.DeleteFunc(s.Trace(func() { s.Backward(loss) }), func(c tenon.Call) bool { return !strings.Contains(c.Problem, "mul") })
		if len(calls) != 1 {
			t.Errorf("the gradient took the passes %+v", calls)
		}
		dt.Equal(t, s, s.Grad(x), 6, 12)
		dt.Equal(t, s, s.Grad(y), 5, 35)
	})
}

func TestGradientsOfAsManyInputsAsThereMayBe(t *testing.T) {
	names := strings.Split("abcdefghijklmn", "")
	dt.EachScope(t, func(t *testing.T, s *scope) {
		args := make([]any, len(names))
		for i := range args {
			args[i] = s.Parameter(s.Full(tenon.Float32, float64(1+i%2)))
		}
		s.Backward(fuse.MustParse(strings.Join(names, "*")).Apply(s, args...))
		for i, p := range args {
			dt.Equal(t, s, s.Grad(p.(*tensor)), 128/float64(1+i%2))
		}
	})
}

func TestNewNumbersNeedNoNewKernel(t *testing.T) {
	k := fuse.MustParse("x * a + b")
	dt.EachScope(t, func(t *testing.T, s *scope) {
		x := tenon.FromSlice(s, []float32{1, 2})
		calls := s.Trace(func() { k.Apply(s, x, 2, 0.5); k.Apply(s, x, uint8(3), float32(1)) })
		if calls[0] != calls[1] {
			t.Errorf("the calls differ: %+v", calls)
		}
		dt.Equal(t, s, k.Apply(s, x, 3, 1), 4, 7)
		dt.Equal(t, s, k.Apply(s, 3, x, x), 4, 8)
	})
}

func TestTypes(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		half, brain, whole := s.Full(tenon.Float16, 3), s.Full(tenon.BFloat16, 1), tenon.FromSlice(s, []int32{16777217})
		for _, c := range []struct {
			text  string
			args  []any
			dtype tenon.DType
			want  float64
		}{
			{"x * 40000 / 20000", []any{half}, tenon.Float16, 6},
			{"x / 2 + y", []any{half, brain}, tenon.Float32, 2.5},
			{"x / 2", []any{s.Full(tenon.Int8, 3)}, tenon.Float32, 1.5},
			{"x < 3.5", []any{s.Full(tenon.Int8, 3)}, tenon.Bool, 1},
			{"int32(x + 2)", []any{whole}, tenon.Int32, 16777219},
			{"(float64(x) + 1e-10) - x", []any{s.Full(tenon.Float32, 0x1p-3)}, tenon.Float32, float64(float32(0x1p-3 + 1e-10 - 0x1p-3))},
		} {
			y := fuse.MustParse(c.text).Apply(s, c.args...)
			if dt.Near(t, s, c.text, y, []float64{c.want}, 1e-6); y.Type() != c.dtype {
				t.Errorf("%s gives %v, want %v", c.text, y.Type(), c.dtype)
			}
		}
	})
}

func TestFastMathIsOptIn(t *testing.T) {
	k := fuse.MustParse("tanh(x) + exp(x) / sqrt(2 + sin(x) * cos(x)) + log(sigmoid(x)) + silu(tan(x))")
	dt.EachScope(t, func(t *testing.T, s *scope) {
		x := dt.Random(s, 1, 1000)
		want := dt.Values(s, k.Apply(s, s.Cast(x, tenon.Float64)))
		dt.Near(t, s, "the default", k.Apply(s, x), want, 1e-6)
		dt.Near(t, s, "fast math", k.WithFastMath().Apply(s, x), want, 5e-4)
	})
}

func TestEpilogue(t *testing.T) {
	gate, glu, three := fuse.MustParse("silu(x) - shift"), fuse.MustParse("silu(x) * y"), fuse.MustParse("x * y + z")
	dt.EachScope(t, func(t *testing.T, s *scope) {
		for dtype, tolerance := range map[tenon.DType]float64{tenon.Float32: 1e-5, tenon.Float16: 2e-3} {
			draw := func(shape ...int) *tensor { return s.Cast(dt.Random(s, uint64(shape[0]), shape...), dtype) }
			x, w, bias, filter := draw(2, 16, 24), draw(32, 24), draw(32), draw(32, 16, 3)
			for name, layer := range map[string]func(x *tensor, options ...tenon.Option) *tensor{
				"linear": func(x *tensor, options ...tenon.Option) *tensor { return s.Linear(x, w, bias, options...) },
				"conv":   func(x *tensor, options ...tenon.Option) *tensor { return s.Conv1D(x, filter, bias, options...) },
			} {
				plain := layer(x)
				other := draw(plain.Shape()[1:]...)
				for k, args := range map[*fuse.Kernel][]any{gate: {0.25}, glu: {other}, three: {other, other}} {
					var got *tensor
					calls := s.Trace(func() { got = layer(x, k.Epilogue(args...)) })
					want := k.Apply(s, append([]any{plain}, args...)...)
					dt.Near(t, s, name, got, dt.Values(s, want), 2*tolerance) // The separate passes round twice.
					if fused := strings.Contains(calls[len(calls)-1].Problem, "expression"); fused != (k != three) {
						t.Errorf("%s with %v ran %+v", name, k.Names(), calls)
					}

					p, q := s.Parameter(x), s.Parameter(x)
					s.BackwardFrom(layer(p, k.Epilogue(args...)), plain)
					s.BackwardFrom(k.Apply(s, append([]any{layer(q)}, args...)...), plain)
					dt.Equal(t, s, s.Grad(p), dt.Values(s, s.Grad(q))...)
				}
			}
		}
		a, c := s.Full(tenon.Float32, 2, 1, 1), s.Full(tenon.Float32, 100, 1, 1)
		s.MatMul(a, a, tenon.Alpha(2), tenon.Residual(a), three.Epilogue(3, 1), tenon.AddTo(c))
		dt.Equal(t, s, s.MatMul(a, a, three.Epilogue(a, a), tenon.AddTo(c)), 141)
	})
}

func TestMisuseNamesItsCause(t *testing.T) {
	k, dev := fuse.MustParse("x * y"), dt.Open(t, "cpu")
	square := func(s *scope) *tensor { return s.Zeros(tenon.Float32, 2, 2) }
	dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) { k.Apply(s, square(s)) }, "takes 2 arguments", `"y"`)
	dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) { k.Apply(s, square(s), "2") }, `"y"`, "string")
	dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) { k.Apply(s, square(s), nil) }, `"y"`)
	dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) { k.Apply(s, 1, 2) }, "must be a tensor")
	dt.Fails(t, dev, tenon.ErrShape, func(s *scope) { k.Apply(s, square(s), s.Zeros(tenon.Float32, 3)) }, "broadcast")
	dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) { fuse.MustParse("x, x").Apply(s, square(s)) }, "ApplyAll")
	dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) { s.MatMul(square(s), square(s), k.Epilogue(2), tenon.ReLU) }, "activation")
	dt.Fails(t, dev, tenon.ErrType, func(s *scope) { s.MatMul(square(s), square(s), fuse.MustParse("x < 1").Epilogue()) }, "bool")
	dt.Fails(t, dev, tenon.ErrShape, func(s *scope) { s.MatMul(square(s), square(s), k.Epilogue(s.Zeros(tenon.Float32, 3, 2, 2))) }, "broadcast")
}
