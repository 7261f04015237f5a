package ref

import (
	"math"

	"github.com/tenon/tenon/internal/op"
)

// standardize returns x less its mean and times its scale, and that scale.
func standardize(x []float64, rms bool, epsilon float64) (unit []float64, scale float64) {
	mean, variance := 0.0, 0.0
	if !rms {
		for _, v := range x {
			mean += v
		}
		mean /= float64(len(x))
	}
	for _, v := range x {
		variance += (v - mean) * (v - mean)
	}
	scale = 1 / math.Sqrt(variance/float64(len(x))+epsilon)
	for _, v := range x {
		unit = append(unit, (v-mean)*scale)
	}
	return unit, scale
}

func init() {
	defineTotal(func(d op.Norm, args [][]float64, scalars []float64) { norm(d, args, scalars[0]) })
}

func norm(d op.Norm, args [][]float64, epsilon float64) {
	weight := func(i int) float64 {
		if !d.Weight {
			return 1
		}
		return args[op.NormWeight][i]
	}
	for position, o := range d.Operands() {
		if o.Role == op.Out {
			clear(args[position])
		}
	}
	for row := range d.Rows {
		unit, scale := standardize(args[op.NormX][row*d.Length:][:d.Length], d.RMS, epsilon)
		y := args[op.NormY][row*d.Length:][:d.Length]
		if !d.Backward {
			for i := range y {
				y[i] = unit[i]*weight(i) + at(args[op.NormBias], i)
			}
			continue
		}
		sum, dot := 0.0, 0.0
		for i, dy := range y {
			if dot += dy * weight(i) * unit[i]; !d.RMS {
				sum += dy * weight(i)
			}
		}
		for i, dy := range y {
			args[op.NormXGrad][row*d.Length+i] += scale * (dy*weight(i) - (sum+unit[i]*dot)/float64(d.Length))
			if d.WeightGrad != op.Absent {
				args[op.NormWeightGrad][i] += dy * unit[i]
			}
			if d.BiasGrad != op.Absent {
				args[op.NormBiasGrad][i] += dy
			}
		}
	}
}
