package amx

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/op"
)

// mostFloatTerms is the longest slice of K for which one running sum in float32 stays accurate.
const mostFloatTerms = 1 << 15

// partials are the sums of each slice of K, where a product of floats has several. The cells
// leave them in the workspace, with a strip for the totals, and a second round adds them up in order.
type partials struct {
	at, row, matrixBytes int
	add                  rowwise.Kernel
	strips               int // of rows, in a matrix
	join                 host.Task
}

func (p *Plan) planPartials(isa host.ISA) {
	b := rowwise.New(isa, op.Float32)
	s := &partials{at: p.workspace, row: (p.totalsColumn() + Side) * wordBytes, add: b.Keep(b.Wide().Add(b.Wide())).Compile(), join: p.joinSlices}
	s.strips = op.CeilDiv(p.M, Side)
	s.matrixBytes = s.strips * Side * s.row
	p.partials, p.workspace = s, p.workspace+p.Batches*p.slices.parts*s.matrixBytes
}

func (p *Plan) totalsColumn() int { return op.RoundUp(p.N, Side) }

func (p *Plan) partialSums(call *backend.Call, batch, slice int) Sums {
	s := p.partials
	return Sums{call.Workspace.Add(s.at + (batch*p.slices.parts+slice)*s.matrixBytes).Host(), s.row}
}

// joinSlices is the task that finishes a strip of rows.
func (p *Plan) joinSlices(call *backend.Call, _, _, task int) {
	b := Block{Call: call, Batch: task / p.partials.strips, Row: task % p.partials.strips * Side, Columns: p.N}
	b.Rows, b.Sums = min(Side, p.M-b.Row), p.partialSums(call, b.Batch, 0).From(b.Row, 0)
	columns, sums := p.N, rowwise.Rows{First: b.Sums.First, Step: b.Sums.Row}
	if p.Totals {
		columns, b.Totals = p.totalsColumn()+1, b.Sums.From(0, p.totalsColumn())
	}
	for slice := 1; slice < p.slices.parts; slice++ {
		p.partials.add.Run(b.Rows, columns, sums, rowwise.Rows{First: p.partialSums(call, b.Batch, slice).From(b.Row, 0).First, Step: sums.Step}, sums)
	}
	p.Finish(b)
}
