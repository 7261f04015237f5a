package blocks

import (
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/op"
)

// epilogueResult is the position of the epilogue's output.
const epilogueResult = op.EpilogueInputs

func epilogueSpec(d *op.BlockProduct) elementwise.Spec {
	s := elementwise.Spec{Program: d.Program(), Compute: op.Float32}
	use := func(position int, t op.DType) { s.Types[position], s.Cols[position] = t, 1 }
	use(op.EpilogueSum, op.Float32)
	use(op.EpilogueBias, op.Float32)
	use(op.EpilogueOld, d.CType)
	use(epilogueResult, d.CType)
	if use(op.EpilogueResidual, d.CType); d.Gated {
		use(op.EpilogueResidual, op.Float32)
	}
	return s
}

// finish turns a tile's sums into its results, which start at a column of C. A gated product also has its second part's.
func (p *product) finish(t *tile, column int, sums rowwise.Rows, second unsafe.Pointer) {
	b := elementwise.Block{Rows: min(t.rows, p.M-t.row), Cols: t.columns, Scalars: t.call.Scalars}
	size := p.CType.Size()
	rowBytes := p.N() * size
	use := func(position, operand int) {
		b.Ptr[position], b.RowBytes[position] = t.call.Args[operand].Add(t.row*rowBytes+column*size).Host(), rowBytes
	}
	use(epilogueResult, op.BlockC)
	use(op.EpilogueOld, op.BlockC)
	b.Ptr[op.EpilogueSum], b.RowBytes[op.EpilogueSum] = sums.First, sums.Step
	if p.Gated {
		b.Ptr[op.EpilogueResidual], b.RowBytes[op.EpilogueResidual] = second, sums.Step
	} else if p.HasResidual {
		use(op.EpilogueResidual, op.BlockResidual)
	}
	if p.HasBias {
		b.Ptr[op.EpilogueBias] = t.call.Args[op.BlockBias].Add(4 * column).Host()
	}
	p.epilogue.Run(&b)
}
