package matmul

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// An operand is summed over K by the tile kernels, as its product with ones,
// while a block of it is in cache for the main product. The sums of blocks are
// added up in float64.

func (x *product) sumLen() int { return [...]int{0, x.m, x.n}[x.sum] }

func (p *plan) sliceTotals(call *backend.Call, slice int) []float64 {
	return backend.Slice[float64](call.Workspace.Add(p.totals+slice*p.sumLen()*8), p.sumLen())
}

// addToTotals adds the sums of a block to the n totals from start on.
func (w *work) addToTotals(sums unsafe.Pointer, start, n int, first bool) {
	totals := w.plan.sliceTotals(w.call, w.slice)[start:][:n]
	if first {
		clear(totals)
	}
	if w.plan.kernels.sum == op.Float32 {
		addAll(totals, unsafe.Slice((*float32)(sums), n))
	} else {
		addAll(totals, unsafe.Slice((*float64)(sums), n))
	}
}

func addAll[T float32 | float64](totals []float64, values []T) {
	for i, v := range values {
		totals[i] += float64(v)
	}
}

func (p *plan) storeSum(call *backend.Call) {
	totals := p.sliceTotals(call, 0)
	if p.k == 0 {
		clear(totals)
	}
	for slice := 1; slice < p.slices.parts; slice++ {
		addAll(totals, p.sliceTotals(call, slice))
	}
	for i, total := range totals {
		p.storeTotal(call, i, total)
	}
}

func (x *product) storeTotal(call *backend.Call, i int, total float64) {
	out := call.Args[op.MatMulSum].Add(i * x.sumType.Size()).Host()
	if x.sumAccumulate {
		total += x.sumType.Load(out)
	}
	x.sumType.Store(out, total)
}

// sumAlone serves a product whose C is empty, where only the sum is left to do.
func sumAlone(x *product) *backend.Plan {
	lines := x.a
	if x.sum == op.SumB {
		lines = x.b
		lines.row, lines.col = lines.col, lines.row
	}
	return &backend.Plan{Passes: 1, Run: func(_ backend.Stream, call *backend.Call) error {
		from := x.view(call, &lines, 0)
		for i := range x.sumLen() {
			total := 0.0
			for k := range x.k {
				total += lines.dtype.Load(from.at(i, k))
			}
			x.storeTotal(call, i, total)
		}
		return nil
	}}
}
