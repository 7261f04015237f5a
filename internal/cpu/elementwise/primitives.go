package elementwise

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/expr"
)

// apply computes a primitive over a chunk. The cases only make the commonest
// ones faster: any primitive works from its row of the table.
func apply[T number](o expr.Op, y, a, b, c []T) {
	a, b, c = a[:len(y)], b[:len(y)], c[:len(y)]
	switch o {
	case expr.OpAdd:
		for i := range y {
			y[i] = a[i] + b[i]
		}
	case expr.OpSub:
		for i := range y {
			y[i] = a[i] - b[i]
		}
	case expr.OpMul, expr.OpRoundedMul:
		for i := range y {
			y[i] = a[i] * b[i]
		}
	case expr.OpDiv:
		for i := range y {
			y[i] = a[i] / b[i]
		}
	case expr.OpMax:
		for i := range y {
			y[i] = max(a[i], b[i])
		}
	case expr.OpMin:
		for i := range y {
			y[i] = min(a[i], b[i])
		}
	case expr.OpReLU:
		for i := range y {
			y[i] = max(a[i], 0)
		}
	case expr.OpLess:
		for i := range y {
			y[i] = T(oneIf(a[i] < b[i]))
		}
	case expr.OpLessEqual:
		for i := range y {
			y[i] = T(oneIf(a[i] <= b[i]))
		}
	case expr.OpEqual:
		for i := range y {
			y[i] = T(oneIf(a[i] == b[i]))
		}
	case expr.OpSelect:
		for i := range y {
			y[i] = [2]T{c[i], b[i]}[oneIf(a[i] != 0)&1]
		}
	case expr.OpSqrt:
		for i := range y {
			y[i] = T(math.Sqrt(float64(a[i])))
		}
	default:
		if unsafe.Sizeof(y[0]) != 4 || !applyExponential(o, y, a) {
			applyRow(o.Row(), y, a, b, c)
		}
	}
}

// oneIf compiles without a branch, which random data would mispredict.
func oneIf(cond bool) int {
	if cond {
		return 1
	}
	return 0
}

func applyRow[T number](row *expr.Row, y, a, b, c []T) {
	for i := range y {
		switch {
		case isFloat[T]():
			y[i] = T(row.Float(float64(a[i]), float64(b[i]), float64(c[i])))
		case isUnsigned[T]():
			y[i] = T(row.Uint(uint64(a[i]), uint64(b[i]), uint64(c[i])))
		default:
			y[i] = T(row.Int(int64(a[i]), int64(b[i]), int64(c[i])))
		}
	}
}

// applyExponential computes the primitives that are made of one exp, to float32's precision.
func applyExponential[T number](o expr.Op, y, a []T) bool {
	switch o {
	case expr.OpExp:
		for i, x := range a {
			y[i] = T(roughExp(float64(x)))
		}
	case expr.OpSigmoid:
		for i, x := range a {
			y[i] = T(1 / (1 + roughExp(-float64(x))))
		}
	case expr.OpSiLU:
		for i, x := range a {
			y[i] = T(max(float64(x), -roughExpLimit) / (1 + roughExp(-float64(x))))
		}
	case expr.OpGELUTanh:
		for i := range a {
			x := max(float64(a[i]), -roughExpLimit)
			y[i] = T(x / (1 + roughExp(-x*(x*x*expr.GELUCubic+expr.GELULinear))))
		}
	default:
		return false
	}
	return true
}

// roughExpLimit is far enough out that exp is 0 or infinite in float32.
const roughExpLimit = 200

// roughExp is exp to about 30 bits, of x held within roughExpLimit.
func roughExp(x float64) float64 {
	const rounder = 3 << 51 // Adding it leaves the nearest integer in the low bits.
	if math.Abs(x) > roughExpLimit {
		x = math.Copysign(roughExpLimit, x)
	}
	shifted := x*(float64(len(powersOfTwo))*math.Log2E) + rounder
	n := math.Float64bits(shifted)
	r := x - (shifted-rounder)*(math.Ln2/float64(len(powersOfTwo)))
	scale := math.Float64frombits(powersOfTwo[n%32] + n/32<<52)
	return scale * (1 + r + r*r*(0.5+r*(1.0/6)))
}

// powersOfTwo holds the bits of 2^(i/32).
var powersOfTwo = func() (table [32]uint64) {
	for i := range table {
		table[i] = math.Float64bits(math.Exp2(float64(i) / 32))
	}
	return table
}()
