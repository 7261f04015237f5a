package attention

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// A dropout draws the random numbers of one span at a time, in either pass.
type dropout struct {
	isa       host.ISA
	rowLength int // the numbers that each query has in the random sequence

	transpose, compare, multiply rowwise.Kernel

	// draws has a row of float32 numbers for each query, and transposed has one for each key.
	// kept is 1 or 0 for each pair, laid out as the scores.
	draws, transposed, kept region
}

// Philox gives four numbers at a time, so a row of draws has room before its first key. The
// vector code gives 32 at a time, so it has room after its last key too.
const drawsBefore, drawsAtOnce = 4, 32

func (p *problem[T]) compileDropout(isa host.ISA) {
	d := &p.dropout
	d.isa, d.rowLength = isa, p.Keys
	d.draws = p.reserve(blockQueries, op.RoundUp(drawsBefore+blockKeys+drawsAtOnce, 16))
	d.transposed, d.kept = p.reserve(blockKeys, blockQueries), p.reserve(blockKeys, blockQueries)
	d.transpose = rowwise.Copy(isa, op.Float32, d.draws.step*p.size/op.Float32.Size(), op.Float32)

	b := rowwise.New(isa, p.Type)
	d.compare = b.Keep(expr.Apply(expr.OpLessEqual, expr.Scalar(0), b.Dense(op.Float32))).Compile()
	b = rowwise.New(isa, p.Type)
	d.multiply = b.Keep(b.Wide().Mul(b.Wide().Mul(expr.Scalar(0)))).Compile()
}

// drawKept decides which of a span's pairs dropout keeps.
func (b *block[T]) drawKept(s *span) {
	d, queries := &b.dropout, b.count-s.lane
	state, draws := backend.Slice[uint64](b.call.Args[op.AttentionState], 2), b.at(d.draws, 0)
	for i := range queries {
		first := (b.firstRow()+s.lane+i)*d.rowLength + s.first
		n := first%4 + s.count
		if n%drawsAtOnce > 4 {
			n = op.RoundUp(n, drawsAtOnce)
		}
		elementwise.Uniform(d.isa, rowOf[float32](draws, i, d.draws.step)[drawsBefore-first%4:][:n], state[0], state[1]+uint64(first/4))
	}
	size := op.Float32.Size()
	d.transpose.Run(s.count, queries, rowwise.Rows{First: unsafe.Add(draws.First, drawsBefore*size), Step: size}, b.at(d.transposed, 0))
	d.compare.RunWith(b.call.Scalars[1], s.count, queries, b.at(d.transposed, 0), b.at(d.kept, 0))
}

// drop multiplies a region that is laid out as the scores by the factors that drawKept chose.
func (b *block[T]) drop(s *span, r region) {
	b.dropout.multiply.RunWith(b.call.Scalars[2], s.count, b.count-s.lane, b.at(r, s.lane), b.at(b.dropout.kept, 0), b.at(r, s.lane))
}
