package gpu

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/op"
)

// A wgmmaShape is a variant of matmul_wgmma.cu.
type wgmmaShape struct{ tileN, cluster, stages int }

const (
	wgmmaTileM = 128
	wgmmaTileK = 64
)

var (
	wgmmaWide   = wgmmaShape{tileN: 192, cluster: 2, stages: 5}
	wgmmaNarrow = wgmmaShape{tileN: 128, cluster: 2, stages: 6}
)

// wgmmaProblem mirrors matmul_wgmma.cu's Problem.
type wgmmaProblem struct {
	c, residual, aux    struct{ row, batch int }
	m, n, kSteps, tiles int32
	aBatched, bBatched  int32
	down, across        int32
}

// wgmmaRefusal says why matmul_wgmma.cu cannot take p, if it cannot.
func wgmmaRefusal(d *device, p *product) error {
	const limit = math.MaxInt32 / 2
	readable := func(operand int) bool {
		s, ok := p.storage(operand)
		return ok && p.alignment(operand) == op.VectorBytes && s.leading%8 == 0
	}
	inRows := func(operand int) bool {
		m, _, _ := p.matrix(operand)
		return m.Col == 1 && m.Row < limit && m.Row*m.Type.Size()%op.VectorBytes == 0 && p.alignment(operand) == op.VectorBytes
	}
	switch {
	case d.Arch != 90:
		return backend.Refuse("needs sm_90")
	case p.MixesTypes():
		return errMixedTypes
	case !p.A.Type.IsHalf():
		return backend.Refuse("needs float16 or bfloat16")
	case min(p.M, p.N, p.K) == 0 || max(p.M, p.N, p.K, p.Batches()*op.CeilDiv(p.M, wgmmaTileM)*op.CeilDiv(p.N, 64)) > limit:
		return backend.Refuse("needs sizes above 0 and below 2³⁰")
	case !fitsScalars(p.Epilogue):
		return errManyScalars
	case p.BatchRank > 1:
		return backend.Refuse("needs a batch with one stride")
	case !readable(op.MatMulA) || !readable(op.MatMulB):
		return backend.Refuse("needs the rows or the columns of A and B to be adjacent elements, aligned to 16 bytes")
	case p.N%8 != 0 || !inRows(op.MatMulC) || p.HasResidual && !inRows(op.MatMulResidual) || p.HasBias && p.Misaligned.Has(op.MatMulBias):
		return backend.Refuse("needs N to be a multiple of 8, and the rows of C and of what is added to it aligned to 16 bytes")
	}
	return nil
}

// longEpilogue reports whether p's epilogue takes about twice the arithmetic of the tanh GELU.
func (p *product) longEpilogue() bool {
	return p.Custom != nil || p.Activation == op.GELU || p.Activation > op.ReLU && p.Aux == op.AuxGrad
}

// simpleEpilogue reports whether p's epilogue reads no more than a bias, and writes only a half type.
func (p *product) simpleEpilogue() bool {
	return p.C.Type.IsHalf() && !p.HasResidual && !p.Accumulate && p.Aux == op.AuxNone
}

// tilesEach is how many tiles of 128 by 128 there are for each multiprocessor.
func (p *product) tilesEach(d *device) float64 {
	return float64(p.Batches()*op.CeilDiv(p.M, wgmmaTileM)*wgmmaNarrow.across(p)) / float64(d.Multiprocessors)
}

// wgmmaPays reports whether our kernel beats cuBLASLt on p. It does where it
// saves a pass or a slow epilogue, given tiles enough to hide its own behind
// the next product. With a long K that saving is nothing beside the product.
func wgmmaPays(d *device, p *product) bool {
	if wgmmaRefusal(d, p) != nil || p.K > 4096 {
		return false
	}
	tilesEach := p.tilesEach(d)
	if p.longEpilogue() || p.Activation == op.GELUTanh {
		return tilesEach >= 0.7
	} else if p.simpleEpilogue() && p.K <= 1024 && tilesEach >= 6 {
		return true
	}
	return (p.Aux != op.AuxNone || p.Activation == op.SiLU || p.Accumulate && p.C.Type == op.Float16) && tilesEach >= 2
}

// wgmmaShapes returns the shapes, the quicker for p first. The wide one moves
// less for each product, but it leaves few registers for the epilogue, and may
// leave more multiprocessors idle in the last round of tiles.
func wgmmaShapes(d *device, p *product) [2]wgmmaShape {
	duration := func(s wgmmaShape) int { return op.CeilDiv(s.tiles(p), s.clusters(d)) * s.tileN }
	narrow := p.longEpilogue() || duration(wgmmaNarrow) < duration(wgmmaWide)
	if p.simpleEpilogue() {
		narrow = 16*duration(wgmmaNarrow) < 15*duration(wgmmaWide)
	}
	if narrow {
		return [2]wgmmaShape{wgmmaNarrow, wgmmaWide}
	}
	return [2]wgmmaShape{wgmmaWide, wgmmaNarrow}
}

// planWgmma plans with the shape of the given rank.
func planWgmma(rank int) func(*builder, product) error {
	return func(b *builder, p product) error {
		if err := wgmmaRefusal(b.device, &p); err != nil {
			return err
		}
		wgmmaShapes(b.device, &p)[rank].launch(b, p)
		return nil
	}
}

