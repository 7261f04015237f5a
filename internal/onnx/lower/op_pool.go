package lower

import (
	"fmt"
	"slices"

	"github.com/tenon/tenon"
)

type pooler = func(s *tenon.Scope, x *tensor, height, width int, options ...tenon.Option) *tensor

func init() {
	defineAll("MaxPool", maxPool)
	define("AveragePool", func(c *call) *tensor {
		options := c.ceilMode()
		if !c.flag("count_include_pad") {
			options = append(options, tenon.ExcludePadding())
		}
		return c.pool(c.x(0), c.poolWindow(), (*tenon.Scope).AvgPool2D, options...)
	})
	define("LpPool", lpPool)
	define("GlobalAveragePool", func(c *call) *tensor { return c.overSpace(c.x(0), c.Mean) })
	define("GlobalMaxPool", func(c *call) *tensor {
		return c.overSpace(c.x(0), func(x *tensor, axes ...int) *tensor { return c.extreme(x, axes, -1, c.Max) })
	})
	define("GlobalLpPool", func(c *call) *tensor {
		return c.norm(c.x(0), c.integer("p"), func(x *tensor) *tensor { return c.overSpace(x, c.Sum) })
	})
}

// mostPaddedTaps bounds a pooling window that is larger than its input. A kernel may visit every tap, even in the padding.
const mostPaddedTaps = 1 << 20

func (c *call) poolWindow() window {
	input := c.input(0).shape
	w := c.window(input, c.perAxis("kernel_shape", len(c.Ints("kernel_shape")), 1))
	if c.op != "MaxUnpool" && sizeProduct(w.size) > max(mostPaddedTaps, product(input[2:])) {
		c.fail("a window of %v is larger than the input of %v, and has more than the limit of %d taps", w.size, input, mostPaddedTaps)
	}
	return w
}

// ceils reports whether a last window may hang over. With auto_pad, the count is the same either way.
func (c *call) ceils() bool { return c.flag("ceil_mode") && c.autoPad() == "NOTSET" }

func (c *call) ceilMode() []tenon.Option {
	if c.ceils() {
		return []tenon.Option{tenon.CeilMode()}
	}
	return nil
}

func (c *call) overSpace(x *tensor, reduce func(x *tensor, axes ...int) *tensor) *tensor {
	axes := span(2, x.Rank())
	return c.Reshape(reduce(x, axes...), reducedShape(x.Shape(), axes, true)...)
}

// pool applies a 2-D pooling to any number of spatial axes. Three or more are pooled one after another, which gives the same maximum and average.
func (c *call) pool(x *tensor, w window, f pooler, options ...tenon.Option) *tensor {
	shape := append(x.Shape()[:2], c.places(w, x.Shape(), c.ceils())...)
	if slices.Contains(shape, 0) {
		return c.Zeros(x.Type(), shape...)
	}
	switch len(w.size) {
	case 1:
		y := f(c.Scope, c.Unsqueeze(x, 2), 1, w.size[0], w.flat().options(options...)...)
		return c.Reshape(y, y.Dim(0), y.Dim(1), y.Dim(3))
	case 2:
		return f(c.Scope, x, w.size[0], w.size[1], w.options(options...)...)
	}
	c.checkRoom(x.Type(), shape...)
	for i := range w.size {
		x = c.poolAxis(x, i+2, w.axes(i, i+1), f, options...)
	}
	return x
}

func (c *call) poolAxis(x *tensor, axis int, w window, f pooler, options ...tenon.Option) *tensor {
	shape := x.Shape()
	y := c.pool(c.Transpose(c.Reshape(x, product(shape[:axis]), shape[axis], product(shape[axis+1:])), 1, 2), w, f, options...)
	shape[axis] = y.Dim(2)
	return c.Reshape(c.Transpose(y, 1, 2), shape...)
}

func maxPool(c *call) []*value {
	if y := c.maxPoolOfCodes(c.input(0), c.poolWindow()); y != nil {
		return []*value{y}
	}
	x, w := c.x(0), c.poolWindow()
	if !x.Type().IsFloat() {
		x = c.Cast(x, tenon.Float32) // The integer types have 8 bits.
	}
	y := c.pool(x, w, (*tenon.Scope).MaxPool2D, c.ceilMode()...)
	results := allComputed(c.as(y, c.x(0).Type()))
	if c.wants(1) {
		results = append(results, computed(c.maximumPlaces(x, w, y.Shape())))
	}
	return results
}

// maximumPlaces returns the position in all of x of each window's first maximum.
func (c *call) maximumPlaces(x *tensor, w window, shape []int) *tensor {
	if slices.Contains(shape, 0) {
		return c.Zeros(tenon.Int64, shape...)
	}
	in := x.Shape()[2:]
	within := c.MaxPoolIndices(x, w.size, w.options(c.ceilMode()...)...)
	places := within
	if c.flag("storage_order") { // Positions count in column-major order.
		backward, axes := slices.Clone(in), span(0, len(in))
		slices.Reverse(backward)
		slices.Reverse(axes)
		places = c.Gather(c.Reshape(c.Permute(c.Reshape(c.positions(product(in)), backward...), axes...), -1), within, 0, tenon.WrapNegative())
	}
	channels := c.Reshape(c.positions(shape[0]*shape[1]), reducedShape(shape, span(2, len(shape)), true)...)
	return c.Where(c.Less(within, c.Zeros(tenon.Int64)), within, c.Add(c.Scale(channels, float64(product(in))), places))
}

// norm is the p-th root of what sum makes of the p-th powers.
func (c *call) norm(x *tensor, p int, sum func(*tensor) *tensor) *tensor {
	powers := c.eval(fmt.Sprintf("%v(pow(abs(x), %d))", summedAs(x.Type()), p), x)
	return c.as(c.root(sum(powers), p), x.Type())
}

func lpPool(c *call) *tensor {
	w, shape := c.poolWindow(), c.input(0).shape
	for i, count := range c.places(w, shape, c.ceils()) { // With every window inside the padding, averages are sums over one count.
		if count > 0 {
			w.after[i] = max((count-1)*w.stride[i]+w.reach(i)-shape[i+2]-w.before[i], w.after[i])
		}
	}
	return c.norm(c.x(0), c.integer("p"), func(x *tensor) *tensor {
		return c.Scale(c.pool(x, w, (*tenon.Scope).AvgPool2D), float64(product(w.size)))
	})
}
