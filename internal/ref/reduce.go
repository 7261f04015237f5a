package ref

import (
	"math"

	"github.com/tenon/tenon/internal/op"
)

// beats reports whether v replaces the maximum so far.
func beats(v, best float64) bool { return v > best || math.IsNaN(v) && !math.IsNaN(best) }

func init() {
	defineTotal(func(d op.Reduce, args [][]float64, _ []float64) { reduce(d, args) })
}

func reduce(d op.Reduce, args [][]float64) {
	sign := 1.0
	if d.Kind == op.Min || d.Kind == op.ArgMin {
		sign = -1
	}
	for i := range args[op.ReduceY] {
		x := args[op.ReduceX][i/d.Inner*d.Length*d.Inner+i%d.Inner:]
		sum, winner := 0.0, 0
		for j := range d.Length {
			sum += x[j*d.Inner]
			if beats(sign*x[j*d.Inner], sign*x[winner*d.Inner]) {
				winner = j
			}
		}
		best := x[winner*d.Inner]
		args[op.ReduceY][i] = [...]float64{
			op.Sum: sum, op.Mean: sum / float64(d.Length), op.Max: best, op.Min: best,
			op.ArgMax: float64(winner), op.ArgMin: float64(winner),
		}[d.Kind]
	}
}
