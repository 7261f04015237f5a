package elementwise

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// Register adds the algorithms for op.Map and op.Random.
func Register(m *host.Machine) {
	m.Register(op.FamilyMap,
		backend.For("interpreted", func(d op.Map) (*backend.Plan, error) { return newMapPlan(host.Generic, &d).plan(), nil }))
	m.Register(op.FamilyRandom, backend.For("philox", planRandom))
}

const (
	// tileElements is some microseconds of work.
	tileElements = 16 << 10
	// transposedCols keeps both sides of a transposition in the cache.
	transposedCols = 128
)

// An axis is a length, with each operand's stride along it in bytes.
type axis struct {
	length int
	bytes  [op.MaxOperands]int
}

// A mapPlan sees a Map as planes of rows and columns, and cuts them into tiles.
type mapPlan struct {
	kernel     *Kernel
	operands   int
	outer      []axis // these number the planes, fastest first
	rows, cols axis

	planes                         int
	tilePlanes, tileRows, tileCols int
	rowTiles, colTiles             int
}

func newMapPlan(isa host.ISA, d *op.Map) *mapPlan {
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
	p.kernel = Compile(isa, spec)

	widest := tileElements
	if transposes {
		widest = max(transposedCols, tileElements/p.rows.length)
	}
	p.tileCols = evenPart(p.cols.length, widest, 64)
	p.tileRows = evenPart(p.rows.length, max(tileElements/p.tileCols, 1), 16)
	p.tilePlanes = max(tileElements/(p.tileCols*p.tileRows), 1)
	p.rowTiles, p.colTiles = op.CeilDiv(p.rows.length, p.tileRows), op.CeilDiv(p.cols.length, p.tileCols)
	return p
}

// chooseRows picks the axis along which a transposed operand is dense, if there
// is one, and else the last but one.
func chooseRows(d *op.Map) (rowAxis int, transposes bool) {
	last := d.Rank - 1
	for _, strides := range d.Strides[:d.Count()] {
		for i := last - 1; i >= 0 && strides[last] > 1; i-- {
			if strides[i] == 1 {
				return i, true
			}
		}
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
		p.kernel.Run(&b)
	}
}
