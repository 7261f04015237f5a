package lower

import (
	"math"

	"github.com/tenon/tenon"
)

// longestTransform bounds a Fourier transform, which is a product with a square matrix.
const longestTransform = 1 << 12

func init() {
	define("HannWindow", func(c *call) *tensor { return c.cosineWindow(0.5, 0.5, 0) })
	define("BlackmanWindow", func(c *call) *tensor { return c.cosineWindow(0.42, 0.5, 0.08) })
	define("HammingWindow", func(c *call) *tensor {
		if c.opset < 29 {
			return c.cosineWindow(25.0/46, 21.0/46, 0)
		}
		return c.cosineWindow(c.float("alpha"), c.float("beta"), 0)
	})
	define("DFT", dft)
	define("STFT", stft)
}

// cosineWindow returns a0 − a1·cos θ + a2·cos 2θ, as θ makes one turn.
func (c *call) cosineWindow(a0, a1, a2 float64) *tensor {
	size := firstOr(c.ints(0), 0)
	period := float64(size)
	if c.integer("periodic") == 0 {
		period--
	}
	return c.Cast(tabled(c, size, func(i int) float64 {
		angle := 2 * math.Pi * float64(i) / period
		return a0 - a1*math.Cos(angle) + a2*math.Cos(2*angle)
	}), c.elementType(c.integer("output_datatype")))
}

// checkSignal checks the last axis of x, which has real and perhaps imaginary parts, and the length of its transform.
func (c *call) checkSignal(x *tensor, length int) {
	if parts := x.Dim(-1); parts != 1 && parts != 2 {
		c.fail("the last axis of a signal must have the size 1 or 2, not %d", parts)
	} else if length < 1 {
		c.fail("a Fourier transform cannot have %d samples", length)
	} else if length > longestTransform {
		c.refuse("a Fourier transform of %d samples", length)
	}
}

// transform returns the first bins of a Fourier transform of the given length, as [..., bins, 2]. x is [..., Samples, 1 or 2],
// and is padded with zeros if it is short. sign is that of the exponent: −1 for the forward transform.
func (c *call) transform(x *tensor, length, bins int, sign float64) *tensor {
	shape, samples, parts := x.Shape(), x.Dim(-2), x.Dim(-1)
	basis := c.eval(summedAs(x.Type()).String()+"(cos(2 * pi * (sign_ * mod(sample * bin, length) / length + (part - side) / 4)))",
		sign, c.along(c.positions(samples), 0, 4), c.along(c.positions(bins), 2, 4), length, c.along(c.positions(parts), 1, 4), c.positions(2))
	var offsets *tensor
	if parts == 1 && samples > 0 {
		offsets = c.settleRealBins(basis, length)
	}
	rows := c.Reshape(c.widened(x), product(shape[:len(shape)-2]), samples*parts)
	y := c.MatMul(rows, c.Reshape(basis, samples*parts, 2*bins))
	if offsets != nil { // Silence stays exactly zero.
		y = c.eval("y + where(peak > 0, offset, 0)", y, c.Unsqueeze(c.Max(c.eval("abs(x)", c.Detach(rows)), 1), 1), offsets)
	}
	return c.Reshape(y, append(shape[:len(shape)-2], bins, 2)...)
}

// settleRealBins clears the imaginary parts of the first and the middle bin, which are zero for a real signal.
// basis is [Samples, 1, Bins, 2]. It returns offsets that give those parts the type's smallest normal number instead.
//
// Exporters write atan2 out as a quotient and a test of signs. With an exact zero, that is NaN if the real part rounds to zero too.
// An offset is negative, which gives a negative bin the phase −π, as a zero does. It is positive only where ONNX Runtime's
// rounding gives the phase π, as PyTorch does, and published models rely on that: in the first bin, if the length is no power of two.
func (c *call) settleRealBins(basis *tensor, length int) *tensor {
	tiny, offsets := 0x1p-126, make([]float64, 2*basis.Dim(2))
	if basis.Type() == tenon.Float64 {
		tiny = 0x1p-1022
	}
	settle := func(bin int, imaginary float64) {
		c.Copy(c.Slice(c.Slice(basis, 2, bin, bin+1), 3, 1, 2), c.Zeros(basis.Type()))
		offsets[2*bin+1] = imaginary
	}
	if length%2 == 0 {
		settle(length/2, -tiny)
	}
	if length&(length-1) == 0 {
		settle(0, -tiny)
	} else {
		settle(0, tiny)
	}
	return c.as(tenon.Constant(c.Scope, tenon.NewArray(offsets)), basis.Type())
}

func dft(c *call) *tensor {
	x, axis := c.x(0), c.integer("axis")
	if c.opset >= 20 {
		axis = firstOr(c.ints(2), -2)
	}
	if axis = c.axis(axis, x.Rank()); axis == x.Rank()-1 {
		c.fail("the last axis has the real and imaginary parts, and cannot be transformed")
	}
	x = c.Transpose(x, axis, -2)
	half, inverse, length := c.flag("onesided"), c.flag("inverse"), x.Dim(-2)
	if half && inverse {
		length = 2 * (length - 1)
	}
	length = firstOr(c.ints(1), length)
	c.checkSignal(x, length)
	firstSamples := func(count int) *tensor { return c.Slice(x, -2, 0, min(count, x.Dim(-2))) }
	var y *tensor
	switch {
	case half && inverse: // The input has half the spectrum, so each bin but the first and the middle one counts twice.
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
	x, step, length := c.x(0), firstOr(c.ints(1), 0), c.x(0).Dim(1)
	if x.Rank() == 2 {
		x = c.Unsqueeze(x, 2)
	}
	if c.has(2) {
		length = c.input(2).len()
	}
	if length = firstOr(c.ints(3), length); step < 1 || length < 1 || length > x.Dim(1) {
		c.fail("frames of %d, %d apart, do not fit a signal of %v", length, step, x.Shape())
	}
	if c.checkSignal(x, length); c.has(2) && c.input(2).len() != length {
		c.fail("a window of %d does not fit frames of %d", c.input(2).len(), length)
	}
	count, bins := (x.Dim(1)-length)/step+1, length
	if c.flag("onesided") {
		bins = length/2 + 1
	}
	if x.Len() == 0 {
		return c.Zeros(x.Type(), 0, count, bins, 2)
	}
	c.checkRoom(tenon.Int64, x.Dim(0), count, length)
	starts := tabled(c, count, func(i int) int { return i * step })
	frames := c.Gather(x, c.Add(c.Unsqueeze(starts, 1), c.positions(length)), 1)
	if c.has(2) {
		frames = c.Mul(frames, c.Unsqueeze(c.x(2), 1))
	}
	return c.as(c.transform(frames, length, bins, -1), x.Type())
}
