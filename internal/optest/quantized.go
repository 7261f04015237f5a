package optest

import (
	"fmt"
	"math"
	"slices"

	"pgregory.net/rapid"

	"github.com/tenon/tenon/internal/op"
)

// Quantized describes a 4-bit layer with a bias for each channel, ReLU and a constant filter.
func Quantized(y op.Code, n, in, out int, w op.Window) op.QuantizedConv {
	return op.QuantizedConv{
		N: n, InChannels: in, OutChannels: out, Groups: 1, Window: w, X: op.CodeUint4, W: op.CodeUint4, Y: y,
		XZero: 7, WZeros: "\x08", HasBias: true, BiasStrides: [4]int{0, 1, 0, 0}, ReLU: true, ConstFilter: true,
	}
}

// QuantizedCase gives a descriptor multipliers that spread its results over
// their range. Some are powers of two, so that there are ties to round.
func QuantizedCase(d op.QuantizedConv) Case {
	width := func(c op.Code) float64 {
		low, high := c.Range()
		return float64(high - low)
	}
	typicalSum := math.Sqrt(float64(d.Taps()*d.InChannels/d.Groups))*width(d.X)*width(d.W)/8 + 64
	m := width(d.Y) / 4 / typicalSum
	multipliers := []float64{m, math.Exp2(math.Round(math.Log2(m))), m / 7, 3 * m, math.Exp2(math.Round(math.Log2(m)) - 4)}
	return Case{Desc: d, Inputs: values{op.QuantizedMultiplier: multipliers}, Scalars: []float64{0.37}}
}

func init() {
	suites[op.FamilyQuantizedConv] = suite{chosen: quantizedCases, draw: drawQuantized, draws: 160}
	suites[op.FamilyQuantizedLayer] = suite{chosen: quantizedLayerCases, draw: drawQuantizedLayer, draws: 40}
	suites[op.FamilyRecoding] = suite{chosen: func() []Case {
		return []Case{{
			Desc: op.Recoding{Code: op.CodeUint4, N: 1, Channels: 8, Window: Square(1, 1, 1, 0), ToCodes: true}, Scalars: []float64{2, 3},
			Inputs: values{op.RecodingFloats: {1, 3, nan, inf, -inf, -5, 23, 40}}, Want: values{op.RecodingCodes: {0x53, 0xf3, 0x10, 0xff}},
		}, {
			Desc: op.Recoding{Code: op.CodeUint4, N: 1, Channels: 2, Window: Square(2, 2, 2, 0)}, Scalars: []float64{2, 3},
			Inputs: values{op.RecodingCodes: {0x19, 0, 0, 0, 0x20, 0, 0, 0, 0x07, 0, 0, 0, 0x11, 0, 0, 0}}, Want: values{op.RecodingFloats: {12, -2}},
		}}
	}, draw: drawRecoding, draws: 90}
}

// drawRecodingScalars gives a scale that spreads floats from −1 to 1 over most of a code's range, and a zero point.
func drawRecodingScalars(t *rapid.T, c op.Code) []float64 {
	low, high := c.Range()
	return []float64{oneOf(t, 8, 1.5) / float64(high-low+1), float64(between(t, low, high))}
}

// drawCodePool draws the window of a conversion to floats.
func drawCodePool(t *rapid.T, in [2]int) op.Window {
	w := op.PixelWindow(in)
	if oneIn(t, 3) {
		return w
	}
	for axis := range 2 {
		w.Size[axis], w.Stride[axis] = between(t, 1, min(in[axis], 4)), between(t, 1, 3)
		w.Pad[axis], w.PadAfter[axis] = between(t, 0, w.Size[axis]-1), between(t, 0, w.Size[axis]-1)
	}
	_ = w.Fit(oneIn(t, 2)) // The window is no larger than the input.
	return w
}

