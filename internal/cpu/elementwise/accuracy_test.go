package elementwise

import (
	"flag"
	"math"
	"slices"
	"testing"
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

var stride = flag.Uint64("stride", 8191, "try every so many float32 values; 1 tries them all")

// A function has a bound on its error, in units of the last place.
type function struct {
	op    expr.Op
	bound float64
	// exact is right to about a unit of float64, also where the result is denormal.
	exact func(float64) float64
}

var functions = []function{
	{expr.OpExp, 1.5, func(x float64) float64 { return timesExp(1, x) }},
	{expr.OpLog, 1.5, func(x float64) float64 {
		if x < 1e-300 { // math.Log misreads denormals on amd64.
			return math.Log(x*0x1p100) - 100*math.Ln2
		}
		return math.Log(x)
	}},
	{expr.OpTanh, 3, math.Tanh},
	{expr.OpErf, 3, math.Erf},
	{expr.OpSigmoid, 4, func(x float64) float64 { return timesSigmoid(1, x) }},
	{expr.OpSiLU, 4, func(x float64) float64 { return timesSigmoid(max(x, -1e4), x) }},
	{expr.OpLog1p, 2, math.Log1p},
	{expr.OpExpm1, 3, math.Expm1},
	{expr.OpSin, 3, math.Sin},
	{expr.OpCos, 3, math.Cos},
	{expr.OpTan, 5, defined(expr.OpTan)},
	{expr.OpAsin, 4, defined(expr.OpAsin)},
	{expr.OpAcos, 4, defined(expr.OpAcos)},
	{expr.OpAtan, 3, math.Atan},
	{expr.OpSinh, 4, defined(expr.OpSinh)},
	{expr.OpCosh, 4, defined(expr.OpCosh)},
	{expr.OpAsinh, 4, math.Asinh},
	{expr.OpAcosh, 4, math.Acosh},
	{expr.OpAtanh, 4, math.Atanh},
}

func defined(o expr.Op) func(float64) float64 {
	return func(x float64) float64 { return o.Row().Float(x, 0, 0) }
}

// timesExp is y·eˣ, with no early overflow or underflow.
func timesExp(y, x float64) float64 {
	if math.Abs(x) < 700 {
		return y * math.Exp(x)
	}
	return y * math.Exp(x/2) * math.Exp(x/2)
}

func timesSigmoid(y, x float64) float64 {
	if x < -50 {
		return timesExp(y, x)
	}
	return y / (1 + math.Exp(-x))
}

// ulps is the error in units of a type's last place. It is infinite for a wrong NaN, infinity or sign.
func ulps[F float32 | float64](got F, want float64) float64 {
	switch rounded := float64(F(want)); {
	case math.IsNaN(want) && got != got:
		return 0
	case got != got || math.IsNaN(want) || math.Signbit(float64(got)) != math.Signbit(want):
		return math.Inf(1)
	case math.IsInf(rounded, 0) && float64(got) == rounded:
		return 0
	}
	digits, least := 24, -149
	if unsafe.Sizeof(got) == 8 {
		digits, least = 53, -1074
	}
	if _, exponent := math.Frexp(want); want != 0 {
		least = max(exponent-digits, least)
	}
	return math.Ldexp(math.Abs(float64(got)-want), -least)
}

// A worstCase is the largest error so far at each level of instructions.
type worstCase [host.AVX512 + 1]struct{ ulps, at float64 }

func measure[F float32 | float64](worst *worstCase, f function, t op.DType, xs []F) {
	want, got := make([]float64, len(xs)), make([]F, len(xs))
	for i, x := range xs {
		want[i] = f.exact(float64(x))
	}
	for _, isa := range cputest.ISAs() {
		if isa == host.Generic && t == op.Float64 {
			continue // That is the table's own definition.
		}
		b := Block{Rows: 1, Cols: len(xs)}
		b.Ptr[0], b.Ptr[1] = unsafe.Pointer(&xs[0]), unsafe.Pointer(&got[0])
		Compile(isa, Spec{
			Program: expr.Compile(1, x.Then(f.op)), Compute: t, Types: [op.MaxOperands]op.DType{t, t}, Cols: [op.MaxOperands]int{1, 1},
		}).Run(&b)
		for i, y := range got {
			if float64(y) == want[i] && y != 0 {
				continue
			}
			if e := ulps(y, want[i]); !(e <= worst[isa].ulps) {
				worst[isa].ulps, worst[isa].at = e, float64(xs[i])
			}
		}
	}
}

func (worst *worstCase) report(t *testing.T, bound float64) {
	for _, isa := range cputest.ISAs() {
		if t.Logf("%v: %.2f ulp at %g", isa, worst[isa].ulps, worst[isa].at); !(worst[isa].ulps <= bound) {
			t.Errorf("%v: the error is over %g ulp", isa, bound)
		}
	}
}

func edges[F float32 | float64](least, most F) []F {
	xs := []F{0, least, 1, most, F(math.Inf(1)), F(math.NaN())}
	for _, x := range xs {
		xs = append(xs, -x)
	}
	return xs
}

// sparseness thins out the arguments for -short.
func sparseness() uint64 {
	if testing.Short() {
		return 31
	}
	return 1
}

func TestAccuracyFloat32(t *testing.T) {
	for _, f := range functions {
		t.Run(f.op.Row().Name, func(t *testing.T) {
			var worst worstCase
			xs := edges[float32](math.SmallestNonzeroFloat32, math.MaxFloat32)
			for bits := uint64(0); bits < 1<<32; bits += *stride * sparseness() {
				if len(xs) == 1<<14 {
					measure(&worst, f, op.Float32, xs)
					xs = xs[:0]
				}
				xs = append(xs, math.Float32frombits(uint32(bits)))
			}
			measure(&worst, f, op.Float32, xs)
			worst.report(t, f.bound)
		})
	}
}

func TestAccuracyFloat64(t *testing.T) {
	n := 20011 / sparseness()
	xs := edges(math.SmallestNonzeroFloat64, math.MaxFloat64)
	for i := range n {
		between := 2*float64(i)/float64(n) - 1
		xs = append(xs, math.Float64frombits(math.MaxUint64/n*i), between, 7*between, 45*between, 770*between)
	}
	for _, f := range functions {
		t.Run(f.op.Row().Name, func(t *testing.T) {
			var worst worstCase
			if f.op == expr.OpSin || f.op == expr.OpCos || f.op == expr.OpTan {
				measure(&worst, f, op.Float64, slices.DeleteFunc(slices.Clone(xs), nearQuarterTurn))
			} else {
				measure(&worst, f, op.Float64, xs)
			}
			worst.report(t, f.bound+2) // The reference has errors of its own at this precision.
		})
	}
}

// nearQuarterTurn holds for the large angles whose remainder package math gives with too few digits.
func nearQuarterTurn(x float64) bool {
	return math.Abs(x) > 1<<29 && math.Abs(math.Sin(x)*math.Cos(x)) < 0.3
}

// The answers are the C library's.
func TestHugeAnglesNearAQuarterTurn(t *testing.T) {
	for o, c := range map[expr.Op][2]float64{
		expr.OpSin: {3.883588962476927e+266, 0.0003679340931822247}, expr.OpCos: {-2.248484722910702e+241, 0.0001888217751852633},
	} {
		var worst worstCase
		measure(&worst, function{op: o, exact: func(float64) float64 { return c[1] }}, op.Float64, c[:1])
		worst.report(t, 3)
	}
}
