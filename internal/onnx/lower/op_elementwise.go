package lower

import (
	"fmt"
	"math"

	"github.com/tenon/tenon"
)

// A function of floats has its text, and the attributes that fill its %s.
type function struct {
	text       string
	attributes []string
}

var unaryFunctions = map[string]function{
	"Acos": {text: "acos($1)"}, "Acosh": {text: "acosh($1)"}, "Asin": {text: "asin($1)"}, "Asinh": {text: "asinh($1)"},
	"Atan": {text: "atan($1)"}, "Atanh": {text: "atanh($1)"}, "Cos": {text: "cos($1)"}, "Cosh": {text: "cosh($1)"},
	"Sin": {text: "sin($1)"}, "Sinh": {text: "sinh($1)"}, "Tan": {text: "tan($1)"}, "Tanh": {text: "tanh($1)"},
	"Ceil": {text: "ceil($1)"}, "Floor": {text: "floor($1)"}, "Round": {text: "round($1)"}, "Sign": {text: "where(isnan($1), $1, sign($1))"},
	"Erf": {text: "erf($1)"}, "Exp": {text: "exp($1)"}, "Log": {text: "log($1)"}, "Sqrt": {text: "sqrt($1)"},
	"Expm1": {text: "expm1($1)"}, "Log1p": {text: "log1p($1)"},
	"Reciprocal": {text: "1 / $1"}, "Sigmoid": {text: "sigmoid($1)"}, "Softplus": {text: "softplus($1)"},
	"Softsign": {text: "where(isinf($1), sign($1), $1 / (1 + abs($1)))"}, "Mish": {text: gatedBy("tanh(softplus($1))")},
	"HardSwish":       {text: gatedBy("clamp($1 * (1 / 6) + 0.5, 0, 1)")},
	"HardSigmoid":     {"clamp($1 * %s + %s, 0, 1)", []string{"alpha", "beta"}},
	"LeakyRelu":       {"where($1 < 0, $1 * %s, $1)", []string{"alpha"}},
	"ThresholdedRelu": {"where($1 > %s, $1, 0)", []string{"alpha"}},
	"Elu":             {"where($1 > 0, $1, %s * expm1(" + notAboveZero + "))", []string{"alpha"}},
	"Celu":            {"where($1 > 0, $1, %[1]s * expm1(" + notAboveZero + " / %[1]s))", []string{"alpha"}},
	"Selu":            {"%s * where($1 > 0, $1, %s * expm1(" + notAboveZero + "))", []string{"gamma", "alpha"}},
	"Shrink":          {"where($1 < -%[1]s, $1 + %[2]s, where($1 > %[1]s, $1 - %[2]s, 0))", []string{"lambd", "bias"}},
}

// notAboveZero keeps an exponential finite where it is not used, as its gradient would be 0 · ∞ there.
const notAboveZero = "where($1 > 0, 0, $1)"

// gatedBy returns the text of x times a gate that falls to 0. At an infinity it gives the limit, 0, in place of ∞ · 0.
func gatedBy(gate string) string { return "where(" + gate + " == 0, 0, $1 * " + gate + ")" }

func (f function) spell(number func(attribute string) float64) string {
	var numbers []any
	for _, a := range f.attributes {
		numbers = append(numbers, literal(number(a)))
	}
	return fmt.Sprintf(f.text, numbers...)
}

// exact is an operator of the scope, which keeps every digit of an integer.
type exact func(s *tenon.Scope, a, b *tensor) *tensor

func swapped(f exact) exact { return func(s *tenon.Scope, a, b *tensor) *tensor { return f(s, b, a) } }

