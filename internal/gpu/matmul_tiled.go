package gpu

import (
	"fmt"
	"strings"

	"github.com/tenon/tenon/internal/op"
)

// batchDims holds a size or a stride for each batch axis.
type batchDims = [op.MaxRank - 2]int

// tiledMatrix and tiledProblem mirror matmul.cuh's Matrix and Problem.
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

func newTiledProblem(p *product) tiledProblem {
	matrix := func(m op.Matrix) tiledMatrix { return tiledMatrix{m.Row, m.Col, batchDims(m.Batch[:])} }
	kinds := map[op.DType]int{p.B.Type: 4, op.Bit: 3}
	kinds[p.A.Type], kinds[p.C.Type] = 1, 2
	return tiledProblem{
		m: p.M, n: p.N, k: p.K, batchRank: p.BatchRank, batch: batchDims(p.Batch[:]),
		a: matrix(p.A), b: matrix(p.B), c: matrix(p.C), residual: matrix(p.Residual), auxStride: p.AuxStride(),
		biasKind:     kinds[p.BiasType] * oneIf(p.HasBias),
		residualKind: kinds[p.Residual.Type] * oneIf(p.HasResidual),
		auxKind:      kinds[p.AuxType] * oneIf(p.Aux != op.AuxNone),
		activation:   activationCase(p.Activation, p.Aux), saves: oneIf(p.Aux == op.AuxSave), accumulates: oneIf(p.Accumulate),
	}
}

// productDefines gives what matmul.cuh needs.
func productDefines(p *product) defines {
	return defines{"TA": p.A.Type, "TB": p.B.Type, "TC": p.C.Type, "COMPUTE": p.sumType(), "ACTIVATIONS": activationCases(p.sumType())}
}

// planWithEpilogueAfter has plan write plain sums to the workspace, and adds a pass for p's epilogue.
func planWithEpilogueAfter(b *builder, p product, plan func(*builder, product) error) error {
	core, sums := p, view{Layout: p.denseBatch(p.sumType(), p.M, p.N)}
	sums.at, core.Epilogue = b.scratch(sums.Bytes()), op.Epilogue{}
	core.place(op.MatMulC, sums)
	err := plan(b, core)
	b.finishProduct(&p, sums, p.Epilogue)
	return err
}

const tiledRows, tiledCols = 64, 128

// planTiledProduct takes every product, with no library, and no workspace unless it has an expression.
func planTiledProduct(b *builder, p product) error {
	if p.Custom != nil {
		return planWithEpilogueAfter(b, p, planTiledProduct)
	}
	const threads = 256
	if down, across := op.CeilDiv(p.M, tiledRows), op.CeilDiv(p.N, tiledCols); down*across > 0 {
		b.launch(kernel{"matmul_tiled.cu", "matmul_tiled", productDefines(&p)}, grid{blocks: [3]int{p.Batches() * down * across}, threads: [3]int{threads}},
			p.refs[op.MatMulA], p.refs[op.MatMulB], p.refs[op.MatMulC],
			p.refs[op.MatMulBias], p.refs[op.MatMulResidual], p.refs[op.MatMulAux],
			p.alpha(), newTiledProblem(&p), newDivisor(across), newDivisor(down))
	}
	b.passes++
	b.sumOverK(&p, false)
	return nil
}
