package gpu

import (
	"fmt"
	"math"
	"strings"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

func init() { register(algorithm("tiled", planTiledMap), algorithm("direct", planDirectMap)) }

func planTiledMap(b *builder, m op.Map) error {
	job := newMapJob(m, operands(m.Count()))
	if !job.tile() {
		return backend.Refuse("needs an input that is transposed against the output")
	}
	job.launch(b)
	return nil
}

func planDirectMap(b *builder, m op.Map) error {
	if m.Program.Watched && newMapJob(m, nil).tile() {
		return backend.Refusal(op.WatchedAlone)
	}
	job := newMapJob(m, operands(m.Count()))
	job.direct()
	job.launch(b)
	return nil
}

// operands refers to the first n arguments of the call.
func operands(n int) []ref {
	refs := make([]ref, n)
	for i := range refs {
		refs[i] = operand(i)
	}
	return refs
}

// A view is a tensor in a plan: an operand, or part of the workspace.
type view struct {
	op.Layout
	at         ref
	misaligned bool // whether at may lack op.VectorBytes of alignment
}

// apply adds a program to the plan, over views of one shape: its inputs, then
// its outputs. Its scalars are the call's. A view may be a mask, of type op.Bit.
func (b *builder) apply(p *expr.Program, views ...view) {
	layouts, refs := make([]op.Layout, len(views)), make([]ref, len(views))
	var misaligned op.OperandSet
	for i, v := range views {
		layouts[i], refs[i] = v.Layout, v.at
		if v.misaligned {
			misaligned |= 1 << i
		}
	}
	m := op.NewMap(p, layouts...)
	m.Misaligned = misaligned
	job := newMapJob(m, refs)
	if !job.tile() {
		job.direct()
	}
	job.launch(b)
}

var copyProgram = expr.Compile(1, expr.Input(0))

// copyView adds a copy between views of one shape to the plan. It converts the type.
func (b *builder) copyView(dst, src view) { b.apply(copyProgram, src, dst) }

// An access is a value of elementwise.cu's Access.
type access string

const (
	accessFlat    access = "FLAT"
	accessUniform access = "UNIFORM"
	accessRow     access = "ROW"
	accessSplat   access = "SPLAT"
	accessEach    access = "EACH"
	accessStaged  access = "STAGED"
)

const (
	mapThreads = 256
	mapTile    = 64
	maskVec    = 8 // a byte of a mask
)

// A mapJob chooses the variant of elementwise.cu for a Map.
type mapJob struct {
	op.Map
	refs   []ref
	slots  []int // the operands that are present
	access [op.MaxOperands]access
	vec    int
	tiled  bool
}

func newMapJob(m op.Map, refs []ref) *mapJob {
	if m.Program.IsCopy() && m.Types[0] == m.Types[1] {
		bits := map[int]op.DType{1: op.Uint8, 2: op.Uint16, 4: op.Uint32, 8: op.Uint64}[m.Types[0].Size()]
		m.Types[0], m.Types[1], m.Compute = bits, bits, bits
	}
	job := &mapJob{Map: m, refs: refs}
	for slot, t := range m.Types[:m.Count()] {
		if t != op.Invalid {
			job.slots = append(job.slots, slot)
		}
	}
	return job
}

func (j *mapJob) layout(slot int) *op.Layout {
	return &op.Layout{Type: j.Types[slot], Rank: j.Rank, Shape: j.Shape, Strides: j.Strides[slot]}
}

func (j *mapJob) isOutput(slot int) bool { return slot >= j.Program.Inputs }

// fitsVectors reports whether an operand is made of aligned runs of vec elements along an axis.
func (j *mapJob) fitsVectors(slot, along, vec int) bool {
	step := min(vec, op.VectorBytes/max(j.Types[slot].Size(), 1))
	for axis, stride := range j.Strides[slot][:j.Rank] {
		if axis != along && stride%step != 0 {
			return false
		}
	}
	return j.Strides[slot][along] == 1 && j.Shape[along]%vec == 0 && !j.Misaligned.Has(slot)
}

func (j *mapJob) classify(slot, vec int) access {
	l, last := j.layout(slot), j.Rank-1
	switch {
	case l.Type == op.Bit:
		if vec == maskVec && j.fitsVectors(slot, last, vec) {
			return accessRow
		}
		return accessEach
	case l.IsDense() && (vec == 1 || !j.Misaligned.Has(slot)):
		return accessFlat
	case l.Span() == 1 && !j.isOutput(slot):
		return accessUniform
	case vec == 1:
		return accessEach
	case j.fitsVectors(slot, last, vec):
		return accessRow
	case l.Strides[last] == 0 && l.Shape[last]%vec == 0 && !j.isOutput(slot):
		return accessSplat
	default:
		return accessEach
	}
}

// choose picks each operand's access, with vectors of vec elements if the outputs allow.
func (j *mapJob) choose(vec int) {
	j.vec = vec
	for _, slot := range j.slots {
		if j.access[slot] == accessStaged {
			continue
		}
		j.access[slot] = j.classify(slot, vec)
		if vec > 1 && j.isOutput(slot) && j.access[slot] == accessEach && j.Types[slot] != op.Bit {
			j.choose(1)
			return
		}
	}
}

// direct gives the widest operand 16 bytes a thread, or a mask a byte.
func (j *mapJob) direct() {
	widest := 1
	for _, slot := range j.slots {
		if j.Types[slot] == op.Bit {
			j.choose(maskVec)
			return
		}
		if j.isOutput(slot) || j.Strides[slot][j.Rank-1] != 0 {
			widest = max(widest, j.Types[slot].Size())
		}
	}
	j.choose(op.VectorBytes / widest)
}

// tile stages the inputs that are transposed against the output, and reports whether there are any.
func (j *mapJob) tile() bool {
	const (
		narrowest   = 8 // below it, too much of a tile is empty
		sharedBytes = 40 << 10
	)
	last := j.Rank - 1
	transposed := func(slot, axis int) bool {
		return !j.isOutput(slot) && j.Types[slot] != op.Bit && j.Strides[slot][axis] == 1 && j.Strides[slot][last] > 1 &&
			min(j.Shape[axis], j.Shape[last]) >= narrowest
	}
	for _, slot := range j.slots {
		for axis := 0; axis < last && !j.tiled; axis++ {
			if j.tiled = transposed(slot, axis); j.tiled {
				j.swapAxes(axis, last-1)
			}
		}
	}
	if !j.tiled {
		return false
	}
	vec, shared := 4, 0
	for _, slot := range j.slots {
		bytes := mapTile * (mapTile + 4) * j.Types[slot].Size()
		if transposed(slot, last-1) && shared+bytes <= sharedBytes {
			j.access[slot] = accessStaged
			shared += bytes
			if j.Shape[last]%vec != 0 || !j.fitsVectors(slot, last-1, vec) {
				vec = 1
			}
		}
	}
	j.choose(vec)
	return true
}

func (j *mapJob) swapAxes(a, b int) {
	j.Shape[a], j.Shape[b] = j.Shape[b], j.Shape[a]
	for i := range j.Strides {
		j.Strides[i][a], j.Strides[i][b] = j.Strides[i][b], j.Strides[i][a]
	}
}

// wideIndex reports whether a count or an offset may reach 2³¹.
func (j *mapJob) wideIndex() bool {
	reach := j.Len()
	for _, slot := range j.slots {
		reach = max(reach, j.layout(slot).Span())
	}
	return reach > math.MaxInt32
}

// unroll is how many groups a thread takes: enough for about 16 bytes of each operand in flight.
func (j *mapJob) unroll() int {
	if j.vec == 1 {
		return 4
	}
	return 1
}

func (j *mapJob) kernel() kernel {
	var inputs, outputs, scalars strings.Builder
	toHalves := true
	for _, slot := range j.slots {
		list, t := &inputs, j.Types[slot]
		if j.isOutput(slot) {
			list, toHalves = &outputs, toHalves && t.IsHalf()
		}
		name := typeNames[t]
		if t == op.Bit {
			name = "Bit"
		}
		fmt.Fprintf(list, "X(%d, %s, %s) ", slot, name, j.access[slot])
	}
	for i := range j.Program.Scalars {
		fmt.Fprintf(&scalars, "X(%d) ", i)
	}
	ds := defines{"COMPUTE": j.Compute, "PROGRAM": programCode(j.Program, j.Compute, toHalves)}
	ds["INPUTS(X)"], ds["OUTPUTS(X)"], ds["SCALARS(X)"] = inputs.String(), outputs.String(), scalars.String()
	if ds["WATCHED"] = j.Program.Watched; j.Program.Watched {
		ds["ALARM"] = programCode(j.Alarm(), j.Compute, toHalves)
	}
	ds["FIRST_OUTPUT"], ds["SLOTS"] = j.Program.Inputs, j.Count()
	ds["RANK"], ds["WIDE_INDEX"] = j.Rank, j.wideIndex()
	ds["THREADS"], ds["VEC"], ds["UNROLL"], ds["TILE"] = mapThreads, j.vec, j.unroll(), 0
	if j.tiled {
		ds["TILE"] = mapTile
	}
	return kernel{file: "elementwise.cu", name: "elementwise", defines: ds}
}

func (j *mapJob) launch(b *builder) {
	if j.Len() == 0 {
		return
	}
	var args []any
	for _, slot := range j.slots {
		args = append(args, j.refs[slot])
		if j.isOutput(slot) && j.Types[slot] == op.Bit && j.access[slot] == accessEach {
			b.zero(j.refs[slot], j.layout(slot).Bytes())
		}
	}
	for i := range j.Program.Scalars {
		args = append(args, scalar{i, j.Compute})
	}
	var fault ref
	if j.Guarded || j.Program.Watched {
		fault = faultFlag
	}
	var strides []int
	for slot := range j.Count() {
		strides = append(strides, j.Strides[slot][:j.Rank]...)
	}
	args = append(args, fault, j.sizes(), strides)

	g := blocksOf(mapThreads, op.CeilDiv(j.Len(), j.vec*j.unroll()))
	if j.tiled {
		down, across := op.CeilDiv(j.Shape[j.Rank-2], mapTile), op.CeilDiv(j.Shape[j.Rank-1], mapTile)
		g.blocks[0] = op.Product(j.Shape[:j.Rank-2]) * down * across
		args = append(args, newDivisor(across), newDivisor(down))
	} else {
		args = append(args, j.Len())
	}
	b.launch(j.kernel(), g, args...)
}

// sizes returns the kernel's Shape.
func (j *mapJob) sizes() any {
	if j.wideIndex() {
		return append([]int(nil), j.Shape[:j.Rank]...)
	}
	sizes := make([]divisor, j.Rank)
	for axis := range sizes {
		sizes[axis] = newDivisor(j.Shape[axis])
	}
	return sizes
}
