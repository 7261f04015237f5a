package gpu

import (
	"fmt"
	"strings"

	"github.com/tenon/tenon/internal/op"
)

// batchDims holds a size or a stride for each batch axis.
type batchDims = [op.MaxRank - 2]int

// tiledMatrix and tiledProblem mirror matmul_tiled.cu's Matrix and Problem.
type tiledMatrix struct {
	row, col int
	batch    batchDims
}

type tiledProblem struct {
	m, n, k, batchRank              int
	batch                           batchDims
	a, b, c, residual               tiledMatrix
	auxStride                       int
	biasKind, residualKind, auxKind int
	activation, saves, accumulates  int
}

// activationCase numbers the cases of activationCases. Identity is 0.
func activationCase(a op.Activation, aux op.AuxMode) int {
	if aux == op.AuxGrad {
		return -int(a)
	}
	return int(a)
}

// activationCases spells each activation that the compute type has, and its gradient.
func activationCases(compute op.DType) string {
	var code strings.Builder
	for a := op.ReLU; a <= op.SiLU; a++ {
		for _, aux := range []op.AuxMode{op.AuxNone, op.AuxGrad} {
			if p := (op.Epilogue{Activation: a, Aux: aux}).Program(); compute.IsFloat() || p.FloatOnly() == "" {
				fmt.Fprintf(&code, "case %d: {\n%s} break;\n", activationCase(a, aux), programCode(p, compute, false))
			}
		}
	}
	return code.String()
}

func oneIf(set bool) int {
	if set {
		return 1
	}
	return 0
}

// alpha is the kernel argument that scales the sums.
func (p *product) alpha() any {
	if p.Scaled {
		return scalar{0, p.sumType()}
	}
	return map[op.DType]any{op.Float32: float32(1), op.Float64: 1.0, op.Int32: int32(1)}[p.sumType()]
}

// planTiledProduct takes every product, with no library, and no workspace unless it has an expression.
func planTiledProduct(b *builder, p product) error {
	if p.Custom != nil {
		core, sums := p, view{Layout: p.Layout(p.C, p.M, p.N)}
		sums.Layout = op.Dense(p.sumType(), sums.Dims()...)
		sums.at, core.Epilogue = b.scratch(sums.Bytes()), op.Epilogue{}
		core.place(op.MatMulC, sums)
		err := planTiledProduct(b, core)
		b.finishProduct(&p, sums, p.Epilogue)
		return err
	}
	const tileM, tileN, threads = 64, 128, 256
	matrix := func(m op.Matrix) tiledMatrix { return tiledMatrix{m.Row, m.Col, batchDims(m.Batch[:])} }
	kinds := map[op.DType]int{p.A.Type: 1, p.C.Type: 2, op.Bit: 3}
	problem := tiledProblem{
		m: p.M, n: p.N, k: p.K, batchRank: p.BatchRank, batch: batchDims(p.Batch[:]),
		a: matrix(p.A), b: matrix(p.B), c: matrix(p.C), residual: matrix(p.Residual), auxStride: p.AuxStride(),
		biasKind:     kinds[p.BiasType] * oneIf(p.HasBias),
		residualKind: kinds[p.Residual.Type] * oneIf(p.HasResidual),
		auxKind:      kinds[p.AuxType] * oneIf(p.Aux != op.AuxNone),
		activation:   activationCase(p.Activation, p.Aux), saves: oneIf(p.Aux == op.AuxSave), accumulates: oneIf(p.Accumulate),
	}
	k := kernel{"matmul_tiled.cu", "matmul_tiled", defines{
		"TA": p.A.Type, "TB": p.B.Type, "TC": p.C.Type, "COMPUTE": p.sumType(), "ACTIVATIONS": activationCases(p.sumType()),
	}}
	if down, across := op.CeilDiv(p.M, tileM), op.CeilDiv(p.N, tileN); down*across > 0 {
		b.launch(k, grid{blocks: [3]int{p.Batches() * down * across}, threads: [3]int{threads}},
			p.refs[op.MatMulA], p.refs[op.MatMulB], p.refs[op.MatMulC],
			p.refs[op.MatMulBias], p.refs[op.MatMulResidual], p.refs[op.MatMulAux],
			p.alpha(), problem, newDivisor(across), newDivisor(down))
	}
	b.passes++
	b.sumOverK(&p, false)
	return nil
}
