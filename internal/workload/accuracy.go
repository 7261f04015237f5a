package workload

import (
	"fmt"
	"math"

	"github.com/tenon/tenon"
)

// Accuracy is how a workload's results compare with the float64 reference.
type Accuracy struct {
	// Error is the largest relative L2 error of any result, or math.MaxFloat64 for one that is not finite.
	Error float64
	// Fault describes the first result that is wrong, or is nil.
	Fault error
}

// tolerances bound the relative L2 error of each type. Integers are exact.
var tolerances = map[tenon.DType]float64{
	tenon.Float64: 1e-12, tenon.Float32: 1e-5, tenon.Float16: 2e-3, tenon.BFloat16: 1e-2,
}

const (
	winogradTolerance = 1e-4
	// outlierFactor times the tolerance bounds each element, so that one wrong value among many fails.
	outlierFactor = 20
)

func (a *Accuracy) compare(what string, got, want []float64, tolerance float64) {
	var difference, size float64
	excess := math.Inf(-1)
	for i, w := range want {
		difference += (got[i] - w) * (got[i] - w)
		size += w * w
		excess = max(excess, math.Abs(got[i]-w)-outlierFactor*tolerance*math.Abs(w))
	}
	a.judge(what, difference, size, excess, len(want), tolerance)
}

// compareTensors is compare on the device, for results too large to read. want is float64.
func (a *Accuracy) compareTensors(s *tenon.Scope, what string, got, want *tenon.Tensor, tolerance float64) {
	s.Infer(func(s *tenon.Scope) {
		off := s.Abs(s.Sub(widen(s, got), want))
		excess := s.Max(s.Sub(off, s.Scale(s.Abs(want), outlierFactor*tolerance)))
		a.judge(what, s.Item(s.Sum(s.Mul(off, off))), s.Item(s.Sum(s.Mul(want, want))), s.Item(excess), want.Len(), tolerance)
	})
}

// judge takes the sums of squares of the errors and of the reference, and the
// most by which an element's error exceeds the share that its own size allows.
func (a *Accuracy) judge(what string, difference, size, excess float64, count int, tolerance float64) {
	relative := 0.0
	if difference != 0 {
		relative = math.Sqrt(difference / size)
	}
	if math.IsNaN(relative) || math.IsInf(relative, 0) {
		relative = math.MaxFloat64
	}
	a.Error = max(a.Error, relative)
	switch typical := math.Sqrt(size / float64(count)); {
	case a.Fault != nil:
	case relative > tolerance:
		a.Fault = fmt.Errorf("the error of %s is %.3g, over the bound of %g", what, relative, tolerance)
	case excess > outlierFactor*tolerance*typical:
		a.Fault = fmt.Errorf("an element of %s is off by over %.3g, among values of about %.3g", what, excess, typical)
	}
}

// read returns a tensor's elements in row-major order.
func read(s *tenon.Scope, t *tenon.Tensor) []float64 {
	wide := widen(s, t)
	defer wide.Free()
	return tenon.ToSlice[float64](s, wide)
}

// widen returns a float64 copy that is off the tape.
func widen(s *tenon.Scope, t *tenon.Tensor) *tenon.Tensor { return s.Cast(s.Detach(t), tenon.Float64) }

// pick returns some positions along an axis.
func pick(s *tenon.Scope, t *tenon.Tensor, axis int, positions []int) *tenon.Tensor {
	return s.Gather(s.Detach(t), tenon.FromSlice(s, positions), axis)
}
