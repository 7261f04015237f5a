package lower

import (
	"cmp"
	"math"
	"slices"

	"github.com/tenon/tenon"
)

// A resampling is what happens to one axis.
type resampling struct {
	axis, from, to int
	// The scale is times / per. One that comes from sizes is kept as their ratio, so that positions are exact.
	times, per float64
	start, end float64 // of the region, as shares of the axis
	mapping    string  // the coordinate_transformation_mode
	// snaps says that the scale is a float32, whose rounding can move a whole or halfway position slightly.
	snaps bool
}

func init() {
	define("Resize", resize)
	define("Upsample", resize)
}

// resizeTargets returns the scales or else the sizes, and the region, for so many axes.
func (c *call) resizeTargets(axes int) (scales []float64, sizes []int, region []float64) {
	switch {
	case c.Has("scales"):
		scales = c.Floats("scales")
	case c.opset < 11:
		scales = c.floats(1)
	default:
		scales, sizes = c.floats(2), c.ints(3)
	}
	if c.mapping() == "tf_crop_and_resize" {
		region = c.floats(1)
	}
	switch {
	case len(sizes)+len(scales) != axes || len(sizes) > 0 && len(scales) > 0:
		c.fail("it needs either scales or sizes for %d axes, but has the scales %v and the sizes %v", axes, scales, sizes)
	case slices.ContainsFunc(scales, func(scale float64) bool { return !(scale > 0) || math.IsInf(scale, 0) }):
		c.fail("the scales %v must be positive and finite", scales)
	case slices.ContainsFunc(sizes, func(size int) bool { return size < 0 }):
		c.fail("the sizes %v must not be negative", sizes)
	case len(region) > 0 && len(region) != 2*axes:
		c.fail("the roi %v does not fit %d axes", region, axes)
	}
	return scales, sizes, region
}

func (c *call) resamplings(shape []int) []resampling {
	axes := c.axesOrAll(c.Ints("axes"), len(shape))
	scales, sizes, region := c.resizeTargets(len(axes))
	all := table(c, len(axes), func(i int) resampling {
		r := resampling{axis: axes[i], from: shape[axes[i]], end: 1, mapping: c.mapping()}
		if len(region) > 0 {
			r.start, r.end = region[i], region[len(axes)+i]
		}
		if len(sizes) > 0 {
			r.to, r.times, r.per = sizes[i], float64(sizes[i]), float64(r.from)
		} else {
			r.to, r.times, r.per, r.snaps = sizeFrom(snapped(float64(r.from)*scales[i])), scales[i], 1, true
		}
		if r.to > 0 && r.from == 0 {
			c.fail("an empty axis cannot be resized to %d", r.to)
		}
		return r
	})
	if policy := c.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller"); policy != "stretch" && len(sizes) > 0 {
		keepAspectRatio(all, policy == "not_larger")
	}
	return all
}

// snapped rounds a number that was computed from a float32 scale to float32, as exporters expect: ten times 0.7 is then 7.
// It leaves a number that is too large for a float32 to hold its halves.
func snapped(number float64) float64 {
	if math.Abs(number) >= 1<<22 {
		return number
	}
	return float64(float32(number))
}

// keepAspectRatio gives all axes the least or the greatest of their scales.
func keepAspectRatio(all []resampling, least bool) {
	filled := slices.DeleteFunc(slices.Clone(all), func(r resampling) bool { return r.from == 0 })
	if len(filled) == 0 {
		return
	}
	byScale := func(a, b resampling) int { return cmp.Compare(a.scale(), b.scale()) }
	common := slices.MaxFunc(filled, byScale)
	if least {
		common = slices.MinFunc(filled, byScale)
	}
	for i := range all {
		r := &all[i]
		r.times, r.per, r.to = common.times, common.per, sizeFrom(math.Round(float64(r.from)*common.times/common.per))
	}
}

func (c *call) mapping() string {
	if c.opset < 11 {
		return "asymmetric"
	}
	return c.choice("coordinate_transformation_mode",
		"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize")
}

func (r resampling) scale() float64 { return r.times / r.per }

func (r resampling) crops() bool { return r.start != 0 || r.end != 1 }

func (r resampling) changesNothing() bool {
	return r.to == r.from && r.times == r.per && !r.crops() && r.mapping != "tf_half_pixel_for_nn"
}

