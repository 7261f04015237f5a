package ref

import (
	"math"

	"github.com/tenon/tenon/internal/op"
)

func init() {
	defineTotal(matmul)
}

func matmul(d op.MatMul, args [][]float64, scalars []float64) {
	a, b, c, aux := args[op.MatMulA], args[op.MatMulB], args[op.MatMulC], args[op.MatMulAux]
	sums := make([]float64, d.Columns())
	for row := range d.Batches() * d.M {
		clear(sums)
		divisor := 1.0
		if d.Normed {
			squares := 0.0
			for _, x := range a[row*d.K:][:d.K] {
				squares += x * x
			}
			divisor = math.Sqrt(squares/float64(d.K) + float64(d.Epsilon))
		}
		for k := range d.K {
			x := a[row*d.K+k] / divisor
			for n, y := range b[(row/d.M*d.K+k)*len(sums):][:len(sums)] {
				sums[n] += x * y
			}
		}
		for n, v := range sums[:d.N] {
			i := row*d.N + n
			if d.Scaled {
				v *= scalars[0]
			}
			v = activateWithAux(d.Epilogue, withResidual(d.Epilogue, v+at(args[op.MatMulBias], n), at(args[op.MatMulResidual], i), scalars), aux, i)
			if d.Gated {
				v *= sums[d.N+n]
			}
			if d.Accumulate {
				v += c[i]
			}
			c[i] = v
		}
	}
	sumOverK(d, args)
}

// withResidual adds the residual, and applies the epilogue's expression if it has one.
func withResidual(e op.Epilogue, v, residual float64, scalars []float64) float64 {
	values := []float64{v, residual}
	if e.AddsResidual() {
		values[0] += residual
	}
	if e.Custom != nil {
		e.Custom.Eval(values, values, scalars)
	}
	return values[0]
}

func activateWithAux(e op.Epilogue, v float64, aux []float64, i int) float64 {
	y, slope := Activate(e.Activation, v)
	switch {
	case e.Aux == op.AuxSave && e.Activation == op.ReLU:
		aux[i] = slope
	case e.Aux == op.AuxSave:
		aux[i] = v
	case e.Aux == op.AuxGrad:
		if _, slope = Activate(e.Activation, aux[i]); slope == 0 {
			return 0
		}
		return v * slope
	}
	return y
}

func sumOverK(d op.MatMul, args [][]float64) {
	sum := args[op.MatMulSum]
	if !d.SumAccumulate {
		clear(sum)
	}
	switch d.Sum {
	case op.SumA:
		for i, v := range args[op.MatMulA] {
			sum[i/d.K] += v
		}
	case op.SumB:
		for i, v := range args[op.MatMulB] {
			sum[i%d.N] += v
		}
	}
}
