package lower

import "math"

func init() { define("MelWeightMatrix", melWeightMatrix) }

// melWeightMatrix gives a triangle for each band. As in onnx's reference and in ONNX Runtime, the
// corners are rounded down to whole bins, and the last one lies a step short of the upper edge.
func melWeightMatrix(c *call) *tensor {
	bands, length, rate, low, high := c.ints(0)[0], c.ints(1)[0], c.ints(2)[0], c.floats(3)[0], c.floats(4)[0]
	bins, t := length/2+1, c.elementType(c.integer("output_datatype"))
	binOf := func(hertz float64) float64 { return math.Floor((float64(length) + 1) * hertz / float64(rate)) }
	if bands < 0 || length < 0 || rate <= 0 || !(low >= 0 && low <= high && binOf(high) <= float64(bins)) {
		c.fail("there are no %d bands from %v to %v Hz in a DFT of %d samples at %d Hz", bands, low, high, length, rate)
	}
	checkList[float64](c, sizeTimes(bins, bands))
	first, last := math.Log1p(low/700), math.Log1p(high/700) // The mel scale's factor cancels out.
	corners := table(c, bands+2, func(i int) float64 { return binOf(700 * math.Expm1(first+float64(i)*(last-first)/float64(bands+2))) })
	weights := tabled(c, bins*bands, func(i int) float64 {
		bin, left, peak, right := float64(i/bands), corners[i%bands], corners[i%bands+1], corners[i%bands+2]
		switch {
		case bin == peak:
			return 1
		case bin <= left || bin >= right:
			return 0
		}
		return min((bin-left)/(peak-left), (right-bin)/(right-peak))
	})
	return c.as(c.Reshape(weights, bins, bands), t)
}
