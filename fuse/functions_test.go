package fuse

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/expr"
)

var xyz = []string{"x", "y", "z"}

func callOf(name string) Expr {
	f, _ := expr.Lookup(name)
	return Call(name, []Expr{Var("x"), Var("y"), Var("z")}[:f.Arity]...)
}

// awkwardTriples pairs each of some values with each. All are exact in float32.
func awkwardTriples() (args [3][]float64) {
	values := []float64{0, 0x1p-140, 0x1p-20, 0.25, 0.5, 0.96875, 1, 1.5, 2.5, 3, 7.25, 80, 300, 70000, 3e9, 0x1p100, math.Inf(1), math.NaN()}
	for _, v := range values {
		values = append(values, -v)
	}
	for i, x := range values {
		for j, y := range values {
			args[0], args[1], args[2] = append(args[0], x), append(args[1], y), append(args[2], values[(i+j)%len(values)])
		}
	}
	return args
}

func TestEveryFunctionFollowsItsDefinition(t *testing.T) {
	args := awkwardTriples()
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		for names := range slices.Chunk(expr.Names(), maxOperands-len(xyz)) {
			t.Run(strings.Join(names, " "), func(t *testing.T) {
				t.Parallel()
				var outputs []Expr
				for _, name := range names {
					outputs = append(outputs, callOf(name).Mul(Const(1))) // The product keeps the float type.
				}
				k, err := Compile(outputs, xyz...)
				if err != nil {
					t.Fatal(err)
				}
				dt.Do(t, dev, func(s *tenon.Scope) {
					for dtype, tolerance := range map[tenon.DType]float64{tenon.Float32: 1e-5, tenon.Float64: 1e-12} {
						tensor := func(i int) *tenon.Tensor { return s.Cast(tenon.FromSlice(s, args[i]), dtype) }
						for j, y := range k.ApplyAll(s, tensor(0), tensor(1), tensor(2)) {
							for i, got := range dt.Values(s, y) {
								want := evaluate(k, args[0][i], args[1][i], args[2][i])[j]
								if dtype == tenon.Float32 {
									want = float64(float32(want))
								}
								if got != want && !(math.Abs(got-want) <= tolerance*(0.1+min(math.Abs(want), math.MaxFloat64))) && (got == got || want == want) {
									t.Errorf("%v %s(%v, %v, %v) is %v, want %v", dtype, names[j], args[0][i], args[1][i], args[2][i], got, want)
									break
								}
							}
						}
					}
				})
			})
		}
	})
}

// These are expressions of the primitives, so their definitions need a check of their own.
func TestCompositeFunctions(t *testing.T) {
	inf, nan := math.Inf(1), math.NaN()
	for _, c := range []struct {
		text    string
		x, want float64
	}{
		{"ceil(x)", -1.5, -1}, {"sign(x)", -3, -1}, {"rsqrt(x)", 4, 0.5}, {"log2(x)", 8, 3}, {"log10(x)", 100, 2},
		{"softplus(x)", 0, math.Ln2}, {"softplus(x)", 1000, 1000}, {"mod(x, -3)", 7, -2}, {"clamp(x, 0, 6)", 7, 6}, {"clamp(x, 0, 6)", -1, 0},
		{"isnan(x)", nan, 1}, {"isinf(x)", nan, 0}, {"isinf(x)", -inf, 1}, {"isinf(x)", 5, 0}, {"x ** 3", -2, -8},
		{"float16(x)", 2049, 2048}, {"bfloat16(x)", 259, 260}, {"uint8(x)", -1.5, 255}, {"x > 1", nan, 0}, {"x != x", nan, 1},
	} {
		if got := evaluate(MustParse(c.text), c.x)[0]; !(math.Abs(got-c.want) <= 1e-15*math.Abs(c.want)) {
			t.Errorf("%s at %v is %v, want %v", c.text, c.x, got, c.want)
		}
	}
}

func TestEveryGradientMatchesFiniteDifferences(t *testing.T) {
	const step = 1e-6
	dev := dt.Open(t, "cpu")
	for _, name := range slices.DeleteFunc(expr.Names(), func(name string) bool { return name == "detach" || strings.Contains(name, "float") }) {
		k, _ := Compile([]Expr{callOf(name).Mul(Const(1))}, xyz...)
		for _, at := range [][]float64{{0.3, 0.7, 0.9}, {1.7, 0.6, 1.2}, {-0.6, -2.2, 3}} {
			dt.Do(t, dev, func(s *tenon.Scope) {
				var args []any
				for _, v := range at {
					args = append(args, s.Parameter(s.Full(tenon.Float64, v)))
				}
				s.Backward(k.Apply(s, args...))
				for i, p := range args {
					above, below := slices.Clone(at), slices.Clone(at)
					above[i], below[i] = at[i]+step, at[i]-step
					got, want := s.Item(s.Grad(p.(*tenon.Tensor))), (evaluate(k, above...)[0]-evaluate(k, below...)[0])/(2*step)
					if want == want && !(math.Abs(got-want) <= 1e-7*max(1, math.Abs(want))) {
						t.Errorf("the slope of %s%v along %s is %v, want %v", name, at, xyz[i], got, want)
					}
				}
			})
		}
	}
}
