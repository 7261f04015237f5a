package reduce

import (
	"math"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

const (
	// A block of rows stays in the first cache from one kernel to the next.
	blockElements = 2048
	mostBlockRows = 256
	tileBlocks    = 4
	// Rows longer than longestRow, which would not stay in the second cache or be
	// summed accurately, are cut into pieces.
	longestRow = 64 << 10
	rowPiece   = 8 << 10
	// Fewer elements than leastFetched are likely to be in the cache.
	leastFetched = 256 << 10
)

// The operands of a rowPlan's kernels.
const (
	rowX = iota
	rowOther
	rowKept // what the output holds
	rowPeak
	rowTotal
	rowPeakCount
	rowNextX
	rowNextOther
	rowResult
	rowSecondResult // what the output is to hold, or the count of peaks
)

var (
	inputX, inputOther, inputKept = expr.Input(rowX), expr.Input(rowOther), expr.Input(rowKept)
	inputTotal                    = expr.Input(rowTotal)
)

// A rowPlan finds each row's peak, then a total over it, and then writes the row from those.
type rowPlan struct {
	*schedule
	rows, length  int
	x, other, out array

	// Only total is always there.
	peak, total, write *elementwise.Kernel
	// scalar, if not nil, gives the scalar of write.
	scalar func(*backend.Call) float64
	// visit, if not nil, sees n finished rows, whose peaks and totals start at position at.
	// It is called in order for the rows of a group, and never for two of them at once.
	visit func(call *backend.Call, group, row, n, at int)

	peaks, totals array
	// peakCounts, if reserved, has how many elements equal each peak. The totals then leave those out.
	peakCounts                   array
	blockRows, groupRows, pieces int
	slots                        int // in each of those arrays
}

func newRowPlan(s *schedule, rows, length int, x, other, out array) *rowPlan {
	p := &rowPlan{schedule: s, rows: rows, length: length, x: x, other: other, out: out, pieces: 1}
	p.blockRows = min(max(blockElements/length, 1), mostBlockRows)
	p.groupRows = p.blockRows * min(max(tileBlocks*blockElements/length, 1), tileBlocks)
	p.slots = s.machine.Threads * mostBlockRows
	if length > longestRow || length > 2*rowPiece && 2*rows <= s.machine.Threads {
		p.pieces = op.CeilDiv(length, rowPiece)
		p.slots = rows * p.pieces
	}
	p.peaks, p.totals = s.reserve(x.dtype.Wide(), p.slots), s.reserve(x.dtype.Wide(), p.slots)
	return p
}

func (p *rowPlan) groups() int { return op.CeilDiv(p.rows, p.groupRows) }

// compile returns a kernel. Those in fetch of the output and of the next block's inputs are prefetched.
func (p *rowPlan) compile(fold elementwise.Fold, fetch op.OperandSet, outputs ...*expr.Expr) *elementwise.Kernel {
	t, wide := p.x.dtype, p.peaks.dtype
	spec := elementwise.Spec{
		Program: expr.Compile(rowResult, outputs...), Compute: wide,
		Types: [op.MaxOperands]op.DType{t, t, t, wide, wide, wide, t, t, t, t},
		Cols:  [op.MaxOperands]int{1, 1, 1, 0, 0, 0, 1, 1, 1, 1},
	}
	if p.rows*p.length >= leastFetched && p.length >= cacheLine {
		spec.Prefetch = fetch
	}
	if fold != elementwise.NoFold {
		spec.Types[rowResult], spec.Folds[rowResult] = wide, fold
		if p.countsPeaks() {
			spec.Types[rowSecondResult], spec.Folds[rowSecondResult] = wide, fold
		}
	}
	return elementwise.Compile(p.machine.ISA, spec)
}

// findPeaks sets the kernel for the peak, and returns x less the peak.
func (p *rowPlan) findPeaks() (shifted *expr.Expr) {
	p.peak = p.compile(elementwise.FoldMaxNumber, 0, inputX)
	// A piece that is all −Inf must have a total of 0, not NaN.
	lowest := map[op.DType]float64{op.Float32: -math.MaxFloat32, op.Float64: -math.MaxFloat64}[p.peaks.dtype]
	return inputX.Sub(expr.Apply(expr.OpMax, expr.Const(lowest), expr.Input(rowPeak)))
}

// logProbabilities sets the peak and the total of a log-softmax, and returns its result. A peak's own
// exponential is 1, which would swamp small ones in the sum. So the peaks are counted apart, for log1p.
func (p *rowPlan) logProbabilities() *expr.Expr {
	shifted, zero := p.findPeaks(), expr.Const(0)
	isPeak := expr.Apply(expr.OpEqual, shifted, zero)
	p.peakCounts = p.reserve(p.peaks.dtype, p.slots)
	p.total = p.compile(elementwise.FoldSum, 1<<rowNextX, expr.Select(isPeak, zero, shifted.Then(expr.OpExp)), isPeak)
	return shifted.Sub(expr.Input(rowPeakCount).Sub(expr.Const(1)).Add(inputTotal).Then(expr.OpLog1p))
}

func (p *rowPlan) countsPeaks() bool { return p.peakCounts.dtype != op.Invalid }

// sumExponentials sets the peak and the total of a softmax. It returns the
// exponential of x less the peak, for write, which is kept from the total's
// pass if wanted and if the output can hold it without rounding.
func (p *rowPlan) sumExponentials(wanted bool) *expr.Expr {
	exponential := p.findPeaks().Then(expr.OpExp)
	if wanted && p.pieces == 1 && !p.x.dtype.IsHalf() {
		p.total = p.compile(elementwise.FoldSum, 1<<rowNextX|1<<rowKept, exponential, exponential)
		return inputKept
	}
	p.total = p.compile(elementwise.FoldSum, 1<<rowNextX, exponential)
	return exponential
}

// addPasses comes once the kernels are set.
func (p *rowPlan) addPasses() {
	if p.pieces == 1 {
		p.add(p.groups(), p.runGroup)
		return
	}
	p.add(p.rows*p.pieces, func(call *backend.Call, _, _, tile int) { p.runPiece(call, tile, false) })
	p.add(1, p.joinPieces)
	if p.write != nil {
		p.add(p.rows*p.pieces, func(call *backend.Call, _, _, tile int) { p.runPiece(call, tile, true) })
	}
	if p.visit != nil {
		p.add(p.rows, func(call *backend.Call, _, _, row int) { p.visit(call, row, row, 1, row*p.pieces) })
	}
}

// place points a block at an element of the operands, and at a position among the peaks and totals.
func (p *rowPlan) place(b *elementwise.Block, call *backend.Call, element, at int) {
	row, wide := p.length*p.x.dtype.Size(), p.peaks.dtype.Size()
	b.RowBytes = [op.MaxOperands]int{row, row, row, wide, wide, wide, row, row, wide, row}
	b.Ptr[rowX], b.Ptr[rowOther], b.Ptr[rowKept] = p.x.at(call, element), p.other.at(call, element), p.out.at(call, element)
	b.Ptr[rowPeak], b.Ptr[rowTotal], b.Ptr[rowSecondResult] = p.peaks.at(call, at), p.totals.at(call, at), b.Ptr[rowKept]
	if p.countsPeaks() {
		b.Ptr[rowPeakCount] = p.peakCounts.at(call, at)
		b.Ptr[rowSecondResult], b.RowBytes[rowSecondResult] = b.Ptr[rowPeakCount], wide
	}
	next := min(element+b.Rows*b.Cols, p.rows*p.length-1)
	b.Ptr[rowNextX], b.Ptr[rowNextOther] = p.x.at(call, next), p.other.at(call, next)
}

func (p *rowPlan) measure(b *elementwise.Block) {
	if p.peak != nil {
		b.Ptr[rowResult] = b.Ptr[rowPeak]
		p.peak.Run(b)
	}
	b.Ptr[rowResult] = b.Ptr[rowTotal]
	p.total.Run(b)
}

func (p *rowPlan) finish(b *elementwise.Block) {
	b.Ptr[rowResult], b.RowBytes[rowResult] = b.Ptr[rowKept], b.RowBytes[rowKept]
	p.write.Run(b)
}

func (p *rowPlan) scalarOf(call *backend.Call) float64 {
	if p.scalar == nil {
		return 0
	}
	return p.scalar(call)
}

func (p *rowPlan) runGroup(call *backend.Call, _, worker, group int) {
	b := elementwise.Block{Cols: p.length, Scalars: []float64{p.scalarOf(call)}}
	end := min((group+1)*p.groupRows, p.rows)
	for row := group * p.groupRows; row < end; row += p.blockRows {
		b.Rows = min(p.blockRows, end-row)
		p.place(&b, call, row*p.length, worker*mostBlockRows)
		p.measure(&b)
		if p.write != nil {
			p.finish(&b)
		}
		if p.visit != nil {
			p.visit(call, group, row, b.Rows, worker*mostBlockRows)
		}
	}
}

func (p *rowPlan) runPiece(call *backend.Call, tile int, write bool) {
	row, col := tile/p.pieces, tile%p.pieces*rowPiece
	b := elementwise.Block{Rows: 1, Cols: min(rowPiece, p.length-col), Scalars: []float64{p.scalarOf(call)}}
	if write {
		p.place(&b, call, row*p.length+col, row*p.pieces)
		p.finish(&b)
	} else {
		p.place(&b, call, row*p.length+col, tile)
		p.measure(&b)
	}
}

// joinPieces leaves each row's peak, total and count of peaks in the place of its first piece's.
func (p *rowPlan) joinPieces(call *backend.Call, _, _, _ int) {
	wide := p.peaks.dtype
	for first := 0; first < p.rows*p.pieces; first += p.pieces {
		peak, total, count := math.Inf(-1), 0.0, 0.0
		for at := first; at < first+p.pieces && p.peak != nil; at++ {
			peak = max(peak, wide.Load(p.peaks.at(call, at)))
		}
		for at := first; at < first+p.pieces; at++ {
			part := wide.Load(p.totals.at(call, at))
			if p.countsPeaks() && wide.Load(p.peaks.at(call, at)) == peak {
				count += wide.Load(p.peakCounts.at(call, at))
			} else if p.countsPeaks() {
				part += wide.Load(p.peakCounts.at(call, at))
			}
			if p.peak != nil {
				part *= math.Exp(wide.Load(p.peaks.at(call, at)) - peak)
			}
			total += part
		}
		wide.Store(p.peaks.at(call, first), peak)
		if wide.Store(p.totals.at(call, first), total); p.countsPeaks() {
			wide.Store(p.peakCounts.at(call, first), count)
		}
	}
}
