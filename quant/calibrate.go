package quant

import (
	"math"

	"github.com/tenon/tenon"
)

// A Calibrator learns the range of a layer's input or output from samples of it.
// The zero value is ready to use, by one goroutine at a time.
type Calibrator struct {
	low, high float32 // these always enclose 0
	total     int
	// counts is a histogram over the leading bits of a float32, so it needs no range in advance.
	counts *[1 << binBits]int
}

const (
	binBits  = 16
	binShift = 32 - binBits
	signBin  = 1 << (binBits - 1)
)

// Observe waits for x, of any float type and shape, and takes its values into account.
func (c *Calibrator) Observe(s *tenon.Scope, x *tenon.Tensor) {
	values := finiteValues(s, "Observe", "the sample", x)
	if c.counts == nil {
		c.counts = new([1 << binBits]int)
	}
	low, high := extremes(values)
	c.low, c.high, c.total = min(c.low, low), max(c.high, high), c.total+len(values)
	for _, v := range values {
		c.counts[math.Float32bits(v)>>binShift]++
	}
}

// MinMax returns the quantization whose range is that of all the values
// observed, and of 0, which it holds exactly.
func (c *Calibrator) MinMax(s *tenon.Scope, code tenon.Code) tenon.Quantization {
	return c.quantization(s, "MinMax", code, 100)
}

// Percentile is [Calibrator.MinMax] without the outliers: 100 − p percent of the
// values at each end, where p is above 50 and at most 100. The ends are found
// to within one percent of their size.
func (c *Calibrator) Percentile(s *tenon.Scope, code tenon.Code, p float64) tenon.Quantization {
	return c.quantization(s, "Percentile", code, p)
}

// quantization asks for a scope because it fails as an operator does.
func (c *Calibrator) quantization(_ *tenon.Scope, name string, code tenon.Code, p float64) tenon.Quantization {
	needNarrow(name, "the code", code)
	if !(p > 50 && p <= 100) {
		fail(name, tenon.ErrArgument, "the percentile must be above 50 and at most 100, not %v", p)
	}
	if c.total == 0 {
		fail(name, tenon.ErrArgument, "no values have been observed")
	}
	outliers := int(float64(c.total) * (100 - p) / 100)
	low, high := max(c.low, -reach(c.counts[signBin:], outliers)), min(c.high, reach(c.counts[:signBin], outliers))
	scale := stepFor(code, low, high)
	if low == high {
		scale = 1
	}
	return tenon.Quantization{Code: code, Scales: []float32{scale}, Zeros: []int{zeroFor(code, low, scale)}}
}

// reach returns the magnitude that so many of the values of one sign may exceed.
func reach(counts []int, outliers int) float32 {
	for bin := len(counts) - 1; bin >= 0; bin-- {
		if outliers -= counts[bin]; outliers < 0 {
			return math.Float32frombits(uint32(bin+1)<<binShift - 1)
		}
	}
	return 0
}

// leastScale keeps the product of two scales within float32.
const leastScale = 0x1p-60

// stepFor returns the scale that spreads a code over a range.
func stepFor(code tenon.Code, low, high float32) float32 {
	least, most := code.Range()
	return float32(max((float64(high)-float64(low))/float64(most-least), leastScale))
}

// zeroFor returns the zero point that puts the code's least value nearest to low.
func zeroFor(code tenon.Code, low, scale float32) int {
	least, most := code.Range()
	return min(least+int(math.Round(float64(-low/scale))), most)
}

// extremes returns the narrowest range that holds the values and 0.
func extremes(values []float32) (low, high float32) {
	for _, v := range values {
		if v < low {
			low = v
		} else if v > high {
			high = v
		}
	}
	return low, high
}

func finiteValues(s *tenon.Scope, name, role string, x *tenon.Tensor) (values []float32) {
	if x == nil || !x.Type().IsFloat() {
		fail(name, tenon.ErrType, "%s must be a tensor of a float type, not %v", role, x)
	}
	s.Infer(func(s *tenon.Scope) { values = tenon.ToSlice[float32](s, s.Cast(x, tenon.Float32)) })
	for _, v := range values {
		if math.IsNaN(float64(v - v)) {
			fail(name, tenon.ErrArgument, "%s has the value %v, which no integer can stand for", role, v)
		}
	}
	return values
}
