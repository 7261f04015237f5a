package onnx

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
)

// A resampling is what happens to one axis.
type resampling struct {
	from, to   int
	scale      float64
	start, end float64 // of the region, as shares of the axis
}

func init() {
	define("Resize", resize, 1, 2, 3)
	define("Upsample", resize, 1)
}

func (c *call) resamplings(shape []int) []resampling {
	scales, sizes, region := c.floats(2), c.ints(3), c.floats(1)
	if c.Has("scales") {
		scales = c.Floats("scales")
	} else if c.opset < 11 {
		scales, region = region, nil
	}
	axes := c.axesOrAll(c.Ints("axes"), len(shape))
	if len(sizes) != len(axes) && (len(sizes) > 0 || len(scales) != len(axes)) {
		c.fail("the scales %v and the sizes %v do not fit %d axes", scales, sizes, len(axes))
	}
	policy := c.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
	if len(sizes) > 0 {
		scales = table(c, len(axes), func(i int) float64 { return float64(sizes[i]) / float64(shape[axes[i]]) })
	}
	all := table(c, len(shape), func(i int) resampling { return resampling{shape[i], shape[i], 1, 0, 1} })
	for i, axis := range axes {
		r := &all[axis]
		if len(region) == 2*len(axes) && c.mapping() == "tf_crop_and_resize" {
			r.start, r.end = region[i], region[len(axes)+i]
		}
		switch r.scale = scales[i]; {
		case len(sizes) == 0:
			r.to = int(float32(r.from) * float32(r.scale)) // Exporters count on this rounding.
		case policy == "stretch":
			r.to = sizes[i]
		default:
			if r.scale = slices.Max(scales); policy == "not_larger" {
				r.scale = slices.Min(scales)
			}
			r.to = int(math.Round(r.scale * float64(r.from)))
		}
		if r.to < 0 || r.to > 0 && r.from == 0 {
			c.fail("an axis of %d cannot be resized to %d", r.from, r.to)
		}
	}
	return all
}

func (c *call) mapping() string {
	if c.opset < 11 {
		return "asymmetric"
	}
	return c.choice("coordinate_transformation_mode",
		"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize")
}

// source returns where a position of the result lies in the input.
func (r resampling) source(mapping string, position int) float64 {
	at, from, to := float64(position), float64(r.from), float64(r.to)
	switch {
	case mapping == "asymmetric":
		return at / r.scale
	case mapping == "tf_half_pixel_for_nn":
		return (at + 0.5) / r.scale
	case mapping == "half_pixel_symmetric":
		return from/2*(1-to/(r.scale*from)) + (at+0.5)/r.scale - 0.5
	case mapping == "tf_crop_and_resize" && r.to == 1:
		return (r.start + r.end) / 2 * (from - 1)
	case mapping == "tf_crop_and_resize":
		return r.start*(from-1) + at*(r.end-r.start)*(from-1)/(to-1)
	case mapping == "half_pixel" || mapping == "pytorch_half_pixel" && r.to > 1:
		return (at+0.5)/r.scale - 0.5
	case r.to == 1:
		return 0
	}
	return at * (from - 1) / (r.scale*from - 1)
}

func (c *call) nearest(r resampling) []int {
	mode, mapping := c.choice("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"), c.mapping()
	if c.opset < 11 && r.scale >= 1 {
		mode = "floor"
	} else if c.opset < 11 {
		mode = "ceil"
	}
	round := map[string]func(float64) float64{
		"floor": math.Floor, "ceil": math.Ceil,
		"round_prefer_floor": func(at float64) float64 { return math.Ceil(at - 0.5) },
		"round_prefer_ceil":  func(at float64) float64 { return math.Floor(at + 0.5) },
	}[mode]
	// Rounding to float32 puts a position that is whole, or halfway, back where a scale's last bit took it from.
	return table(c, r.to, func(i int) int { return inside("edge", int(round(float64(float32(r.source(mapping, i))))), r.from) })
}

// cubic is Keys' kernel.
func cubic(a, distance float64) float64 {
	switch d := math.Abs(distance); {
	case d <= 1:
		return ((a+2)*d-(a+3))*d*d + 1
	case d < 2:
		return ((a*d-5*a)*d+8*a)*d - 4*a
	}
	return 0
}

// taps returns the positions and the weights of each tap, for each position of the result.
func (c *call) taps(r resampling, mode string) (positions [][]int, weights [][]float64) {
	radius, stretch, weight := 1.0, 1.0, func(distance float64) float64 { return max(1-math.Abs(distance), 0) }
	if a := c.Float("cubic_coeff_a", -0.75); mode == "cubic" {
		radius, weight = 2, func(distance float64) float64 { return cubic(a, distance) }
	}
	if c.flag("antialias") && r.scale < 1 {
		stretch = r.scale
	}
	reach, mapping, totals := int(math.Ceil(radius/stretch)), c.mapping(), make([]float64, r.to)
	for tap := 1 - reach; tap <= reach; tap++ {
		at := table(c, r.to, func(i int) int { return int(math.Floor(r.source(mapping, i))) + tap })
		shares := make([]float64, r.to)
		for i, position := range at {
			if at[i] = inside("edge", position, r.from); at[i] == position || !c.flag("exclude_outside") {
				shares[i] = weight((float64(position) - r.source(mapping, i)) * stretch)
			}
			totals[i] += shares[i]
		}
		positions, weights = append(positions, at), append(weights, shares)
	}
	for _, shares := range weights {
		for i := range shares {
			shares[i] /= totals[i]
		}
	}
	return positions, weights
}

func (c *call) interpolate(x *tensor, axis int, r resampling, mode string) (sum *tensor) {
	positions, weights := c.taps(r, mode)
	t, text := summedAs(x.Type()), "a * u + b * v"
	for tap := 0; tap < len(positions); tap += 2 {
		var args []any
		for i := tap; i < tap+2; i++ {
			shares := c.tensor(onHost(tenon.NewArray(weights[i])))
			args = append(args, c.pick(x, axis, positions[i]), c.along(c.as(shares, t), axis, x.Rank()))
		}
		if sum != nil {
			args, text = append(args, sum), "a * u + b * v + sum"
		}
		sum = c.eval(text, args...)
		for _, used := range args {
			used.(*tensor).Free()
		}
	}
	return sum
}

func resize(c *call) *tensor {
	x, mode := c.x(0), c.choice("mode", "nearest", "linear", "bilinear", "cubic")
	t, all := x.Type(), c.resamplings(x.Shape())
	for axis, r := range slices.Backward(all) {
		switch {
		case r == resampling{r.from, r.from, 1, 0, 1} && c.mapping() != "tf_half_pixel_for_nn":
		case mode == "nearest" || r.to == 0:
			x = c.pick(x, axis, c.nearest(r))
		default:
			x = c.interpolate(x, axis, r, mode)
		}
	}
	if x.Type() != t && t.Size() == 1 {
		x = c.saturated(x, t)
	}
	x = c.as(x, t)
	for axis, r := range all {
		if r.start != 0 || r.end != 1 {
			within := tabled(c, r.to, func(i int) bool { at := r.source(c.mapping(), i); return at >= 0 && at <= float64(r.from-1) })
			x = c.Where(c.along(within, axis, x.Rank()), x, c.Cast(c.Full(tenon.Float32, c.Float("extrapolation_value", 0)), t))
		}
	}
	return x
}

func (c *call) saturated(x *tensor, t tenon.DType) *tensor {
	low, high := codeRange(t)
	return c.eval("clamp(round(x), low, high)", x, low, high)
}
