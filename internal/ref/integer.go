package ref

import "github.com/tenon/tenon/internal/op"

func init() { defineTotal(integerConv) }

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
