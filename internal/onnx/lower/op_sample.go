package lower

import (
	"fmt"
	"slices"

	"github.com/tenon/tenon"
)

func init() {
	define("AffineGrid", affineGrid)
	define("GridSample", gridSample)
}

func affineGrid(c *call) *tensor {
	theta, size := c.x(0), c.ints(1)
	axes := len(size) - 2
	if axes != 2 && axes != 3 || slices.Min(size) < 0 || !slices.Equal(theta.Shape(), []int{size[0], axes, axes + 1}) {
		c.fail("matrices of the shape %v do not fit the size %v", theta.Shape(), size)
	}
	shape := slices.Concat(size[:1], size[2:], []int{axes})
	if slices.Contains(shape, 0) {
		return c.Zeros(theta.Type(), shape...)
	}
	c.checkRoom(theta.Type(), shape...)
	column := func(j int) *tensor {
		return c.Reshape(c.Slice(theta, 2, j, j+1), slices.Concat(size[:1], slices.Repeat([]int{1}, axes), []int{axes})...)
	}
	text, args := "", []any{}
	for j := range axes { // The first column goes with the last axis.
		length := size[len(size)-1-j]
		span := length
		if c.flag("align_corners") {
			span = max(length-1, 1)
		}
		centres := tabled(c, length, func(i int) float64 { return float64(2*i+1-length) / float64(span) })
		text += fmt.Sprintf("x%d * x%d + ", 2*j, 2*j+1)
		args = append(args, column(j), c.along(c.as(centres, summedAs(theta.Type())), axes-j, axes+2))
	}
	return c.kernel(fmt.Sprintf("%v(%sx%d)", theta.Type(), text, 2*axes), 2*axes+1).Apply(c.Scope, append(args, column(axes))...)
}

func gridSample(c *call) *tensor {
	x, modes := c.x(0), map[string]tenon.PadMode{"zeros": tenon.PadConstant, "border": tenon.PadReplicate, "reflection": tenon.PadReflect}
	options := []tenon.Option{c.interpolation("linear", "bilinear", "nearest", "cubic", "bicubic"), modes[c.choice("padding_mode", "zeros", "border", "reflection")]}
	if c.flag("align_corners") {
		options = append(options, tenon.AlignCorners())
	}
	if x.Type().IsFloat() {
		return c.GridSample(x, c.x(1), options...)
	}
	return c.Cast(c.GridSample(c.Cast(x, tenon.Float64), c.x(1), options...), x.Type())
}
