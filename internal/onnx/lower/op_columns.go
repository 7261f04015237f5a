package lower

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
)

// The operators here work on columns: for each place of a window, the values under its taps.

func init() {
	define("Col2Im", col2Im)
	define("DeformConv", deformConv)
}

// tapLocator returns a function that gives the coordinates in the input of one tap of the window, at one of its places.
// They may lie in the padding. Taps and places count in row-major order, and the list is reused by the next call.
func (w window) tapLocator(places []int) func(tap, place int) []int {
	at, within := make([]int, len(places)), make([]int, len(places))
	return func(tap, place int) []int {
		coordinates(at, place, places)
		coordinates(within, tap, w.size)
		for i := range at {
			at[i] = at[i]*w.stride[i] + within[i]*w.dilation[i] - w.before[i]
		}
		return at
	}
}

func col2Im(c *call) *tensor {
	x, image, block := c.x(0), c.ints(1), c.ints(2)
	if sizes := slices.Concat(image, block, []int{0}); slices.Min(sizes) < 0 || slices.Max(sizes) > math.MaxInt32 {
		c.fail("the image shape %v and the block shape %v must have sizes from 0 to 2³¹−1", image, block)
	}
	shape := slices.Concat([]int{x.Dim(0), 0}, image)
	w := c.statedWindow(shape, block)
	places, taps := c.places(w, shape, false), sizeProduct(block)
	if x.Dim(1)%taps != 0 || x.Dim(2) != sizeProduct(places) {
		c.fail("an input of the shape %v does not fit blocks of %v at %v places", x.Shape(), block, places)
	}
	shape[1] = x.Dim(1) / taps
	if c.checkRoom(x.Type(), shape...); x.Len() == 0 || slices.Contains(image, 0) {
		return c.Zeros(x.Type(), shape...)
	}
	locate, pixels := w.tapLocator(places), product(image)
	targets := tabled(c, taps*x.Dim(2), func(i int) (pixel int) {
		for axis, at := range locate(i/x.Dim(2), i%x.Dim(2)) {
			if at < 0 || at >= image[axis] {
				return pixels // One extra pixel takes all that falls on the padding.
			}
			pixel = pixel*image[axis] + at
		}
		return pixel
	})
	rows := c.Transpose(c.Reshape(c.widened(x), -1, targets.Len()), 0, 1)
	sums := c.Scatter(c.Zeros(rows.Type(), pixels+1, rows.Dim(1)), c.Broadcast(c.Unsqueeze(targets, 1), rows.Shape()...), rows, 0, tenon.CombineSum)
	return c.as(c.Reshape(c.Transpose(c.Slice(sums, 0, 0, pixels), 0, 1), shape...), x.Type())
}

// deformConv samples the columns with GridSample, and multiplies them by the filter.
func deformConv(c *call) *tensor {
	x, filter, offsets := c.x(0), c.x(1), c.x(2)
	w, shape := c.convWindow(c.input(0), c.input(1), c.optional(3))
	batch, image, places := shape[0], x.Shape()[2:], shape[2:]
	groups, offsetGroups, taps, axes := c.integer("group"), c.integer("offset_group"), sizeProduct(w.size), len(image)
	perTap := func(count int) []int {
		return slices.Concat([]int{batch, sizeProduct([]int{offsetGroups, taps, count})}, places)
	}
	if x.Dim(1)%offsetGroups != 0 {
		c.fail("%d channels do not divide into %d offset groups", x.Dim(1), offsetGroups)
	} else if !slices.Equal(offsets.Shape(), perTap(axes)) {
		c.fail("the offsets have the shape %v, but must have %v", offsets.Shape(), perTap(axes))
	} else if c.has(4) && !slices.Equal(c.input(4).shape, perTap(1)) {
		c.fail("the mask has the shape %v, but must have %v", c.input(4).shape, perTap(1))
	}
	var y *tensor
	if slices.Contains(shape, 0) || x.Len() == 0 {
		y = c.Zeros(x.Type(), shape...)
	} else {
		count := product(places)
		grid := c.deformedGrid(c.Reshape(offsets, -1, taps, axes, count), w.tapLocator(places), image)
		columns := c.GridSample(c.Reshape(c.widened(x), append([]int{batch * offsetGroups, -1}, image...)...), grid)
		if c.has(4) {
			columns = c.Mul(c.Reshape(columns, grid.Dim(0), -1, taps*count), c.Reshape(c.widened(c.x(4)), grid.Dim(0), 1, -1))
		}
		y = c.Reshape(c.MatMul(c.Reshape(c.widened(filter), groups, shape[1]/groups, -1), c.Reshape(columns, batch, groups, -1, count)), shape...)
	}
	if c.has(3) {
		y = c.Add(y, c.along(c.as(c.x(3), y.Type()), 1, y.Rank()))
	}
	return c.as(y, x.Type())
}

// deformedGrid turns offsets, [Images, Taps, Axes, Places], into the grid of GridSample, with all points
// along its first spatial axis. The points are scaled to ±1 in float64, and then rounded once.
func (c *call) deformedGrid(offsets *tensor, locate func(tap, place int) []int, image []int) *tensor {
	taps, axes, places := offsets.Dim(1), offsets.Dim(2), offsets.Dim(3)
	plain := tabled(c, taps*axes*places, func(i int) float64 { return float64(locate(i/places/axes, i%places)[i/places%axes]) })
	lengths := c.Unsqueeze(tabled(c, axes, func(i int) float64 { return float64(image[i]) }), 1)
	grid := c.eval(summedAs(offsets.Type()).String()+"((2 * (plain + offset) + 1) / length - 1)", c.Reshape(plain, taps, axes, places), offsets, lengths)
	shape := slices.Concat([]int{offsets.Dim(0), taps * places}, slices.Repeat([]int{1}, axes-1), []int{axes})
	return c.Reshape(c.Flip(c.Transpose(grid, 2, 3), 3), shape...)
}