func init() {
	for name, f := range unaryFunctions {
		defineValue(name, func(c *call) *value {
			return c.unary(f.spell(c.float))
		})
	}
	defineValue("And", and)
	for name, text := range map[string]string{"Or": "$1 || $2", "Xor": "$1 != $2"} {
		defineValue(name, func(c *call) *value { return c.formula(tenon.Bool, text, c.input(0), c.input(1)) })
	}
	defineComparison("Equal", "$1 == $2", (*tenon.Scope).Equal)
	defineComparison("Less", "$1 < $2", (*tenon.Scope).Less)
	defineComparison("LessOrEqual", "$1 <= $2", (*tenon.Scope).LessEqual)
	defineComparison("Greater", "$1 > $2", swapped((*tenon.Scope).Less))
	defineComparison("GreaterOrEqual", "$1 >= $2", swapped((*tenon.Scope).LessEqual))
	for name, f := range map[string]func(c *call, a, b *value) *value{
		"Add": (*call).add, "Sum": (*call).add, "Sub": (*call).subtract, "Mul": (*call).multiply, "Div": (*call).divide,
		"Max": (*call).larger, "Min": (*call).smaller, "Pow": (*call).power, "Mod": (*call).remainder,
	} {
		defineAll(name, overInputs(f))
	}
	markOnHost("on integers", "Pow")
	markOnHost("on integers, if the device computes the divisor", "Div", "Mod")
	defineValue("Mean", func(c *call) *value {
		sum := c.delegate("Sum", c.in...)
		return c.formula(sum.dtype, "$1 / "+literal(float64(len(c.in))), sum)
	})
	defineValue("Abs", func(c *call) *value { return c.signed("abs($1)", c.Abs) })
	defineValue("Neg", func(c *call) *value { return c.signed("-$1", c.Neg) })
	defineValue("Relu", relu)
	defineValue("Gelu", func(c *call) *value { return c.unary(c.geluText()) })
	defineValue("Swish", func(c *call) *value { return c.unary(c.swishText()) })
	defineValue("PRelu", func(c *call) *value {
		if !c.input(0).dtype.IsFloat() {
			return computed(c.Where(c.Less(c.x(0), c.Zeros(c.x(0).Type())), c.Mul(c.x(0), c.x(1)), c.x(0)))
		}
		return c.formula(c.input(0).dtype, "where($1 < 0, $1 * $2, $1)", c.input(0), c.input(1))
	})
	defineValue("Not", func(c *call) *value { return c.formula(tenon.Bool, "!$1", c.input(0)) })
	defineValue("IsNaN", func(c *call) *value { return c.formula(tenon.Bool, "isnan($1)", c.input(0)) })
	defineValue("IsInf", func(c *call) *value {
		text := fmt.Sprintf("$1 == inf && %d || $1 == -inf && %d", c.integer("detect_positive"), c.integer("detect_negative"))
		return c.formula(tenon.Bool, text, c.input(0))
	})
	defineValue("Where", func(c *call) *value { return c.where(c.input(0), c.input(1), c.input(2)) })
	defineValue("Clip", clip)
	defineValue("Cast", func(c *call) *value { return c.castResult(c.input(0), c.elementType(c.integer("to"))) })
	defineValue("CastLike", func(c *call) *value { return c.castResult(c.input(0), c.input(1).dtype) })
	defineValue("Identity", func(c *call) *value { return c.input(0) })
}

// overInputs returns the operator that combines all its inputs with f, from the first to the last.
func overInputs(f func(c *call, a, b *value) *value) func(*call) []*value {
	return func(c *call) []*value {
		result := c.input(0)
		for i := 1; i < len(c.in); i++ {
			result = f(c, result, c.input(i))
		}
		return []*value{result}
	}
}

func defineComparison(name, text string, integers exact) {
	defineValue(name, func(c *call) *value {
		if a, b := c.input(0), c.input(1); a.dtype.IsFloat() {
			return c.formula(tenon.Bool, text, a, b)
		}
		return computed(integers(c.Scope, c.x(0), c.x(1)))
	})
}

func (c *call) unary(text string) *value {
	x := c.input(0)
	if !x.dtype.IsFloat() {
		return computed(c.Cast(c.tensor(c.formula(tenon.Float64, text, x)), x.dtype))
	}
	return c.formula(x.dtype, text, x)
}

func (c *call) geluText() string {
	if c.choice("approximate", "none", "tanh") == "tanh" {
		return "gelu_tanh($1)"
	}
	return "gelu($1)"
}

func (c *call) swishText() string {
	if alpha := c.float("alpha"); alpha != 1 {
		return gatedBy("sigmoid($1 * " + literal(alpha) + ")")
	}
	return "silu($1)"
}

func (c *call) signed(text string, integers func(*tensor) *tensor) *value {
	if !c.input(0).dtype.IsFloat() {
		return computed(integers(c.x(0)))
	}
	return c.unary(text)
}

func relu(c *call) *value {
	if p, ok := pendingAs[*integerConv](c.input(0)); ok {
		return p.rectified(c.input(0))
	}
	return c.signed("relu($1)", c.ReLU)
}

func (c *call) binary(text string, integers exact, a, b *value) *value {
	if a.dtype != b.dtype {
		c.fail("the types %v and %v differ", a.dtype, b.dtype)
	} else if !a.dtype.IsFloat() {
		return computed(integers(c.Scope, c.tensor(a), c.tensor(b)))
	}
	return c.formula(a.dtype, text, a, b)
}

func (c *call) add(a, b *value) *value {
	for _, pair := range [][2]*value{{a, b}, {b, a}} {
		if sum := c.addToProduct(pair[0], pair[1]); sum != nil {
			return sum
		}
	}
	return c.plainAdd(a, b)
}

// roundedOperators compute the nodes of the variant [ir.Rounded].
var roundedOperators = map[string]func(c *call, a, b *value) *value{
	"Add": (*call).plainAdd, "Sum": (*call).plainAdd, "Mul": (*call).roundedMultiply, "Div": (*call).plainDivide,
}

// roundedMultiply lets an integer layer take in its scale, as its kernel rounds the sums to float32 first, just as the nodes do.
func (c *call) roundedMultiply(a, b *value) *value {
	if y := c.scaleLayer(a, b); y != nil {
		return y
	}
	return c.plainMultiply(a, b)
}