func drawRecoding(t *rapid.T) Case {
	d := op.Recoding{
		Code: oneOf(t, op.CodeUint4, op.CodeUint4, op.CodeUint8, op.CodeInt8), N: between(t, 1, 9), Channels: oneOf(t, 1, size(t, 40), size(t, 40), size(t, 40)),
		Window: op.PixelWindow([2]int{size(t, 20), size(t, 30)}), ToCodes: oneIn(t, 2), Misaligned: misaligned(t, 1),
	}
	if !d.ToCodes {
		d.Window = drawCodePool(t, d.In)
	}
	c := Case{Desc: d, Scalars: drawRecodingScalars(t, d.Code)}
	if oneIn(t, 2) {
		c.Inputs = values{op.RecodingFloats: {0.25, 0.75, -0.25, nan, inf, -inf, 1e30, -7.75, 7.25, 1.25, 3}}
	}
	return c
}

// quantizedLayerCases end sums that are at the limits of int32 in floats.
func quantizedLayerCases() (cases []Case) {
	for _, c := range quantizedRangeCases() {
		if conv := c.Desc.(op.QuantizedConv); conv.FitsLayer() {
			c.Desc, c.Scalars = op.QuantizedLayer{Conv: conv, Pool: op.PixelWindow(conv.Out)}, []float64{1, 1, 0, 0.5, 3}
			cases = append(cases, c)
		}
	}
	return cases
}

func drawQuantizedLayer(t *rapid.T) Case {
	for {
		c := drawQuantized(t)
		d := op.QuantizedLayer{Conv: c.Desc.(op.QuantizedConv), Quantizes: !oneIn(t, 4)}
		if d.Conv.Misaligned = 0; !d.Conv.FitsLayer() {
			continue
		}
		if !d.Quantizes || !oneIn(t, 4) {
			d.Pool, d.Flattens = drawCodePool(t, d.Conv.Out), oneIn(t, 2)
		}
		c.Desc, c.Scalars = d, slices.Concat(c.Scalars, drawRecodingScalars(t, d.Conv.X), drawRecodingScalars(t, d.Conv.Y))
		return c
	}
}

func quantizedCases() []Case {
	const x, w, y, bias, multiplier = op.QuantizedX, op.QuantizedW, op.QuantizedY, op.QuantizedBias, op.QuantizedMultiplier
	padded := Quantized(op.CodeInt32, 1, 1, 1, Square(1, 3, 1, 1))
	padded.XZero, padded.WZeros, padded.HasBias = 3, "\x00", false
	ties := Quantized(op.CodeInt8, 1, 32, 8, Square(1, 1, 1, 0))
	ties.ReLU = false
	cases := []Case{
		{Name: "padding adds nothing", Desc: padded, Inputs: values{x: {5}, w: {1}}, Want: values{y: {2, 0, 0, 0, 0, 0, 0, 0}}},
		{
			Name: "ties go to even", Desc: ties, Inputs: values{x: {0x77}, bias: {1, 3, 5, -1, -3, -5, 1 << 30, -(1 << 30)}, multiplier: {0.5}},
			Want: values{y: {0, 2, 2, 0, -2, -2, 127, -128}},
		},
	}
	for _, code := range []op.Code{op.CodeUint4, op.CodeUint8} { // The largest terms of each sign must not saturate.
		_, high := code.Range()
		for _, zero := range []int{0, high} {
			d := Quantized(op.CodeInt32, 1, 256, 16, Square(4, 3, 1, 0))
			d.X, d.W, d.XZero, d.WZeros, d.HasBias, d.ReLU = code, code, 0, string([]byte{byte(zero)}), false, false
			want := float64(9 * 256 * high * (high - 2*zero))
			cases = append(cases, Case{Desc: d, Inputs: values{x: {255}, w: {255 * float64(1-zero/high)}}, Want: values{y: {want}}})
		}
	}
	for _, code := range []op.Code{op.CodeUint4, op.CodeInt32} {
		cases = append(cases,
			QuantizedCase(Quantized(code, 2, 64, 64, Square(18, 3, 1, 1))), QuantizedCase(Quantized(code, 1, 128, 136, Square(7, 5, 1, 2))),
			QuantizedCase(Quantized(code, 1, 32, 64, Square(13, 7, 1, 3))), QuantizedCase(Quantized(code, 5, 1, 32, Square(28, 3, 1, 1))))
	}
	return slices.Concat(cases, smallImageCases(), quantizedRangeCases())
}

