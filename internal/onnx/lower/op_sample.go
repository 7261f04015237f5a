package lower

import (
	"fmt"
	"math"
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

// A gridTap has, for each point, a position along one axis and its weight.
type gridTap struct{ position, weight *tensor }

// gridTaps spells each tap as a formula of g, the coordinate from −1 to 1, and n, the axis's length.
func (c *call) gridTaps(g *tensor, length int) (taps []gridTap) {
	mode, padding := c.choice("mode", "linear", "bilinear", "nearest", "cubic", "bicubic"), c.choice("padding_mode", "zeros", "border", "reflection")
	text := "low = -0.5; width = x1; "
	if c.flag("align_corners") {
		text = "low = 0; width = x1 - 1; "
	}
	text += "at = (x0 + 1) / 2 * width + low; "
	offsets, first, weight := []int{0, 1}, "floor(at)", "1 - d"
	switch mode {
	case "nearest":
		offsets, first, weight = []int{0}, "round(at)", "1"
	case "cubic", "bicubic":
		offsets, weight = []int{-1, 0, 1, 2}, "where(d <= 1, (1.25 * d - 2.25) * d * d + 1, ((3.75 - 0.75 * d) * d - 6) * d + 3)"
	}
	read := "p"
	switch padding {
	case "reflection":
		read = "low + width - abs(mod(p - low, 2 * width) - width)"
	case "zeros":
		weight = "where(p >= 0 && p < x1, " + weight + ", 0)"
	}
	for _, offset := range offsets {
		k := c.kernel(fmt.Sprintf("%sp = %s + %d; d = abs(at - p); int32(clamp(%s, 0, x1 - 1)), %v(%s)", text, first, offset, read, summedAs(g.Type()), weight), 2)
		both := k.ApplyAll(c.Scope, g, length)
		taps = append(taps, gridTap{both[0], both[1]})
	}
	return taps
}

func gridSample(c *call) *tensor {
	x, grid := c.x(0), c.x(1)
	shape, axes := x.Shape(), x.Rank()-2
	if axes < 1 || grid.Rank() != x.Rank() || grid.Dim(0) != shape[0] || grid.Dim(-1) != axes || product(shape[2:]) > math.MaxInt32 {
		c.fail("a grid of the shape %v does not fit an input of %v", grid.Shape(), shape)
	}
	points := grid.Shape()[1 : axes+1]
	if result := slices.Concat(shape[:2], points); slices.Contains(result, 0) || x.Len() == 0 {
		return c.Zeros(x.Type(), result...)
	}
	grid = c.Reshape(grid, shape[0], product(points), axes)
	taps := table(c, axes, func(i int) []gridTap { return c.gridTaps(c.Slice(grid, 2, axes-1-i, axes-i), shape[2+i]) })
	pixels := c.Contiguous(c.Transpose(c.Reshape(x, shape[0], shape[1], product(shape[2:])), 1, 2))
	sum, choices, chosen := c.Zeros(summedAs(x.Type()), shape[0], product(points), shape[1]), slices.Repeat([]int{len(taps[0])}, axes), make([]int, axes)
	for corner := range product(choices) {
		coordinates(chosen, corner, choices)
		c.Nested(func(s *tenon.Scope) {
			tap := taps[0][chosen[0]]
			for i := 1; i < axes; i++ {
				next := taps[i][chosen[i]]
				tap = gridTap{s.Add(s.Scale(tap.position, float64(shape[2+i])), next.position), s.Mul(tap.weight, next.weight)}
			}
			picked := s.Gather(pixels, s.Reshape(tap.position, shape[0], product(points)), 1, tenon.MatchOuter())
			s.Copy(sum, c.kernel("sum + where(weight == 0, 0, weight * picked)", 0).Apply(s, sum, tap.weight, picked))
		})
	}
	return c.Reshape(c.Transpose(c.as(sum, x.Type()), 1, 2), slices.Concat(shape[:2], points)...)
}
