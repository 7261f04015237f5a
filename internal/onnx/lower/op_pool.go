package lower

import (
	"fmt"
	"math"
	"slices"

	"github.com/tenon/tenon"
)

type pooler = func(s *tenon.Scope, x *tensor, height, width int, options ...tenon.Option) *tensor

func init() {
	defineAll("MaxPool", maxPool)
	markOnHost("for its indices", "MaxPool")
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

// tapsInside returns the first position of the input that the window at a place covers along an axis, and how many it covers.
func (w window) tapsInside(axis, place, length int) (first, count int) {
	start, step := place*w.stride[axis]-w.before[axis], w.dilation[axis]
	skipped := ceilDiv(max(-start, 0), step)
	return start + skipped*step, max(min(w.size[axis], ceilDiv(max(length-start, 0), step))-skipped, 0)
}

// maximumPlaces returns the position in x of each window's first maximum, or of its first NaN.
func (c *call) maximumPlaces(x *tensor, w window, shape []int) *tensor {
	in, out, columnMajor := x.Shape()[2:], shape[2:], c.flag("storage_order")
	return c.loop(tenon.Int64, shape, func(inputs []tenon.Buffer, result tenon.Buffer) error {
		values, places := tenon.Elements[float64](inputs[0]), tenon.Elements[int64](result)
		at, tap, first, counts := make([]int, len(in)), make([]int, len(in)), make([]int, len(in)), make([]int, len(in))
		for i := range places {
			coordinates(at, i, out)
			for axis, length := range in {
				first[axis], counts[axis] = w.tapsInside(axis, at[axis], length)
			}
			start, best := i/product(out)*product(in), 0.0
			places[i] = -1
			for k := range product(counts) {
				coordinates(tap, k, counts)
				byRows, byColumns := 0, 0
				for axis, length := range in {
					p := first[axis] + tap[axis]*w.dilation[axis]
					byRows, byColumns = byRows*length+p, byColumns+p*product(in[:axis])
				}
				if v := values[start+byRows]; k == 0 || v > best || math.IsNaN(v) && !math.IsNaN(best) {
					if best, places[i] = v, int64(start+byRows); columnMajor {
						places[i] = int64(start + byColumns)
					}
				}
			}
		}
		return nil
	}, c.as(x, tenon.Float64))
}

// norm is the p-th root of what sum makes of the p-th powers.
func (c *call) norm(x *tensor, p int, sum func(*tensor) *tensor) *tensor {
	powers := c.eval(fmt.Sprintf("%v(pow(abs(x), %d))", summedAs(x.Type()), p), x)
	return c.as(c.eval(fmt.Sprintf("pow(x, 1 / %d)", p), sum(powers)), x.Type())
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