// smallImageCases have many small images, whose padding is the least code.
func smallImageCases() (cases []Case) {
	for i, code := range []op.Code{op.CodeUint4, op.CodeUint8, op.CodeInt8} {
		d := Quantized(code, 53+i, 12, 20+i*26, Square(4-i, 3+i/2*2, 1+i%2, 1+i))
		d.X, d.W, d.Groups, d.YZero, d.ConstFilter = code, code, 1+i/2, 2, i != 1
		d.XZero, _ = code.Range()
		cases = append(cases, QuantizedCase(d))
		d.BiasStrides[0] = d.OutChannels
		cases = append(cases, QuantizedCase(d))
	}
	return cases
}

// quantizedRangeCases add to sums of ±32 just as much as int32 holds, and then one more, which is an error.
func quantizedRangeCases() (cases []Case) {
	for _, place := range []string{"bias", "bias of each pixel", "residual"} {
		for _, y := range []op.Code{op.CodeUint4, op.CodeInt32} {
			d, operand := Quantized(y, 1, 32, 12, Square(5, 1, 1, 0)), op.QuantizedBias
			if place == "bias of each pixel" {
				d.BiasStrides = [4]int{0, 25, 5, 1}
			} else if place == "residual" && y == op.CodeInt32 {
				d.Residual, d.HasBias, d.BiasStrides, operand = y, false, [4]int{}, op.QuantizedResidual
			} else if place == "residual" {
				continue
			}
			for _, v := range [][2]float64{{0x99, math.MaxInt32 - 32}, {0x99, math.MaxInt32 - 31}, {0x77, math.MinInt32 + 32}, {0x77, math.MinInt32 + 31}} {
				c := QuantizedCase(d)
				c.Name = fmt.Sprintf("a %s of %.0f, %v", place, v[1], d)
				c.Inputs[op.QuantizedX], c.Inputs[op.QuantizedW], c.Inputs[operand] = []float64{0x88}, v[:1], v[1:]
				cases = append(cases, c)
			}
		}
	}
	return cases
}

func drawQuantized(t *rapid.T) Case {
	code := func() op.Code { return oneOf(t, op.CodeUint4, op.CodeUint4, op.CodeUint8, op.CodeInt8) }
	zero := func(c op.Code) int {
		low, high := c.Range()
		return oneOf(t, between(t, low, high), between(t, low, high), 0, high)
	}
	d := Quantized(oneOf(t, op.CodeInt32, code(), code()), between(t, 1, 2), size(t, 70), size(t, 70), drawWindow(t, false, false))
	switch between(t, 1, 6) {
	case 1:
		d.Groups, d.InChannels, d.OutChannels = between(t, 2, 3), size(t, 20), size(t, 20)
	case 2:
		d.Groups, d.InChannels, d.OutChannels = size(t, 50), 1, oneOf(t, 1, 1, 2)
	case 3, 4:
		filter := oneOf(t, 3, 5, 7)
		d.InChannels, d.Window = 32*between(t, 1, 2), Square(between(t, 7, 10), filter, 1, between(t, 0, filter/2))
	}
	d.InChannels, d.OutChannels = d.InChannels*d.Groups, d.OutChannels*d.Groups
	if oneIn(t, 2) {
		d.X, d.W = code(), code()
	}
	zeros := make([]byte, oneOf(t, 1, d.OutChannels))
	for i := range zeros {
		zeros[i] = byte(zero(d.W))
	}
	d.XZero, d.WZeros, d.ReLU, d.HasBias, d.ConstFilter = zero(d.X), string(zeros), oneIn(t, 2), !oneIn(t, 4), !oneIn(t, 3)
	if !d.HasBias {
		d.BiasStrides = [4]int{}
	} else if oneIn(t, 3) {
		bias := strided(t, op.Int32, true, d.N, d.OutChannels, d.Out[0], d.Out[1])
		d.BiasStrides = [4]int(bias.Strides[:])
	}
	if oneIn(t, 4) {
		d.Residual = op.CodeInt32
	}
	if d.Y != op.CodeInt32 {
		if d.YZero = zero(d.Y); d.Residual != op.CodeNone {
			d.Residual = code()
			d.ResidualZero = zero(d.Residual)
		}
	}
	d.Misaligned = misaligned(t, op.QuantizedOperands)
	return QuantizedCase(d)
}
