package integer

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// A dynamicPlan finds the range of each tile, and then rounds the tiles. Each core rounds what it has just read.
type dynamicPlan struct {
	elements, tileElements, tiles int
	measure, parameters, round    *elementwise.Kernel
	divide                        func(rounding) bool // It may be nil.
}

// A tileRange has a cache line of the workspace.
type tileRange struct {
	low, high float32
	_         [cacheLine - 8]byte
}

// dividedRow is the length of the rows that the kernel for division takes.
const dividedRow = 64

var twice = expr.Compile(1, expr.Input(0), expr.Input(0))

func planDynamic(m *host.Machine, d op.DynamicQuantize) *backend.Plan {
	const leastTile, mostTile = 6 << 10, 24 << 10
	type types = [op.MaxOperands]op.DType
	compile := func(s elementwise.Spec) *elementwise.Kernel {
		s.Compute = op.Float32
		return elementwise.Compile(m.ISA, s)
	}
	p := &dynamicPlan{elements: d.Len, tileElements: op.RoundUp(m.TileSize(d.Len, leastTile, mostTile), 4*dividedRow)}
	p.tiles = op.CeilDiv(d.Len, p.tileElements)
	p.measure = compile(elementwise.Spec{
		Program: twice, Types: types{op.Float32, op.Float32, op.Float32}, Cols: [op.MaxOperands]int{1},
		Folds: [op.MaxOperands]elementwise.Fold{1: elementwise.FoldMin, 2: elementwise.FoldMaxNumber}, // A NaN shows in the first.
	})
	p.parameters = compile(elementwise.Spec{Program: op.DynamicParameters, Types: types{op.Float32, op.Float32, op.Float32, op.Uint8}, Cols: [op.MaxOperands]int{1, 1, 1, 1}})
	p.round = compile(elementwise.Spec{Program: op.DynamicRounding, Types: types{op.Float32, op.Float32, op.Uint8, op.Uint8}, Cols: [op.MaxOperands]int{1, 0, 0, 1}})
	if sets := chooseRounders(m.ISA); len(sets) > 0 {
		p.divide = sets[0].divide
	}
	measure, round := host.Task(p.measureTile), host.Task(p.roundTile)
	return &backend.Plan{Workspace: p.tiles * cacheLine, Run: func(s backend.Stream, call *backend.Call) error {
		host.For(s, p.tiles, measure, call, 0)
		p.writeParameters(call)
		host.For(s, p.tiles, round, call, 0)
		return nil
	}}
}

func (p *dynamicPlan) tile(i int) (first, count int) {
	return i * p.tileElements, min(p.tileElements, p.elements-i*p.tileElements)
}

func (p *dynamicPlan) measureTile(call *backend.Call, _, _, tile int) {
	first, count := p.tile(tile)
	r, b := &backend.Slice[tileRange](call.Workspace, p.tiles)[tile], elementwise.Block{Rows: 1, Cols: count}
	b.Ptr[0], b.Ptr[1], b.Ptr[2] = call.Args[op.DynamicX].Add(4*first).Host(), unsafe.Pointer(&r.low), unsafe.Pointer(&r.high)
	p.measure.Run(&b)
}

func (p *dynamicPlan) writeParameters(call *backend.Call) {
	ranges := backend.Slice[tileRange](call.Workspace, p.tiles)
	all, b := &ranges[0], elementwise.Block{Rows: 1, Cols: 1}
	for i := range ranges {
		all.low, all.high = min(all.low, ranges[i].low), max(all.high, ranges[i].high)
	}
	b.Ptr[0], b.Ptr[1], b.Ptr[2], b.Ptr[3] = unsafe.Pointer(&all.low), unsafe.Pointer(&all.high), call.Args[op.DynamicScale].Host(), call.Args[op.DynamicZero].Host()
	p.parameters.Run(&b)
}

func (p *dynamicPlan) roundTile(call *backend.Call, _, _, tile int) {
	const extreme = 1e25 // Past this, the steps of the kernel's division could leave the normal numbers.
	first, count := p.tile(tile)
	x, codes, scale, zero := call.Args[op.DynamicX], call.Args[op.DynamicCodes], call.Args[op.DynamicScale].Host(), call.Args[op.DynamicZero].Host()
	if step, rows := *(*float32)(scale), count/dividedRow; p.divide != nil && rows > 0 && step > 1/extreme && step < extreme {
		args := rounding{
			sums: x.Add(4 * first).Host(), sumRow: 4 * dividedRow, y: codes.Add(first).Host(), yRow: dividedRow, pixels: rows, channels: dividedRow,
			roundingRule: roundingRule{own: step, factor: 1 / step},
		}
		args.setRange(-float64(*(*uint8)(zero)), math.MaxUint8-float64(*(*uint8)(zero)), 0)
		p.divide(args)
		first, count = first+rows*dividedRow, count%dividedRow
	}
	if count > 0 {
		b := elementwise.Block{Rows: 1, Cols: count}
		b.Ptr[0], b.Ptr[1], b.Ptr[2], b.Ptr[3] = x.Add(4*first).Host(), scale, zero, codes.Add(first).Host()
		p.round.Run(&b)
	}
}
