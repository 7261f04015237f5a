package ref

import (
	"math"

	"github.com/tenon/tenon/internal/op"
)

func init() { defineTotal(excite) }

func excite(d op.Excite, args [][]float64, scalars []float64) {
	for image := range d.N {
		x, y := args[op.ExciteX][image*d.Pixels*d.Channels:], args[op.ExciteY][image*d.Pixels*d.Channels:]
		means, hidden := make([]float64, d.Channels), make([]float64, d.Hidden)
		for i, v := range x[:d.Pixels*d.Channels] {
			means[i%d.Channels] += v / float64(d.Pixels)
		}
		for h := range hidden {
			sum := at(args[op.ExciteSqueezeBias], h)
			for c, mean := range means {
				sum += args[op.ExciteSqueeze][h*d.Channels+c] * mean
			}
			hidden[h], _ = Activate(d.Activation, sum)
		}
		for c := range d.Channels {
			sum := at(args[op.ExciteBias], c)
			for h, v := range hidden {
				sum += args[op.ExciteWeights][c*d.Hidden+h] * v
			}
			gate := 1 / (1 + math.Exp(-sum))
			if d.HardGate {
				gate = min(max(sum*scalars[0]+scalars[1], 0), 1)
			}
			for pixel := range d.Pixels {
				y[pixel*d.Channels+c] = x[pixel*d.Channels+c] * gate
			}
		}
	}
}
