package elementwise

import (
	"slices"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/jit"
	"github.com/tenon/tenon/internal/op"
)

// Register adds the algorithms for op.Map and op.Random.
func Register(m *host.Machine) {
	compiled := func(d op.Map) (*backend.Plan, error) {
		p := newMapPlan(m, m.ISA, &d)
		if p.kernel.whyNot != nil {
			return nil, backend.Refusal(p.kernel.whyNot.Error())
		}
		return watchIfAsked(m, m.ISA, &d, p.plan()), nil
	}
	if jit.Serves(m.ISA) {
		m.Register(op.FamilyMap, backend.For("compiled", compiled))
	}
	m.Register(op.FamilyMap, backend.For("interpreted", func(d op.Map) (*backend.Plan, error) {
		if d.Program.Watched && jit.Serves(m.ISA) && newMapPlan(m, m.ISA, &d).kernel.whyNot == nil {
			return nil, backend.Refusal(op.WatchedAlone)
		}
		return watchIfAsked(m, host.Generic, &d, newMapPlan(m, host.Generic, &d).plan()), nil
	}))
	m.Register(op.FamilyRandom, backend.For("philox", func(d op.Random) (*backend.Plan, error) { return planRandom(m.ISA, d), nil }))
}

const (
	// tileElements is some microseconds of work. Tiles shrink to leastTileElements to give every thread one.
	tileElements, leastTileElements = 16 << 10, 4 << 10
	// transposedCols keeps both sides of a transposition in the cache.
	transposedCols = 128

	// From largeElements up, operands come from beyond a core's own cache. They are
	// read ahead, and tiles grow, as each one ends by waiting for its stores.
	largeElements     = 4 << 20
	largeTileElements = 128 << 10
	readAhead         = 1536
	// Smaller outputs may lie in other cores' caches, and are claimed so many bytes ahead.
	writeAhead = 1024
	// leastPeeledCols makes the partial cache lines at the ends of a streamed row rare.
	leastPeeledCols = 512
)

// An axis is a length, with each operand's stride along it in bytes.
type axis struct {
	length int
	bytes  [op.MaxOperands]int
}

// A mapPlan sees a Map as planes of rows and columns, and cuts them into tiles.
type mapPlan struct {
	kernel     *Kernel
	streaming  *Kernel // only for outputs far larger than the cache
	joiner     *joiner // only for short rows
	operands   int
	outer      []axis // these number the planes, fastest first
	rows, cols axis

	planes                         int
	tilePlanes, tileRows, tileCols int
	rowTiles, colTiles             int
}

func newMapPlan(m *host.Machine, isa host.ISA, d *op.Map) *mapPlan {
	p := &mapPlan{operands: d.Count(), rows: axis{length: 1}, planes: 1}
	spec := Spec{Program: d.Program, Compute: d.Compute, Types: d.Types}
	last := d.Rank - 1
	rowAxis, transposes := chooseRows(d)
	for i := last; i >= 0; i-- {
		a := axis{length: d.Shape[i]}
		for j := range p.operands {
			a.bytes[j] = d.Strides[j][i] * d.Types[j].Size()
			spec.Cols[j] = d.Strides[j][last]
		}
		switch i {
		case last:
			p.cols = a
		case rowAxis:
			p.rows = a
		default:
			p.outer, p.planes = append(p.outer, a), p.planes*a.length
		}
	}
	elements := m.TileSize(d.Len(), leastTileElements, tileElements)
	if d.Len() >= largeElements && !transposes {
		elements, spec.ReadAhead = min(d.Len()/256, largeTileElements), readAhead
	} else if host.Crowding(m.Threads) > 0 && d.Len() > tileElements && p.writesLongRuns(d) {
		spec.WriteAhead = writeAhead
	}
	p.kernel = Compile(isa, spec)
	if p.joiner = newJoiner(p); p.joiner == nil && p.mayStream(d) {
		spec.Streaming = true
		p.streaming = Compile(isa, spec)
	}

	widest := elements
	if transposes {
		widest = max(transposedCols, elements/p.rows.length)
	}
	p.tileCols = evenPart(p.cols.length, widest, 64)
	p.tileRows = evenPart(p.rows.length, op.CeilDiv(elements, p.tileCols), 16)
	p.tilePlanes = op.CeilDiv(elements, p.tileCols*p.tileRows)
	p.rowTiles, p.colTiles = op.CeilDiv(p.rows.length, p.tileRows), op.CeilDiv(p.cols.length, p.tileCols)
	return p
}

