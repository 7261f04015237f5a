package ref

import "github.com/tenon/tenon/internal/op"

// eachTap calls visit with the tap and the input pixel of every tap of an output pixel that is not padding.
func eachTap(w *op.Window, pixel int, visit func(tap, source int)) {
	for tap := range w.Taps() {
		row, rowInside := w.Source(0, pixel/w.Out[1], tap/w.Size[1])
		col, colInside := w.Source(1, pixel%w.Out[1], tap%w.Size[1])
		if rowInside && colInside {
			visit(tap, row*w.In[1]+col)
		}
	}
}

func init() {
	defineTotal(conv)
}

func conv(d op.Conv, args [][]float64, scalars []float64) {
	result := args[d.Result()]
	sums := convSums(d, args[op.ConvX], args[op.ConvW], args[op.ConvY], len(result))
	pixels, channels := d.Out[0]*d.Out[1], d.OutChannels
	if d.Pass == op.ConvInputGrad {
		pixels, channels = d.In[0]*d.In[1], d.InChannels
	}
	bias := args[op.ConvBias]
	for i, v := range sums {
		if d.HasBias {
			v += bias[i/pixels%channels]
		}
		v, _ = Activate(d.Activation, withResidual(d.Epilogue, v, at(args[op.ConvResidual], i), scalars))
		if d.Accumulate {
			v += result[i]
		}
		result[i] = v
	}
	if d.BiasGrad {
		if !d.BiasGradAccumulate {
			clear(bias)
		}
		for i, v := range args[op.ConvY] {
			bias[i/pixels%channels] += v
		}
	}
}

func convSums(d op.Conv, x, w, y []float64, length int) []float64 {
	sums := make([]float64, length)
	inPixels, outPixels, taps := d.In[0]*d.In[1], d.Out[0]*d.Out[1], d.Taps()
	groupIn, groupOut := d.InChannels/d.Groups, d.OutChannels/d.Groups
	for yi := range d.N * d.OutChannels * outPixels {
		n, oc := yi/outPixels/d.OutChannels, yi/outPixels%d.OutChannels
		eachTap(&d.Window, yi%outPixels, func(tap, source int) {
			for ic := range groupIn {
				xi := (n*d.InChannels+oc/groupOut*groupIn+ic)*inPixels + source
				wi := (oc*groupIn+ic)*taps + tap
				switch d.Pass {
				case op.ConvForward:
					sums[yi] += x[xi] * w[wi]
				case op.ConvInputGrad:
					sums[xi] += y[yi] * w[wi]
				case op.ConvFilterGrad:
					sums[wi] += y[yi] * x[xi]
				}
			}
		})
	}
	return sums
}