func (s wgmmaShape) clusters(d *device) int { return d.Multiprocessors / s.cluster }
func (s wgmmaShape) down(p *product) int    { return op.CeilDiv(p.M, wgmmaTileM*s.cluster) }
func (s wgmmaShape) across(p *product) int  { return op.CeilDiv(p.N, s.tileN) }

// tiles counts the turns of whole clusters.
func (s wgmmaShape) tiles(p *product) int { return p.Batches() * s.down(p) * s.across(p) }

// wgmmaInstruction spells the instruction, which names each of its registers.
func wgmmaInstruction(t op.DType, tileN int, aAlongK, bAlongK bool) string {
	count := tileN / 2
	places, registers := make([]string, count), make([]string, count)
	for i := range count {
		places[i], registers[i] = fmt.Sprint("%", i), fmt.Sprintf(`"+f"(sums[%d])`, i)
	}
	return fmt.Sprintf(`asm volatile("{ .reg .pred add; setp.ne.b32 add, %%%d, 0; `, count+2) +
		fmt.Sprintf("wgmma.mma_async.sync.aligned.m64n%dk16.f32.%s.%[2]s ", tileN, typeNames[t]) +
		fmt.Sprintf(`{%s}, %%%d, %%%d, add, 1, 1, %d, %d; }"`, strings.Join(places, ", "), count, count+1, oneIf(!aAlongK), oneIf(!bAlongK)) +
		fmt.Sprintf(` : %s : "l"(a), "l"(b), "r"(accumulate))`, strings.Join(registers, ", "))
}

// tensorMap describes A or B to the copy engine, in boxes for a tile of so
// many lines that is shared between so many blocks.
func (p *product) tensorMap(operand, lines, blocks int) (m tensorMap, alongK bool) {
	matrix, _, _ := p.matrix(operand)
	s, _ := p.storage(operand)
	if alongK = s.byRow == (operand == op.MatMulA); !alongK {
		lines = wgmmaTileK
	}
	batches := p.Batches()
	if matrix.Batch[0] == 0 {
		batches = 1
	}
	return tensorMap{p.refs[operand], &driver.Tiling{
		Sizes:   [3]uint64{uint64(s.length), uint64(s.lines), uint64(batches)},
		Strides: [2]uint64{2 * uint64(s.leading), 2 * uint64(cmp.Or(matrix.Batch[0], s.leading))},
		Box:     [3]uint32{64, uint32(lines / blocks), 1},
	}}, alongK
}

func (s wgmmaShape) launch(b *builder, p product) {
	mapA, aAlongK := p.tensorMap(op.MatMulA, wgmmaTileM, 1)
	mapB, bAlongK := p.tensorMap(op.MatMulB, s.tileN, s.cluster)
	problem := wgmmaProblem{
		m: int32(p.M), n: int32(p.N), kSteps: int32(op.CeilDiv(p.K, wgmmaTileK)), tiles: int32(s.tiles(&p)),
		aBatched: int32(oneIf(p.A.Batch[0] != 0)), bBatched: int32(oneIf(p.B.Batch[0] != 0)),
		down: int32(s.down(&p)), across: int32(s.across(&p)),
	}
	problem.c.row, problem.c.batch = p.C.Row, p.C.Batch[0]
	problem.residual.row, problem.residual.batch = p.Residual.Row, p.Residual.Batch[0]
	if problem.aux.row = p.AuxStride(); p.AuxType == op.Bit {
		problem.aux.row /= 8
	}
	problem.aux.batch = p.M * problem.aux.row

	k := kernel{"matmul_wgmma.cu", "matmul_wgmma", defines{
		"TILE_N": s.tileN, "CLUSTER": s.cluster, "STAGES": s.stages, "SHARED_BYTES": b.SharedBytes,
		"A_ALONG_K": aAlongK, "B_ALONG_K": bAlongK, "WGMMA": wgmmaInstruction(p.A.Type, s.tileN, aAlongK, bAlongK),
		"COMPUTE": op.Float32, "PROGRAM": programCode(p.Program(), op.Float32, p.C.Type.IsHalf()),
		"TC": p.C.Type, "TBIAS": cmp.Or(p.BiasType, p.C.Type), "TRESIDUAL": cmp.Or(p.Residual.Type, p.C.Type), "TAUX": cmp.Or(p.AuxType, p.C.Type),
		"HAS_BIAS": p.HasBias, "HAS_RESIDUAL": p.HasResidual, "ACCUMULATES": p.Accumulate,
		"SIMPLE": p.simpleEpilogue(), "READS_AUX": p.Aux == op.AuxGrad, "SAVES_AUX": p.Aux == op.AuxSave,
		// With the exponential, the epilogue of a tanh GELU takes longer than the next tile's product.
		"SIGMOID_FROM_TANH": oneIf(p.Activation == op.GELUTanh && p.Aux == op.AuxNone && p.C.Type.IsHalf()),
	}}
	blocks := min(s.tiles(&p), s.clusters(b.device)) * s.cluster
	b.launch(k, grid{blocks: [3]int{blocks}, threads: [3]int{384}, sharedBytes: b.SharedBytes},
		mapA, mapB, p.refs[op.MatMulC], p.refs[op.MatMulBias], p.refs[op.MatMulResidual], p.refs[op.MatMulAux], p.alpha(),
		customScalar(p.Epilogue, 1), customScalar(p.Epilogue, 2), customScalar(p.Epilogue, 3), problem)
	b.passes++
	b.sumOverK(&p, true)
}
