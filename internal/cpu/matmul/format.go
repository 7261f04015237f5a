package matmul

import (
	"unsafe"

	"github.com/tenon/tenon/internal/op"
)

// A format is how the elements of an operand become those that a kernel reads.
type format struct {
	size, packed int  // bytes of an element, before and after
	native       bool // whether they are the same
	convert      converter
	// along converts runs of elements. across also weaves each group of runs into one of words.
	along, across mover
}

// A converter converts n elements, at any strides.
type converter func(to, from run, n int)

// A run is elements that lie step bytes apart.
type run struct {
	p    unsafe.Pointer
	step int
}

func (r run) at(i int) unsafe.Pointer { return unsafe.Add(r.p, i*r.step) }

// A mover is a vector kernel for runs of adjacent elements. The zero mover takes none.
type mover struct {
	kernel func(*move)
	least  int // elements in a run
	units  int // that the kernel counts for each element
}

func (m *mover) takes(n int) bool { return m.kernel != nil && n >= m.least }

// A move is the argument of a mover, which writes rows runs of count units, or
// of a transposer, which turns count words of as many rows as a vector has
// lanes. Both prefetch what lies ahead bytes past what they read.
type move struct {
	to, from       unsafe.Pointer
	toRow, fromRow int
	rows, count    int
	ahead          int
}

func unchanged[T element]() *format {
	size := int(unsafe.Sizeof(T(0)))
	return &format{size: size, packed: size, native: true, convert: cast[T, T]}
}

func cast[From, To element](to, from run, n int) {
	for i := range n {
		*(*To)(to.at(i)) = To(*(*From)(from.at(i)))
	}
}

func widenFloat16(to, from run, n int) {
	for i := range n {
		*(*float32)(to.at(i)) = op.FromFloat16(*(*uint16)(from.at(i)))
	}
}

func widenBFloat16(to, from run, n int) {
	for i := range n {
		*(*float32)(to.at(i)) = op.FromBFloat16(*(*uint16)(from.at(i)))
	}
}
