package matmul

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/amx"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// buildAMX multiplies on the matrix unit, and always finishes the sums with an elementwise kernel.
func buildAMX(m *host.Machine, x *product) (*backend.Plan, error) {
	switch {
	case x.a.dtype.IsFloat() && (x.a.dtype != op.BFloat16 || x.b.dtype != op.BFloat16):
		return nil, backend.Refuse("needs bfloat16 or bytes in both operands")
	case x.k == 0:
		return nil, backend.Refuse("needs a K that is not 0")
	}
	if x = adjacentOutput(x); x.sum == op.SumB {
		return nil, backend.Refuse("cannot sum B")
	}
	p := &plan{product: x, epilogue: epilogue{general: elementwise.Compile(x.isa, x.epilogueSpec())}}
	packer := amx.NewPacker(x.isa, x.a.dtype)
	first := func(o *operand) func(*backend.Call, int) unsafe.Pointer {
		return func(call *backend.Call, batch int) unsafe.Pointer { return x.view(call, o, batch).p }
	}
	columns := &amx.Matrix{Packer: packer, Columns: true, Line: x.b.col, Element: x.b.row, First: first(&x.b)}
	tiles := amx.Product{
		Type: x.a.dtype, Batches: x.matrices(), M: x.m, N: x.n, K: x.k, Totals: x.sum == op.SumA,
		A: &amx.Matrix{Packer: packer, Line: x.a.row, Element: x.a.col, First: first(&x.a)}, B: columns,
		Finish: p.finishBlock, Result: x.resultRegion, ResultSize: x.c.dtype.Size(),
	}
	built := &backend.Plan{Passes: 1}
	if x.constB && x.b.batch == (op.Dims{}) {
		packed := &amx.Packed{Original: columns, Operand: op.MatMulB, N: x.n, K: x.k}
		tiles.B, built.Packing = packed, packed.Packing()
	}
	planned := tiles.Plan(m)
	built.Workspace, built.Run, built.Reluctant = planned.Workspace(), planned.Run, !tiles.Pays()
	return built, nil
}

func (p *plan) finishBlock(b amx.Block) {
	var out output
	out.bind(p, b.Call, b.Batch, b.Row, b.Column)
	out.finishGenerally(view{b.Sums.First, b.Sums.Row, p.kernels.word}, 0, b.Rows, b.Columns)
	for i := 0; p.sum == op.SumA && b.Column == 0 && i < b.Rows; i++ {
		p.storeTotal(b.Call, b.Row+i, float64(*(*float32)(b.Totals.From(i, 0).First)))
	}
}

func (x *product) resultRegion(b amx.Block) amx.Region {
	if !x.c.rowsAdjacent() {
		return amx.Region{}
	}
	return amx.Region{First: uintptr(x.view(b.Call, &x.c, b.Batch).at(b.Row, b.Column)), Rows: b.Rows, Bytes: b.Columns * x.c.col, Row: x.c.row}
}