// source returns where a position of the result lies in the input.
func (r resampling) source(position int) float64 {
	at, from, to := float64(position), float64(r.from), float64(r.to)
	switch {
	case r.mapping == "asymmetric":
		return at * r.per / r.times
	case r.mapping == "tf_half_pixel_for_nn":
		return (at + 0.5) * r.per / r.times
	case r.mapping == "half_pixel_symmetric":
		return (at+0.5-to/2)*r.per/r.times + (from-1)/2
	case r.mapping == "tf_crop_and_resize" && r.to == 1:
		return (r.start + r.end) / 2 * (from - 1)
	case r.mapping == "tf_crop_and_resize":
		return r.start*(from-1) + at*(r.end-r.start)*(from-1)/(to-1)
	case r.mapping == "half_pixel" || r.mapping == "pytorch_half_pixel" && r.to > 1:
		return (at+0.5)*r.per/r.times - 0.5
	case r.to == 1:
		return 0
	}
	return at * (from - 1) / (to - 1) // align_corners
}

// within reports whether a position of the result lies inside the input. Only a region can put one outside.
func (r resampling) within(position int) bool {
	at := snapped(r.source(position))
	return at >= 0 && at <= float64(r.from-1)
}

func (c *call) nearest(r resampling) []float64 {
	mode := c.choice("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
	if c.opset < 11 && r.scale() >= 1 {
		mode = "floor"
	} else if c.opset < 11 {
		mode = "ceil"
	}
	round := map[string]func(float64) float64{
		"floor": math.Floor, "ceil": math.Ceil,
		"round_prefer_floor": func(at float64) float64 { return math.Ceil(at - 0.5) },
		"round_prefer_ceil":  func(at float64) float64 { return math.Floor(at + 0.5) },
	}[mode]
	return table(c, r.to, func(i int) float64 {
		at := r.source(i)
		if r.snaps || r.crops() {
			at = snapped(at)
		}
		return round(at)
	})
}

// sampling returns the positions and the filter of one axis.
func (c *call) sampling(r resampling, mode tenon.Interpolation) tenon.Sampling {
	if mode == tenon.Nearest {
		return tenon.Sampling{Axis: r.axis, Positions: c.nearest(r)}
	}
	sampling := tenon.Sampling{
		Axis: r.axis, Positions: table(c, r.to, r.source), CubicA: c.float("cubic_coeff_a"), ExcludeOutside: c.flag("exclude_outside"),
	}
	if c.flag("antialias") {
		sampling.Width = r.per / r.times
		checkList[float64](c, sizeFrom(4*float64(r.to)*sampling.Width))
	}
	return sampling
}

// interpolation reads the attribute mode, whose default is the first of the given words.
func (c *call) interpolation(words ...string) tenon.Interpolation {
	return map[string]tenon.Interpolation{
		"nearest": tenon.Nearest, "linear": tenon.Bilinear, "bilinear": tenon.Bilinear, "cubic": tenon.Bicubic, "bicubic": tenon.Bicubic,
	}[c.choice("mode", words...)]
}

func resize(c *call) *tensor {
	x, mode := c.x(0), c.interpolation("nearest", "linear", "bilinear", "cubic")
	t, shape, all := x.Type(), x.Shape(), c.resamplings(x.Shape())
	for _, r := range all {
		shape[r.axis] = r.to
	}
	if slices.Contains(shape, 0) {
		return c.Zeros(t, shape...)
	}
	c.checkRoom(t, shape...)
	if all = slices.DeleteFunc(all, resampling.changesNothing); len(all) == 0 {
		return x
	}
	if c.wants(0) && c.out[0].isOutput && product(shape) > 2*x.Len() {
		x = c.Contiguous(x) // Outputs are row-major, and the result keeps x's order, so the smaller tensor is the one to rearrange.
	}
	x = c.Resample(x, mode, table(c, len(all), func(i int) tenon.Sampling { return c.sampling(all[i], mode) })...)
	for _, r := range all {
		if r.crops() {
			outside := c.saturated(c.Full(tenon.Float32, c.float("extrapolation_value")), t)
			x = c.Where(c.along(tabled(c, r.to, r.within), r.axis, x.Rank()), x, outside)
		}
	}
	return x
}

// saturated casts x to t. To an integer type, it rounds to the nearest value that the type has.
func (c *call) saturated(x *tensor, t tenon.DType) *tensor {
	if x.Type() != t && !t.IsFloat() && t != tenon.Bool {
		low, high := codeRange(t)
		x = c.eval("clamp(round(x), low, high)", c.as(x, tenon.Float64), low, high)
	}
	return c.as(x, t)
}
