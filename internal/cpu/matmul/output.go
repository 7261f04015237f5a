package matmul

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/op"
)

// An epilogue is how sums become C: in the tile kernel's registers where it can
// do all of the work, and otherwise by an elementwise kernel on sums that are still in cache.
type epilogue struct {
	flags   uint32
	general *elementwise.Kernel
}

// The operands of a general epilogue, after its inputs.
const (
	resultOutput = op.EpilogueInputs + iota
	savedOutput
)

func newEpilogue(x *product) epilogue {
	if !x.finishesInRegisters() {
		return epilogue{general: elementwise.Compile(x.isa, x.epilogueSpec())}
	}
	var e epilogue
	set := func(flag uint32, wanted bool) {
		if wanted {
			e.flags |= flag
		}
	}
	set(scale, x.Scaled)
	set(addBias, x.HasBias)
	set(addResidual, x.HasResidual)
	set(saveMask, x.Aux == op.AuxSave)
	set(rectify, x.Activation == op.ReLU && x.Aux != op.AuxGrad)
	set(applyMask, x.Aux == op.AuxGrad)
	set(addOld, x.Accumulate)
	set(coldOutput, x.matrices()*x.m*x.n*x.kernels.word > x.kernels.blockBytes/2)
	return e
}

func (x *product) finishesInRegisters() bool {
	for _, o := range []*operand{&x.c, &x.bias, &x.residual} {
		if o.dtype != op.Invalid && (o.dtype != x.kernels.sum || !o.rowsAdjacent()) {
			return false
		}
	}
	return x.Activation <= op.ReLU && x.Custom == nil && (x.Aux == op.AuxNone || x.kernels.masks && x.kernels.sum == op.Float32)
}

func (x *product) epilogueSpec() elementwise.Spec {
	s := elementwise.Spec{Program: x.Program(), Compute: x.kernels.sum.Wide()}
	use := func(position int, o *operand) {
		if o.dtype != op.Invalid {
			s.Types[position], s.Cols[position] = o.dtype, o.col/max(o.dtype.Size(), 1)
		}
	}
	s.Types[op.EpilogueSum], s.Cols[op.EpilogueSum] = x.kernels.sum, 1
	use(op.EpilogueBias, &x.bias)
	use(op.EpilogueResidual, &x.residual)
	use(resultOutput, &x.c)
	use(x.auxPosition(), &x.aux)
	if x.Accumulate {
		use(op.EpilogueOld, &x.c)
	}
	return s
}

func (x *product) auxPosition() int {
	if x.Aux == op.AuxSave {
		return savedOutput
	}
	return op.EpilogueAux
}

// An output is an epilogue with its operands, from the corner of a cell on.
// Absent operands are zero views.
type output struct {
	epilogue
	c, bias, residual, aux view
	auxPosition            int
	scalars                []float64
}

// bind points the output at row i and column j, a multiple of 8, of one matrix of the batch.
func (o *output) bind(p *plan, call *backend.Call, batch, i, j int) {
	o.epilogue, o.scalars = p.epilogue, call.Scalars
	o.c = p.view(call, &p.c, batch).from(i, j)
	if p.HasBias {
		o.bias = p.view(call, &p.bias, 0).from(i, j)
	}
	if p.HasResidual {
		o.residual = p.view(call, &p.residual, batch).from(i, j)
	}
	if p.Aux != op.AuxNone {
		if p.aux.dtype == op.Bit {
			j /= 8
		}
		o.aux, o.auxPosition = p.view(call, &p.aux, batch).from(i, j), p.auxPosition()
	}
}

// aim makes a strip finish the rows from i on. The epilogue must not be general.
func (o *output) aim(s *strip, i int) {
	s.flags |= o.flags
	s.c, s.cRow = o.c.at(i, 0), o.c.row
	if o.flags&anyFinish == 0 {
		return
	}
	s.bias, s.biasRow = o.bias.at(i, 0), o.bias.row
	s.residual, s.residualRow = o.residual.at(i, 0), o.residual.row
	s.mask, s.maskRow = o.aux.at(i, 0), o.aux.row
	if o.flags&scale != 0 {
		s.alpha32, s.alpha64 = float32(o.scalars[0]), o.scalars[0]
	}
}

// finish applies the epilogue to sums in memory, which stand for the rows from i on.
func (o *output) finish(k *kernelSet, sums view, i, rows, cols int) {
	if o.general != nil {
		o.finishGenerally(sums, i, rows, cols)
		return
	}
	s, span := strip{flags: addPartial, partialRow: sums.row}, k.span(cols)
	for row := 0; row < rows; row += k.tileRows() {
		s.partial = sums.at(row, 0)
		o.aim(&s, i+row)
		k.run(&s, min(k.tileRows(), rows-row), span)
	}
}

func (o *output) finishGenerally(sums view, i, rows, cols int) {
	b := elementwise.Block{Rows: rows, Cols: cols, Scalars: o.scalars}
	use := func(position int, p unsafe.Pointer, row int) { b.Ptr[position], b.RowBytes[position] = p, row }
	use(o.auxPosition, o.aux.at(i, 0), o.aux.row) // Without aux this is position 0, which is set next.
	use(op.EpilogueSum, sums.p, sums.row)
	use(op.EpilogueBias, o.bias.at(i, 0), o.bias.row)
	use(op.EpilogueResidual, o.residual.at(i, 0), o.residual.row)
	use(op.EpilogueOld, o.c.at(i, 0), o.c.row)
	use(resultOutput, o.c.at(i, 0), o.c.row)
	o.general.Run(&b)
}
