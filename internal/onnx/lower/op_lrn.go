package lower

import (
	"github.com/tenon/tenon"
)

func init() {
	define("LRN", localResponseNorm)
}

func localResponseNorm(c *call) *tensor {
	x, size := c.x(0), c.integer("size")
	if x.Len() == 0 {
		return x
	}
	before, after := min((size-1)/2, x.Dim(1)), min(size/2, x.Dim(1)) // Taps further out would only meet padding.
	w := window{[]int{before + 1 + after}, []int{1}, []int{1}, []int{before}, []int{after}}
	alpha := c.float("alpha") * float64(w.size[0]) / float64(size)
	mean := c.poolAxis(c.eval(summedAs(x.Type()).String()+"(x * x)", x), 1, w, (*tenon.Scope).AvgPool2D)
	return c.eval(x.Type().String()+"(x / pow(bias + alpha * mean, beta))", x, c.float("bias"), alpha, mean, c.float("beta"))
}
