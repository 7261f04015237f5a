package lower

import (
	"github.com/tenon/tenon"
)

func init() {
	define("CumSum", func(c *call) *tensor { return c.cumulative(0, (*tenon.Scope).Add) })
	define("CumProd", func(c *call) *tensor { return c.cumulative(1, (*tenon.Scope).Mul) })
}

// cumulative is a parallel prefix scan. Each pass combines every element with the one a distance before it, and then doubles the distance.
func (c *call) cumulative(neutral float64, combine exact) *tensor {
	x := c.widened(c.x(0))
	axis := c.axis(firstOr(c.ints(1), x.Rank()), x.Rank())
	length, reverse := x.Dim(axis), c.flag("reverse")
	// apart returns the positions that have one at a distance before them in the direction of travel, and those.
	apart := func(s *tenon.Scope, later, earlier *tensor, distance int) (*tensor, *tensor) {
		if reverse {
			return s.Slice(later, axis, 0, length-distance), s.Slice(earlier, axis, distance, length)
		}
		return s.Slice(later, axis, distance, length), s.Slice(earlier, axis, 0, length-distance)
	}
	y := c.Full(x.Type(), neutral, x.Shape()...)
	if c.flag("exclusive") {
		c.Copy(apart(c.Scope, y, x, min(1, length)))
	} else {
		c.Copy(y, x)
	}
	for distance := 1; distance < length; distance *= 2 {
		c.Nested(func(s *tenon.Scope) {
			later, earlier := apart(s, y, y, distance)
			s.Copy(later, combine(s, later, earlier))
		})
	}
	return c.as(y, c.x(0).Type())
}
