package ref

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/op"
)

func init() {
	defineTotal(integerConv)
	defineTotal(dynamicQuantize)
}

// dynamicQuantize rounds each step to float32, as one code more or less is far past any tolerance.
func dynamicQuantize(_ op.DynamicQuantize, args [][]float64, _ []float64) {
	low, high := float32(min(slices.Min(args[op.DynamicX]), 0)), float32(max(slices.Max(args[op.DynamicX]), 0))
	scale := (high - low) / 255
	if scale == 0 {
		scale = 1
	}
	code := func(x float32, zero float64) float64 {
		if steps := math.RoundToEven(float64(x / scale)); !math.IsNaN(steps) {
			return min(max(steps+zero, 0), 255)
		}
		return 0
	}
	args[op.DynamicScale][0], args[op.DynamicZero][0] = float64(scale), code(-low, 0)
	for i, x := range args[op.DynamicX] {
		args[op.DynamicCodes][i] = code(float32(x), args[op.DynamicZero][0])
	}
}

func integerConv(d op.IntegerConv, args [][]float64, scalars []float64) {
	pixels, groupIn, groupOut, zero := d.Out[0]*d.Out[1], d.InChannels/d.Groups, d.OutChannels/d.Groups, float64(d.XZero)
	if d.ReadsZero {
		zero = args[op.IntegerZero][0]
	}
	for i := range args[op.IntegerY] {
		n, pixel, oc := i/d.OutChannels/pixels, i/d.OutChannels%pixels, i%d.OutChannels
		sum, wZero := 0.0, float64(d.WZero(oc))
		eachTap(&d.Window, pixel, func(tap, source int) {
			x := args[op.IntegerX][(n*d.In[0]*d.In[1]+source)*d.InChannels+oc/groupOut*groupIn:]
			for ic := range groupIn {
				sum += (x[ic] - zero) * (args[op.IntegerW][(oc*groupIn+ic)*d.Taps()+tap] - wZero)
			}
		})
		scale, bias := args[op.IntegerScale][oc*d.ScaleStride], at(args[op.IntegerBias], oc)
		if d.Bias == op.Int32 {
			bias *= scale
		}
		values := []float64{sum*scale + bias, at(args[op.IntegerOther], i)}
		if d.Finish != nil {
			d.Finish.Eval(values, values, scalars)
		}
		args[op.IntegerY][i] = values[0]
	}
}
