package gpu

import (
	"cmp"
	"math"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/op"
)

// A tileShape is a variant of matmul_tile.cu.
type tileShape struct {
	rows, columns int
	staged        bool
}

// A tileCut says how matmul_tile.cu shares a product out.
type tileCut struct {
	tileShape
	splits   int // of K
	resident int // the blocks that fit on a multiprocessor
}

// leastTileStages is enough for the ring to turn.
const leastTileStages = 2

// tileProblem mirrors matmul_tile.cu's Problem.
type tileProblem struct {
	cRow, residualRow                                int
	splits, across                                   divisor
	m, n, tiles, steps, stepsEach, stages, constantB int32
	epsilon, share                                   float32
}

// tileProductRefusal says why matmul_tile.cu cannot take p, if it cannot.
func tileProductRefusal(d *device, p *product) error {
	if err := wgmmaRefusal(d, p); err != nil {
		return err
	}
	switch a, _ := p.storage(op.MatMulA); {
	case p.BatchRank > 0 || !a.byRow:
		return backend.Refuse("needs single matrices, and the rows of A to be adjacent elements")
	case op.CeilDiv(p.M, 64)*op.CeilDiv(p.N, 32) > math.MaxInt32/4:
		return backend.Refuse("needs fewer than 2²⁹ tiles")
	case p.Aux != op.AuxNone || p.Accumulate || p.Sum != op.SumNone:
		return backend.Refuse("cannot save, apply a derivative, accumulate or sum")
	case p.Gated && (p.HasBias || p.HasResidual || p.Scaled):
		return backend.Refuse("needs a gate to have only an activation")
	case p.HasResidual && (p.Residual.Type != p.A.Type || p.Residual.Row < p.N):
		return backend.Refuse("needs a residual of A's type, with a row for each of C's")
	}
	return nil
}

func (s tileShape) teams() int      { return s.rows / 64 }
func (s tileShape) stageBytes() int { return (s.rows + s.columns) * 2 * wgmmaTileK }

// mostResident is how many blocks have room for their registers on a multiprocessor.
func (s tileShape) mostResident() int { return 1 + oneIf(s.rows*s.columns <= 128*128) }

// panel is the width of a box whose lines run along N.
func (s tileShape) panel(p *product) int { return min(s.width(p)&-s.width(p), 64) }

// width counts the tile's columns of C.
func (s tileShape) width(p *product) int { return s.columns >> oneIf(p.Gated) }

func (c tileCut) blocks(p *product) int {
	return op.CeilDiv(p.M, c.rows) * op.CeilDiv(p.N, c.width(p)) * c.splits
}

func (c tileCut) stepsEach(p *product) int { return op.CeilDiv(op.CeilDiv(p.K, wgmmaTileK), c.splits) }

// fixedBytes is the shared memory beside the stages: the kernel's Control, and the sums that a split sends.
func (c tileCut) fixedBytes() int {
	const barrierBytes = 33 * 8
	return op.RoundUp(barrierBytes+8*c.columns, 1024) + op.CeilDiv(4*c.teams(), c.splits)*(c.splits-1)*16*c.columns*4
}

func (c tileCut) stages(d *device, p *product) int {
	const most, reserved = 16, 1024 // The system takes some shared memory for each block.
	room := (d.SharedBytes+reserved)/c.resident - reserved - c.fixedBytes()
	return min(room/c.stageBytes(), most, max(c.stepsEach(p)+oneIf(c.staged)*leastTileStages, leastTileStages))
}

// boxes describes a matrix of halves to the copy engine, in boxes of so many lines and elements of a line.
func (p *product) boxes(operand, lines, width int) tensorMap {
	s, _ := p.storage(operand)
	return tensorMap{p.refs[operand], &driver.Tiling{
		Sizes:   [3]uint64{uint64(s.length), uint64(s.lines), 1},
		Strides: [2]uint64{2 * uint64(s.leading), 2 * uint64(s.leading)},
		Box:     [3]uint32{uint32(width), uint32(lines), 1},
	}}
}

func (c tileCut) launch(b *builder, p product) {
	storageB, _ := p.storage(op.MatMulB)
	mapA, mapB := p.boxes(op.MatMulA, c.rows, wgmmaTileK), p.boxes(op.MatMulB, wgmmaTileK, c.panel(&p))
	if !storageB.byRow {
		mapB = p.boxes(op.MatMulB, c.width(&p), wgmmaTileK)
	}
	mapC, mapResidual := unusedMap, unusedMap
	if c.staged {
		mapC = p.boxes(op.MatMulC, 16, c.panel(&p))
	}
	if c.staged && p.HasResidual {
		mapResidual = p.boxes(op.MatMulResidual, c.rows, c.panel(&p))
	}
	stages, blocks := c.stages(b.device, &p), c.blocks(&p)
	problem := tileProblem{
		cRow: p.C.Row, residualRow: p.Residual.Row, splits: newDivisor(c.splits), across: newDivisor(op.CeilDiv(p.N, c.width(&p))),
		m: int32(p.M), n: int32(p.N), tiles: int32(blocks / c.splits), steps: int32(op.CeilDiv(p.K, wgmmaTileK)), stepsEach: int32(c.stepsEach(&p)),
		stages: int32(stages), constantB: cFlag(p.ConstB), epsilon: p.Epsilon, share: 1 / float32(p.K),
	}
	k := kernel{"matmul_tile.cu", "matmul_tile", defines{
		"TEAMS": c.teams(), "TILE_N": c.columns, "PANEL": c.panel(&p), "NORMED": p.Normed, "GATED": p.Gated, "STAGED": c.staged, "RESIDENT": c.mostResident(),
		"B_ALONG_K": !storageB.byRow, "WGMMA": wgmmaInstruction(p.A.Type, c.columns, true, !storageB.byRow),
		"COMPUTE": op.Float32, "PROGRAM": programCode(p.Program(), op.Float32, p.C.Type.IsHalf()),
		"TA": p.A.Type, "TC": p.C.Type, "TBIAS": cmp.Or(p.BiasType, p.C.Type), "HAS_BIAS": p.HasBias, "HAS_RESIDUAL": p.HasResidual,
		"SIGMOID_FROM_TANH": oneIf(p.Activation == op.GELUTanh && c.staged),
	}}
	if c.staged { // Its blocks go on to further tiles.
		blocks = min(blocks, b.Multiprocessors*c.resident)
	}
	g := grid{
		blocks: [3]int{blocks}, threads: [3]int{128*c.teams() + 32},
		sharedBytes: c.fixedBytes() + stages*c.stageBytes(), cluster: c.splits, leavesRoom: true,
	}
	b.launch(k, g, mapA, mapB, mapC, mapResidual, p.refs[op.MatMulC], p.refs[op.MatMulBias], p.refs[op.MatMulResidual],
		p.alpha(), customScalar(p.Epilogue, 1), customScalar(p.Epilogue, 2), customScalar(p.Epilogue, 3), problem)
	b.passes++
}

func planTileProduct(b *builder, p product) error {
	if err := tileProductRefusal(b.device, &p); err != nil {
		return err
	}
	b.reluctant = !tilePays(b.device, &p)
	quickestTileCut(b.device, &p).launch(b, p)
	return nil
}
