package reduce

import (
	"sync"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

const (
	// The most values that a stage folds into one: along a row, where the kernel
	// keeps many running sums, and down a column.
	rowSegment    = 4096
	columnSegment = 128
	// Narrow rows are laid side by side up to leastWidth, to fill the vectors.
	// Wide ones are cut to mostWidth, so that their sums stay in the first cache.
	leastWidth = 256
	mostWidth  = 2048
)

// A stage folds x, which is [outer, length, inner], to y, which is [outer, parts, inner].
type stage struct {
	outer, length, inner int
	x, y                 array
	fold                 elementwise.Fold
	compute              op.DType
	// winner, if it has a type, is [outer, inner]: the stage then folds the indices at which x equals it.
	winner array

	// The length is cut into segments, each of which gives abreast parts.
	segment, segments, abreast, parts int

	kernel, clear               *elementwise.Kernel
	tileOuters, width, colTiles int
}

// The operands of a stage's kernel.
const (
	stageX = iota
	stageWinner
	stageIndex
	stageSoFar
	stageY
)

// counting holds 0, 1, 2 and so on.
var counting = sync.OnceValue(func() *[rowSegment]int32 {
	var numbers [rowSegment]int32
	for i := range numbers {
		numbers[i] = int32(i)
	}
	return &numbers
})

func (st *stage) findsIndex() bool { return st.winner.dtype != op.Invalid }

func (st *stage) cut() {
	st.segment, st.abreast = rowSegment, 1
	if st.inner > 1 {
		if st.length > columnSegment && !st.findsIndex() {
			st.abreast = max(min(leastWidth/st.inner, st.length/16), 1)
		}
		st.segment = columnSegment * st.abreast
	}
	st.segment = min(st.segment, st.length)
	st.segments = op.CeilDiv(st.length, st.segment)
	st.parts = st.segments * st.abreast
}

func (s *schedule) addStage(st stage) {
	value := expr.Input(stageX)
	if st.findsIndex() {
		value = indexOfWinner(value, expr.Input(stageWinner), expr.Input(stageIndex).Add(expr.Scalar(0)))
	}
	spec := elementwise.Spec{
		Compute: st.compute,
		Types:   [op.MaxOperands]op.DType{st.x.dtype, st.winner.dtype, op.Int32, st.compute, st.compute},
	}
	st.width = min(st.inner, mostWidth)
	if lists := st.outer * st.segments; lists < s.machine.Threads && st.abreast == 1 { // Rows that lie abreast cannot be cut.
		shared := op.RoundUp(op.CeilDiv(st.inner*lists, s.machine.Threads), cacheLine)
		st.width = min(st.width, max(shared, op.RoundUp(tileElements/2/st.segment, cacheLine)))
	}
	st.colTiles = op.CeilDiv(st.inner, st.width)
	most := tileElements / (st.segment * st.width)
	st.tileOuters = s.machine.TileSize(st.outer*st.segments, most/4, most)
	if st.inner == 1 {
		spec.Program = expr.Compile(stageY, value)
		spec.Cols[stageX], spec.Cols[stageIndex], spec.Folds[stageY] = 1, 1, st.fold
		st.kernel = elementwise.Compile(s.machine.ISA, spec)
		if st.segments == 1 {
			s.add(op.CeilDiv(st.outer, st.tileOuters), st.foldShortRows)
		} else {
			s.add(op.CeilDiv(st.outer*st.segments, st.tileOuters), st.foldLongRows)
		}
		return
	}
	spec.Program = expr.Compile(stageY, expr.Apply(combiners[st.fold], expr.Input(stageSoFar), value))
	spec.Cols = [op.MaxOperands]int{stageX: 1, stageWinner: 1, stageSoFar: 1, stageY: 1}
	st.kernel = elementwise.Compile(s.machine.ISA, spec)
	st.clear = elementwise.Compile(s.machine.ISA, elementwise.Spec{
		Program: expr.Compile(0, expr.Const(st.fold.Identity(st.compute))), Compute: st.compute,
		Types: [op.MaxOperands]op.DType{st.compute}, Cols: [op.MaxOperands]int{1},
	})
	s.add(op.CeilDiv(st.outer*st.segments, st.tileOuters)*st.colTiles, st.foldColumns)
}

var combiners = [...]expr.Op{elementwise.FoldSum: expr.OpAdd, elementwise.FoldMax: expr.OpMax, elementwise.FoldMin: expr.OpMin}

// run points a block at row i and column col of one outer position, and runs it.
func (st *stage) run(call *backend.Call, b elementwise.Block, outer, i, col int) {
	b.Ptr[stageX] = st.x.at(call, (outer*st.length+i)*st.inner+col)
	b.Ptr[stageY] = st.y.at(call, (outer*st.parts+i/st.segment*st.abreast)*st.inner+col)
	b.Ptr[stageSoFar], b.RowBytes[stageSoFar] = b.Ptr[stageY], b.RowBytes[stageY]
	if st.findsIndex() {
		b.Ptr[stageWinner], b.Ptr[stageIndex] = st.winner.at(call, outer*st.inner+col), unsafe.Pointer(counting())
		b.Scalars = []float64{float64(i)}
	}
	st.kernel.Run(&b)
}

// acrossOuters returns a block with a row for each of n outer positions.
func (st *stage) acrossOuters(n, cols int) elementwise.Block {
	return elementwise.Block{Rows: n, Cols: cols, RowBytes: [op.MaxOperands]int{
		stageX: st.length * st.inner * st.x.dtype.Size(), stageWinner: st.inner * st.winner.dtype.Size(), stageY: st.inner * st.compute.Size(),
	}}
}

func (st *stage) foldShortRows(call *backend.Call, _, _, tile int) {
	outer := tile * st.tileOuters
	st.run(call, st.acrossOuters(min(st.tileOuters, st.outer-outer), st.length), outer, 0, 0)
}

func (st *stage) foldLongRows(call *backend.Call, _, _, tile int) {
	for piece := tile * st.tileOuters; piece < min((tile+1)*st.tileOuters, st.outer*st.segments); piece++ {
		i := piece % st.segments * st.segment
		st.run(call, elementwise.Block{Rows: 1, Cols: min(st.segment, st.length-i)}, piece/st.segments, i, 0)
	}
}

func (st *stage) foldColumns(call *backend.Call, _, _, tile int) {
	first, col := tile/st.colTiles*st.tileOuters, tile%st.colTiles*st.width
	pieces, cols := min(st.tileOuters, st.outer*st.segments-first), min(st.width, st.inner-col)*st.abreast
	sums := elementwise.Block{Rows: pieces, Cols: cols}
	sums.Ptr[0], sums.RowBytes[0] = st.y.at(call, first*st.abreast*st.inner+col), st.abreast*st.inner*st.compute.Size()
	st.clear.Run(&sums)
	if st.parts == 1 && pieces > st.length { // This order takes fewer calls.
		for i := range st.length {
			st.run(call, st.acrossOuters(pieces, cols), first, i, col)
		}
		return
	}
	for piece := first; piece < first+pieces; piece++ {
		outer, i := piece/st.segments, piece%st.segments*st.segment
		n := min(st.segment, st.length-i)
		b := elementwise.Block{Rows: n / st.abreast, Cols: cols}
		b.RowBytes[stageX], b.RowBytes[stageIndex] = st.abreast*st.inner*st.x.dtype.Size(), op.Int32.Size()
		st.run(call, b, outer, i, col)
		if left := n % st.abreast; left > 0 {
			st.run(call, elementwise.Block{Rows: 1, Cols: left * st.inner}, outer, i+n-left, col)
		}
	}
}
