package lower

import (
	"github.com/tenon/tenon"
)

func init() { define("LRN", localResponseNorm) }

// localResponseNorm averages the squares over neighbouring channels, which it pools as the rows of an image.
func localResponseNorm(c *call) *tensor {
	x, size := c.x(0), c.integer("size")
	if x.Len() == 0 {
		return x
	}
	before, after := min((size-1)/2, x.Dim(1)), min(size/2, x.Dim(1)) // Taps further out would only meet padding.
	taps, squares := before+1+after, c.eval(summedAs(x.Type()).String()+"(x * x)", x)
	columns := c.Transpose(c.Reshape(squares, x.Dim(0), x.Dim(1), -1, 1), 1, 2)
	mean := c.Reshape(c.Transpose(c.AvgPool2D(columns, taps, 1, tenon.Stride(1), tenon.Padding(before, 0, after, 0)), 1, 2), x.Shape()...)
	alpha := c.float("alpha") * float64(taps) / float64(size)
	return c.eval(x.Type().String()+"(x / pow(bias + alpha * mean, beta))", x, c.float("bias"), alpha, mean, c.float("beta"))
}
