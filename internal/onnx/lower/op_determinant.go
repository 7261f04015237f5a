package lower

import "github.com/tenon/tenon"

func init() { define("Det", determinant) }

// determinant is Gaussian elimination in float64. Each pivot is the largest element that is left, so that
// zero pivots come last, and the gradient is right for a singular matrix too.
func determinant(c *call) *tensor {
	x := c.x(0)
	batch, n := x.Shape()[:x.Rank()-2], x.Dim(-1)
	if x.Dim(-2) != n {
		c.fail("matrices of the shape %v are not square", x.Shape())
	} else if x.Len() == 0 {
		return c.Full(x.Type(), 1, batch...)
	}
	rest, result := c.Cast(c.Reshape(x, -1, n, n), tenon.Float64), c.Full(tenon.Float64, 1)
	for ; n > 0; n-- {
		c.nested(func(c *call) {
			a, sign := c.largestFirst(rest)
			rest.Free()
			top, below := c.Slice(a, 1, 0, 1), c.Slice(a, 1, 1, n)
			pivot := c.Slice(top, 2, 0, 1)
			result = c.Return(c.eval("product * sign * pivot", result, sign, pivot))
			rest = c.Return(c.eval("a - left / where(pivot == 0, 1, pivot) * top", c.Slice(below, 2, 1, n), c.Slice(below, 2, 0, 1), pivot, c.Slice(top, 2, 1, n)))
		})
	}
	return c.Reshape(c.as(result, x.Type()), batch...)
}

// largestFirst moves the row and the column of each matrix's largest magnitude to the front. It also returns the sign of that permutation, as [Batch, 1, 1].
func (c *call) largestFirst(a *tensor) (moved, sign *tensor) {
	n := a.Dim(1)
	at := c.Unsqueeze(c.ArgMax(c.Reshape(c.Abs(c.Detach(a)), -1, n*n), 1), 1)
	row, column := c.eval("int64(at / n)", at, n), c.eval("int64(fmod(at, n))", at, n)
	toFront := func(a, first *tensor) *tensor { // It also transposes, so a second call moves the column.
		order := c.eval("int64(where(i == 0, first, where(i <= first, i - 1, i)))", c.positions(n), first)
		return c.Transpose(c.Gather(a, order, 1, tenon.MatchOuter()), 1, 2)
	}
	return toFront(toFront(a, row), column), c.Unsqueeze(c.eval("1 - 2 * fmod(row + column, 2)", row, column), 2)
}