// The plain operators leave a pending product to be rounded before they read it. An integer layer rounds after each step anyway.
func (c *call) plainAdd(a, b *value) *value {
	if y := c.addToLayer(a, b); y != nil {
		return y
	} else if y := c.addToLayer(b, a); y != nil {
		return y
	}
	return c.binary("$1 + $2", (*tenon.Scope).Add, a, b)
}

func (c *call) plainMultiply(a, b *value) *value {
	if y := c.scaleLayer(a, b); y != nil {
		return y
	} else if y := c.scaleLayer(b, a); y != nil {
		return y
	}
	return c.binary("$1 * $2", (*tenon.Scope).Mul, a, b)
}

func (c *call) plainDivide(a, b *value) *value {
	if !a.dtype.IsFloat() {
		return c.integerQuotient(a, b)
	}
	return c.binary("$1 / $2", nil, a, b)
}

func (c *call) subtract(a, b *value) *value { return c.binary("$1 - $2", (*tenon.Scope).Sub, a, b) }

func (c *call) larger(a, b *value) *value {
	return c.binary("max($1, $2)", (*tenon.Scope).Maximum, a, b)
}

func (c *call) smaller(a, b *value) *value {
	return c.binary("min($1, $2)", (*tenon.Scope).Minimum, a, b)
}

// numberLast orders the operands of a product so that a number that the host knows comes second.
func numberLast(a, b *value) (*value, *value) {
	if _, ok := a.number(); ok {
		return b, a
	}
	return a, b
}

func (c *call) multiply(a, b *value) *value {
	a, b = numberLast(a, b)
	factor, _ := b.number()
	return c.scaled(a, b, factor, (*call).plainMultiply)
}

func (c *call) divide(a, b *value) *value {
	divisor, _ := b.number()
	if fraction, _ := math.Frexp(divisor); math.Abs(fraction) != 0.5 { // Only a power of two has an exact reciprocal.
		return c.plainDivide(a, b)
	}
	return c.scaled(a, b, 1/divisor, (*call).plainDivide)
}

// scaled returns plain(a, b), which multiplies a by factor. A matrix product takes the factor in where that changes nothing.
func (c *call) scaled(a, b *value, factor float64, plain func(c *call, a, b *value) *value) *value {
	if len(b.shape) > len(a.shape) {
		return plain(c, a, b)
	} else if y := c.scaleProduct(a, factor); y != nil && (!isHalf(a.dtype) || c.isNarrowed(a.dtype)) {
		return y
	}
	y := plain(c, a, b)
	if f, ok := pendingAs[*formula](y); ok && isModerate(factor) {
		f.factor = factor
	}
	return y
}

func (c *call) power(a, b *value) *value {
	exponent, fixed := c.literal(b)
	switch simple := map[float64]string{1: "$1", 2: "$1 * $1", 3: "$1 * $1 * $1"}[exponent]; {
	case !a.dtype.IsFloat() && !b.dtype.IsFloat():
		return c.onIntegers(a, b, integerPower[int64], integerPower[uint64])
	case !a.dtype.IsFloat():
		return computed(c.Cast(c.tensor(c.formula(tenon.Float64, "pow(float64($1), $2)", a, b)), a.dtype))
	case fixed && simple != "":
		return c.formula(a.dtype, simple, a, b)
	}
	return c.formula(a.dtype, "pow($1, $2)", a, b)
}

func (c *call) remainder(a, b *value) *value {
	switch truncated := c.flag("fmod"); {
	case truncated && c.integer("fmod") != 1:
		c.fail("fmod must be 0 or 1, not %d", c.integer("fmod"))
	case a.dtype.IsFloat() && truncated:
		return c.formula(a.dtype, "fmod($1, $2)", a, b)
	case a.dtype.IsFloat():
		return c.formula(a.dtype, "where(mod($1, $2) == 0, where($2 < 0, -0, 0), mod($1, $2))", a, b)
	}
	return c.integerRemainder(a, b, c.flag("fmod"))
}

func (c *call) where(condition, a, b *value) *value {
	if !a.dtype.IsFloat() {
		return computed(c.Where(c.tensor(condition), c.tensor(a), c.tensor(b)))
	}
	return c.formula(a.dtype, "where($1, $2, $3)", condition, a, b)
}

func clip(c *call) *value {
	if c.opset < 11 {
		return c.unary("min(max($1, " + literal(c.float("min")) + "), " + literal(c.float("max")) + ")")
	}
	x := c.input(0)
	if c.has(1) {
		x = c.larger(x, c.reshaped(c.input(1)))
	}
	if c.has(2) {
		x = c.smaller(x, c.reshaped(c.input(2)))
	}
	return x
}

func (c *call) cast(x *value, t tenon.DType) *value {
	switch layer := c.castLayer(x, t); {
	case x.dtype == t:
		return x
	case layer != nil:
		return layer
	case t.IsFloat() && (x.dtype.IsFloat() || x.dtype.Size() == 1):
		return c.formula(t, "$1", x)
	}
	return computed(c.Cast(c.tensor(x), t))
}
