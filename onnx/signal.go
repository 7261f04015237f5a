package onnx

import (
	"math"
)

// longestTransform bounds a Fourier transform, which is a product with a square matrix.
const longestTransform = 1 << 12

func init() {
	for name, terms := range map[string][3]float64{"HannWindow": {0.5, 0.5}, "HammingWindow": {25.0 / 46, 21.0 / 46}, "BlackmanWindow": {0.42, 0.5, 0.08}} {
		define(name, func(c *call) *tensor {
			size := firstOr(c.ints(0), 0)
			turn := 2 * math.Pi / float64(size-1+c.Int("periodic", 1))
			return c.Cast(tabled(c, size, func(i int) float64 {
				return terms[0] - terms[1]*math.Cos(turn*float64(i)) + terms[2]*math.Cos(2*turn*float64(i))
			}), c.own(c.elementType(c.Int("output_datatype", 1))))
		}, 0)
	}
	define("DFT", dft, 1, 2)
	define("STFT", stft, 1, 3)
}

// transform takes x, [..., Samples, 1 or 2], to [..., bins, 2], for a period of length.
func (c *call) transform(x *tensor, length, bins int, sign float64) *tensor {
	if length < 1 || length > longestTransform {
		c.refuse("a Fourier transform of %d samples", length)
	}
	shape, samples, parts := x.Shape(), x.Dim(-2), x.Dim(-1)
	basis := c.eval(summedAs(x.Type()).String()+"(cos(2 * pi * (sign_ * mod(sample * bin, length) / length + (part - side) / 4)))",
		sign, c.along(c.positions(samples), 0, 4), c.along(c.positions(bins), 2, 4), length, c.along(c.positions(parts), 1, 4), c.positions(2))
	rows := c.Reshape(c.widened(x), product(shape[:len(shape)-2]), samples*parts)
	return c.Reshape(c.MatMul(rows, c.Reshape(basis, samples*parts, 2*bins)), append(shape[:len(shape)-2], bins, 2)...)
}

func dft(c *call) *tensor {
	x, axis := c.x(0), c.Int("axis", 1)
	if c.opset >= 20 {
		axis = firstOr(c.ints(2), -2)
	}
	axis = c.axis(axis, x.Rank())
	x = c.Transpose(x, axis, -2)
	half, inverse, length := c.flag("onesided"), c.flag("inverse"), x.Dim(-2)
	if half && inverse {
		length = 2 * (length - 1)
	}
	length = firstOr(c.ints(1), length)
	firstSamples := func(count int) *tensor { return c.Slice(x, -2, 0, min(count, x.Dim(-2))) }
	var y *tensor
	switch {
	case half && inverse: // Each bin but the ends also stands for its mirror image.
		x = firstSamples(length/2 + 1)
		x = c.eval("x * where(mod(2 * bin, length) == 0, 1, 2) / length", x, c.along(c.positions(x.Dim(-2)), 0, 2), length)
		y = c.Slice(c.transform(x, length, length, 1), -1, 0, 1)
	case inverse:
		y = c.Scale(c.transform(firstSamples(length), length, length, 1), 1/float64(length))
	case half:
		y = c.transform(firstSamples(length), length, length/2+1, -1)
	default:
		y = c.transform(firstSamples(length), length, length, -1)
	}
	return c.Transpose(c.as(y, c.x(0).Type()), axis, -2)
}

func stft(c *call) *tensor {
	x, step, length := c.x(0), firstOr(c.ints(1), 0), 0
	if x.Rank() == 2 {
		x = c.Unsqueeze(x, 2)
	}
	if c.has(2) {
		length = c.input(2).len()
	}
	if length = firstOr(c.ints(3), length); step < 1 || length < 1 || length > x.Dim(1) {
		c.fail("frames of %d, %d apart, do not fit a signal of %v", length, step, x.Shape())
	}
	count, bins := (x.Dim(1)-length)/step+1, length
	frames := c.Gather(x, c.Add(c.Unsqueeze(c.Scale(c.positions(count), float64(step)), 1), c.positions(length)), 1)
	if c.has(2) {
		frames = c.Mul(frames, c.Unsqueeze(c.x(2), 1))
	}
	if c.Int("onesided", 1) != 0 {
		bins = length/2 + 1
	}
	return c.as(c.transform(frames, length, bins, -1), x.Type())
}
