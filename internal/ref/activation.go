package ref

import (
	"math"

	"github.com/tenon/tenon/internal/op"
)

// Activate returns an activation's value and derivative at x, from the textbook
// formulas and not from the expressions that the back ends compile.
func Activate(a op.Activation, x float64) (y, slope float64) {
	if a != op.Identity && math.IsInf(x, 0) { // The formulas give NaN there, and each has ReLU's limits.
		a = op.ReLU
	}
	switch a {
	case op.ReLU:
		if x <= 0 {
			return 0, 0
		}
		return x, 1
	case op.GELU:
		cdf := math.Erfc(-x/math.Sqrt2) / 2
		return x * cdf, cdf + x*math.Exp(-x*x/2)/math.Sqrt(2*math.Pi)
	case op.GELUTanh:
		c := math.Sqrt(2 / math.Pi)
		t := math.Tanh(c * (x + 0.044715*x*x*x))
		return x * (1 + t) / 2, (1+t)/2 + x*(1-t*t)*c*(1+3*0.044715*x*x)/2
	case op.SiLU:
		s := 1 / (1 + math.Exp(-x))
		return x * s, s + x*s*(1-s)
	default:
		return x, 1
	}
}
