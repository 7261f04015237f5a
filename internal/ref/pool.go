package ref

import (
	"math"

	"github.com/tenon/tenon/internal/op"
)

func init() {
	defineTotal(func(d op.Pool, args [][]float64, _ []float64) { pool(d, args) })
}

func pool(d op.Pool, args [][]float64) {
	x, y, argmax := args[op.PoolX], args[op.PoolY], args[op.PoolArgmax]
	inPixels, outPixels := d.In[0]*d.In[1], d.Out[0]*d.Out[1]
	if d.Backward {
		clear(x)
	}
	for i := range y {
		image, pixel := x[i/outPixels*inPixels:], i%outPixels
		divisor := float64(max(d.Divisor(0, pixel/d.Out[1])*d.Divisor(1, pixel%d.Out[1]), 1))
		sum, best, winner := 0.0, math.Inf(-1), d.Taps()
		eachTap(&d.Window, pixel, func(tap, source int) {
			switch v := image[source]; {
			case d.Backward && d.Average:
				image[source] += y[i] / divisor
			case d.Backward:
				if tap == int(argmax[i]) {
					image[source] += y[i]
				}
			case d.Average:
				sum += v
			case winner == d.Taps() || beats(v, best):
				best, winner = v, tap
			}
		})
		switch {
		case d.Backward:
		case d.Average:
			y[i] = sum / divisor
		default:
			y[i] = best
			if d.AfterReLU && best <= 0 {
				winner = d.Taps()
			}
			if d.Argmax {
				argmax[i] = float64(winner)
			}
		}
	}
}
