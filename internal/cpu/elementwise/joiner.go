package elementwise

import (
	"unsafe"

	"github.com/tenon/tenon/internal/op"
)

const (
	// Rows shorter than shortRow are mostly a partial vector.
	shortRow      = 24
	leastJoined   = 64
	joinedBytes   = 8 << 10
	mostSpreadOut = 4
)

// A joiner runs many short rows as one long one. The outputs have no gaps, and
// the inputs that do not lie as they do are first spread out in a buffer.
type joiner struct {
	kernel *Kernel
	rows   int // at a time
	spread []spreadInput
}

type spreadInput struct {
	operand int
	copy    *Kernel
}

// newJoiner returns nil where joining would not help.
func newJoiner(p *mapPlan) *joiner {
	spec, cols := p.kernel.spec, p.cols.length
	if p.kernel.native == nil || spec.keepsBits() || cols >= shortRow || cols%16 == 0 || p.rows.length < leastJoined {
		return nil
	}
	j, widest := &joiner{}, 1
	for i, t := range spec.Types[:p.operands] {
		if t == op.Invalid || spec.Cols[i] <= 1 && p.rows.bytes[i] == cols*p.cols.bytes[i] {
			continue
		}
		if i >= spec.Program.Inputs || len(j.spread) == mostSpreadOut {
			return nil
		}
		j.spread = append(j.spread, spreadInput{i, Compile(p.kernel.isa, Spec{
			Program: op.Identity.Program(), Compute: t.Wide(), Types: [op.MaxOperands]op.DType{t, t}, Cols: [op.MaxOperands]int{spec.Cols[i], 1},
		})})
		spec.Cols[i], widest = 1, max(widest, t.Size())
	}
	j.kernel, j.rows = Compile(p.kernel.isa, spec), (joinedBytes/max(len(j.spread), 1)&^7)/(widest*cols)
	return j
}

func (j *joiner) run(b *Block) {
	var buffer [joinedBytes / 8]uint64
	s := &j.kernel.spec
	long, short := Block{Rows: 1, Scalars: b.Scalars}, Block{Cols: b.Cols}
	for row := 0; row < b.Rows; row += j.rows {
		short.Rows = min(j.rows, b.Rows-row)
		for i := range s.operands() {
			long.Ptr[i] = unsafe.Add(b.Ptr[i], row*b.RowBytes[i])
		}
		for slot, in := range j.spread {
			i := in.operand
			short.Ptr[0], short.RowBytes[0] = long.Ptr[i], b.RowBytes[i]
			short.Ptr[1], short.RowBytes[1] = unsafe.Pointer(&buffer[slot*(len(buffer)/len(j.spread))]), b.Cols*s.Types[i].Size()
			// An input that is the same for every row is spread once.
			if long.Ptr[i] = short.Ptr[1]; row == 0 || b.RowBytes[i] != 0 {
				in.copy.Run(&short)
			}
		}
		long.Cols = short.Rows * b.Cols
		j.kernel.Run(&long)
	}
}
