package gpu

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

var errMixedTypes = backend.Refuse("needs operands of one type")

// planSkinnyProduct streams the half operand of a mixed product past a few rows of the float32 one.
func planSkinnyProduct(b *builder, p product) error {
	switch {
	case !p.MixesTypes():
		return backend.Refuse("needs float32 with a half type")
	case p.M == 0 || p.N == 0:
		return backend.Refuse("needs a C that is not empty")
	case p.Custom != nil || p.Aux != op.AuxNone || p.A.Type.IsHalf() && p.Epilogue != op.Epilogue{}:
		return planWithEpilogueAfter(b, p, planSkinnyProduct)
	case p.A.Type.IsHalf():
		p.transpose()
	}
	const threads, warps, vec, warpsPerMultiprocessor = 256, 8, 8, 16
	alongK := p.B.Row == 1 && (p.B.Col != 1 || p.N == 1)
	warpCols, warpDepth, aligned := 32, 8, p.B.Col == 1 && (p.B.Row|p.N)%vec == 0
	if alongK {
		warpCols, warpDepth = 4, 32*vec
		aligned = (p.K|p.B.Col)%vec == 0 && p.A.Col == 1 && p.A.Row%vec == 0 && p.alignment(op.MatMulA) == op.VectorBytes
	}
	rows := 8
	if p.M <= 4 {
		rows = 1 + 3*oneIf(p.M > 1)
	}
	// Warps share K until the GPU has enough of them.
	down, team := op.CeilDiv(p.M, rows), 1
	for team < warps && team*warpDepth < p.K && team*p.Batches()*down*op.CeilDiv(p.N, warpCols) < warpsPerMultiprocessor*b.Multiprocessors {
		team *= 2
	}
	across, k := op.CeilDiv(p.N, warps/team*warpCols), kernel{"matmul_skinny.cu", "matmul_skinny", productDefines(&p)}
	k.defines["ROWS"], k.defines["ALONG_K"], k.defines["ALIGNED"] = rows, alongK, aligned && p.alignment(op.MatMulB) == op.VectorBytes
	b.launch(k, grid{blocks: [3]int{p.Batches() * down * across}, threads: [3]int{threads}},
		p.refs[op.MatMulA], p.refs[op.MatMulB], p.refs[op.MatMulC], p.refs[op.MatMulBias], p.refs[op.MatMulResidual],
		p.alpha(), newTiledProblem(&p), newDivisor(across), newDivisor(down), team)
	b.passes++
	b.sumOverK(&p, false)
	b.reluctant = tilesBeatSkinny(b.device, &p, rows, alongK)
	return nil
}

// tilesBeatSkinny compares the two kernels' times for one step of K. A tile takes as long however few
// of its rows are used, and too few tiles leave multiprocessors idle.
func tilesBeatSkinny(d *device, p *product, rows int, alongK bool) bool {
	sumsPerTile := 2500 // that the skinny kernel advances while a lone tile does, on an H200
	if alongK {
		sumsPerTile = 4800
	}
	tiles := p.Batches() * op.CeilDiv(p.M, tiledRows) * op.CeilDiv(p.N, tiledCols)
	return p.Batches()*op.RoundUp(p.M, rows)*p.N > sumsPerTile*max(d.Multiprocessors, tiles*3/4)
}
