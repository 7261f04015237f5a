package ref

import "github.com/tenon/tenon/internal/op"

func init() { defineTotal(rotary) }

func rotary(d op.Rotary, args [][]float64, _ []float64) {
	copy(args[op.RotaryY], args[op.RotaryX])
	for row := range d.Rows() {
		x, y := args[op.RotaryX][row*d.Width:], args[op.RotaryY][row*d.Width:]
		for i := range d.Pairs {
			a, b, cos, sin := i, d.Pairs+i, args[op.RotaryCos][row*d.Pairs+i], args[op.RotarySin][row*d.Pairs+i]
			if d.Interleaved {
				a, b = 2*i, 2*i+1
			}
			if d.Inverse {
				sin = -sin
			}
			y[a], y[b] = x[a]*cos-x[b]*sin, x[a]*sin+x[b]*cos
		}
	}
}
