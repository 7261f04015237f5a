package lower

import "github.com/tenon/tenon"

func init() {
	define("CumSum", func(c *call) *tensor { return c.cumulative(c.CumSum) })
	define("CumProd", func(c *call) *tensor { return c.cumulative(c.CumProd) })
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