// writesLongRuns reports whether the memory just past a row of the first output is mostly the output's too.
func (p *mapPlan) writesLongRuns(d *op.Map) bool {
	output := d.Program.Inputs
	rowBytes := p.cols.length * d.Types[output].Size()
	return rowBytes >= 4*writeAhead || rowBytes == p.rows.bytes[output]
}

// chooseRows picks the axis along which a transposed operand is dense, if there
// is one, and else the last but one, or the one before that if it gives more rows of a few cache lines.
func chooseRows(d *op.Map) (rowAxis int, transposes bool) {
	last := d.Rank - 1
	for _, strides := range d.Strides[:d.Count()] {
		for i := last - 1; i >= 0 && strides[last] > 1; i-- {
			if strides[i] == 1 {
				return i, true
			}
		}
	}
	const fewRows, leastCols, mostCols = 2, 16, 128
	if last >= 2 && d.Shape[last-1] <= fewRows && d.Shape[last-2] > fewRows && d.Shape[last] >= leastCols && d.Shape[last] <= mostCols {
		return last - 2, false
	}
	return last - 1, false
}

// evenPart cuts n into equal parts of about most, on multiples of step if they are that long.
func evenPart(n, most, step int) int {
	part := op.CeilDiv(n, op.CeilDiv(n, most))
	if part > step {
		part = op.RoundUp(part, step)
	}
	return min(part, n)
}

func (p *mapPlan) plan() *backend.Plan {
	task, tiles := host.Task(p.runTile), op.CeilDiv(p.planes, p.tilePlanes)*p.rowTiles*p.colTiles
	return &backend.Plan{Run: func(s backend.Stream, call *backend.Call) error {
		host.For(s, tiles, task, call, 0)
		return nil
	}}
}

func (p *mapPlan) runTile(call *backend.Call, _, _, tile int) {
	col, row := tile%p.colTiles*p.tileCols, tile/p.colTiles%p.rowTiles*p.tileRows
	first := tile / p.colTiles / p.rowTiles * p.tilePlanes
	b := Block{
		Rows: min(p.tileRows, p.rows.length-row), Cols: min(p.tileCols, p.cols.length-col),
		RowBytes: p.rows.bytes, Scalars: call.Scalars,
	}
	for plane := first; plane < min(first+p.tilePlanes, p.planes); plane++ {
		for j := range p.operands {
			b.Ptr[j] = unsafe.Add(call.Args[j].Host(), row*p.rows.bytes[j]+col*p.cols.bytes[j])
		}
		for i, rest := 0, plane; rest > 0; i++ {
			a := &p.outer[i]
			index := rest % a.length
			rest /= a.length
			for j := range p.operands {
				b.Ptr[j] = unsafe.Add(b.Ptr[j], index*a.bytes[j])
			}
		}
		if p.joiner != nil {
			p.joiner.run(&b)
		} else if p.streaming == nil || !p.stream(b) {
			p.kernel.Run(&b)
		}
	}
}

func (p *mapPlan) mayStream(d *op.Map) bool {
	if p.kernel.native == nil || p.kernel.native.staged != nil {
		return false
	}
	bytes := 0
	for j := d.Program.Inputs; j < p.operands; j++ {
		if bytes += d.Len() * d.Types[j].Size(); p.rows.bytes[j]%StreamingAlign != 0 {
			return false
		}
	}
	return bytes >= StreamingBytes
}

// stream runs a block with stores that pass the cache, after the columns up to
// the first whole cache line. It reports whether the addresses allow that.
func (p *mapPlan) stream(b Block) bool {
	inputs, head := p.kernel.spec.Program.Inputs, b
	head.Cols = int(-uintptr(b.Ptr[inputs])%StreamingAlign) / p.cols.bytes[inputs]
	if b.Cols -= head.Cols; b.Cols <= 0 || head.Cols > 0 && b.Cols < leastPeeledCols {
		return false
	}
	for j := range p.operands {
		b.Ptr[j] = unsafe.Add(b.Ptr[j], head.Cols*p.cols.bytes[j])
		// An output in place is in the cache already.
		if j >= inputs && (uintptr(b.Ptr[j])%StreamingAlign != 0 || slices.Contains(b.Ptr[:inputs], b.Ptr[j])) {
			return false
		}
	}
	p.kernel.Run(&head)
	p.streaming.Run(&b)
	Fence()
	return true
}
