package lower

import (
	"math"

	"github.com/tenon/tenon"
)

func init() {
	define("CumSum", func(c *call) *tensor { return c.cumulative(c.CumSum) })
	define("CumProd", func(c *call) *tensor { return c.cumulative(c.CumProd) })
	define("LogCumSumExp", func(c *call) *tensor {
		x := c.x(0)
		axis, shape := c.axis(c.integer("axis"), x.Rank()), x.Shape()
		if x.Len() == 0 {
			return x
		}
		return c.Reshape(c.as(c.logCumSumExp(c.Reshape(c.widened(x), product(shape[:axis]), shape[axis], -1)), x.Type()), shape...)
	})
}

func (c *call) cumulative(scan func(x *tensor, axis int, options ...tenon.Option) *tensor) *tensor {
	x := c.x(0)
	axis := c.axis(firstOr(c.ints(1), x.Rank()), x.Rank())
	return c.as(scan(x, axis, c.optionIf("exclusive", tenon.Exclusive()), c.optionIf("reverse", tenon.Reverse())), x.Type())
}

// optionIf returns the option if the attribute is set, and otherwise nil.
func (c *call) optionIf(attribute string, option tenon.Option) tenon.Option {
	if c.flag(attribute) {
		return option
	}
	return nil
}

// logAddExp is the text of log(eᵃ + eᵇ). It avoids the difference of two equal infinities, and its gradient is right where a equals b.
const logAddExp = "high = where(a < b, b, a); low = where(a < b, a, b); high + log1p(exp(where(isinf(a) && a == b, -inf, low - high)))"

// logCumSumExp scans the middle one of three axes, in linear work. It joins neighbours and scans those pairs, which gives
// the odd positions; each even one is one step on from there. A CumSum of exponentials would lose the sums before a large value.
func (c *call) logCumSumExp(x *tensor) *tensor {
	length := x.Dim(1)
	if length == 1 {
		return x
	}
	nothing := tenon.PadValue(math.Inf(-1))
	if length%2 == 1 {
		x = c.Pad(x, []int{0, 0, 0, 1}, nothing)
	}
	even := c.SliceStep(x, 1, 0, x.Dim(1), 2)
	odd := c.logCumSumExp(c.eval(logAddExp, even, c.SliceStep(x, 1, 1, x.Dim(1), 2)))
	even = c.eval(logAddExp, even, c.Pad(odd, []int{0, 0, 1, -1}, nothing))
	return c.Slice(c.Reshape(c.Stack([]*tensor{even, odd}, 2), x.Shape()...), 1, 0, length)
}
