package onnx

import (
	"fmt"
	"math"
	"slices"

	"github.com/tenon/tenon"
)

func init() {
	define("AffineGrid", affineGrid, 1)
	define("GridSample", gridSample)
	define("RoiAlign", roiAlign)
	markOnHost("always", "RoiAlign")
}

func affineGrid(c *call) *tensor {
	theta, size := c.x(0), c.ints(1)
	axes := len(size) - 2
	if axes != 2 && axes != 3 || !slices.Equal(theta.Shape(), []int{size[0], axes, axes + 1}) {
		c.fail("matrices of the shape %v do not fit the size %v", theta.Shape(), size)
	}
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
	if axes < 1 || grid.Rank() != x.Rank() || grid.Dim(-1) != axes || product(shape[2:]) > math.MaxInt32 {
		c.fail("a grid of the shape %v does not fit an input of %v", grid.Shape(), shape)
	}
	points := grid.Shape()[1 : axes+1]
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

// neighbours returns the two positions around a sample and their weights, which are 0 if it lies too far out.
func neighbours(at float64, length int) (positions [2]int, weights [2]float64) {
	if !(at >= -1 && at <= float64(length)) {
		return positions, weights
	}
	at = min(max(at, 0), float64(length-1))
	low := int(at)
	return [2]int{low, min(low+1, length-1)}, [2]float64{1 - at + float64(low), at - float64(low)}
}

// A roiPooling averages samples in each bin of a region, or takes the largest of their weighted neighbours.
type roiPooling struct {
	images, height, width, channels int
	bins                            [2]int
	scale, shift                    float64
	samples                         int
	largest                         bool
}

const mostRoiSamples = 1 << 12 // along an axis of a bin

func roiAlign(c *call) *tensor {
	x, rois := c.x(0), c.input(1).shape
	if x.Rank() != 4 || x.Dim(2)*x.Dim(3) == 0 || len(rois) != 2 || rois[1] != 4 || c.input(2).len() != rois[0] {
		c.fail("regions of the shape %v do not fit an input of %v", rois, x.Shape())
	}
	p := roiPooling{
		x.Dim(0), x.Dim(2), x.Dim(3), x.Dim(1), [2]int{c.Int("output_height", 1), c.Int("output_width", 1)},
		c.Float("spatial_scale", 1), 0, c.Int("sampling_ratio", 0), c.choice("mode", "avg", "max") == "max",
	}
	if c.opset >= 16 && c.choice("coordinate_transformation_mode", "half_pixel", "output_half_pixel") == "half_pixel" {
		p.shift = 0.5
	}
	y := c.loop(tenon.Float64, []int{rois[0], p.bins[0], p.bins[1], p.channels}, func(in []tenon.Buffer, out tenon.Buffer) error {
		pixels, corners, y := tenon.Elements[float64](in[0]), tenon.Elements[float64](in[1]), tenon.Elements[float64](out)
		for i, image := range tenon.Elements[int64](in[2]) {
			if image < 0 || int(image) >= p.images {
				return fmt.Errorf("there is no image %d among %d", image, p.images)
			}
			p.pool(y[i*product(p.bins[:])*p.channels:], pixels[int(image)*p.height*p.width*p.channels:], corners[4*i:])
		}
		return nil
	}, c.as(c.Permute(x, 0, 2, 3, 1), tenon.Float64), c.as(c.x(1), tenon.Float64), c.as(c.x(2), tenon.Int64))
	return c.Permute(c.as(y, x.Type()), 0, 3, 1, 2)
}

func (p *roiPooling) pool(y, pixels, corners []float64) {
	var start, step [2]float64
	var samples [2]int
	for axis := range 2 {
		length := (corners[3-axis] - corners[1-axis]) * p.scale
		if p.shift == 0 {
			length = max(length, 1)
		}
		start[axis], step[axis], samples[axis] = corners[1-axis]*p.scale-p.shift, length/float64(p.bins[axis]), p.samples
		if p.samples <= 0 {
			samples[axis] = int(math.Ceil(float64(float32(step[axis]))))
		}
		samples[axis] = min(max(samples[axis], 0), mostRoiSamples)
	}
	count := samples[0] * samples[1]
	for bin := range product(p.bins[:]) {
		result := y[bin*p.channels:][:p.channels]
		clear(result)
		for sample := range count {
			at := func(axis, bin, sample int) float64 {
				return start[axis] + (float64(bin)+(float64(sample)+0.5)/float64(samples[axis]))*step[axis]
			}
			rows, rowWeights := neighbours(at(0, bin/p.bins[1], sample/samples[1]), p.height)
			columns, columnWeights := neighbours(at(1, bin%p.bins[1], sample%samples[1]), p.width)
			for k := range 4 {
				weight := rowWeights[k/2] * columnWeights[k%2]
				for i, v := range pixels[(rows[k/2]*p.width+columns[k%2])*p.channels:][:p.channels] {
					if !p.largest {
						result[i] += weight / float64(count) * v
					} else if sample+k == 0 || weight*v > result[i] {
						result[i] = weight * v
					}
				}
			}
		}
	}
}
