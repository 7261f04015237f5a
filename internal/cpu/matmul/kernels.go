package matmul

import (
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// A kernelSet multiplies one pair of input types at one level of instructions.
//
// Its kernels work on words, which have the size of a sum and hold one, two or
// four elements that are neighbours along K. Each step adds to a tile of sums
// the products of a column of A's words and a row of B's.
type kernelSet struct {
	name  string   // of the packed form of B
	sum   op.DType // float32, float64 or int32
	word  int      // bytes
	group int      // elements in a word
	a, b  *format
	*vectorUnit
	tiles     [][]func(*strip) // by rows and by vectors, each less one
	transpose func(*move)
	panelRows [][]func(*panelRow) // by rows less one: for one panel and for several; or nil
	// ones is a vector of words whose product with an operand sums it over K.
	ones unsafe.Pointer
	// offset says that A's format adds 128, or −128, to each element. Each panel of
	// B then carries its product with a row of that number, to be taken away again.
	offset bool
}

// A vectorUnit is the block sizes, and the features, of one level of instructions.
type vectorUnit struct {
	vectorBytes int
	depth       int         // most words that one run of a kernel adds up; it also bounds the rounding error
	floatDepth  int         // the same in a blocked product of float32 or float64, if not 0
	trickles    bool        // whether whole tiles of plain floats trickle
	blockBytes  int         // of packed B, which should stay in the L2 cache
	copyPanel   func(*move) // copies rows as wide as a tile, if not nil
	masks       bool        // whether float32 tiles save and apply ReLU masks
}

func (k *kernelSet) lanes() int      { return k.vectorBytes / k.word }
func (k *kernelSet) tileRows() int   { return len(k.tiles) }
func (k *kernelSet) tileCols() int   { return len(k.tiles[0]) * k.lanes() }
func (k *kernelSet) words(n int) int { return op.CeilDiv(n, k.group) }

// blockDepth is the most words in a block of a blocked product.
func (k *kernelSet) blockDepth() int {
	if k.readsInPlace() && k.floatDepth > 0 {
		return k.floatDepth
	}
	return k.depth
}

// stripRows is how many of the rows that are left go into the next strip, or into a band of at most most rows.
// The last two strips share their rows evenly, as a tile of one or two rows would wait on its own sums.
func (k *kernelSet) stripRows(left, most int) int {
	if most == k.tileRows() && left > most && left <= most*3/2 {
		return op.CeilDiv(left, 2)
	}
	return min(left, most)
}

// readsInPlace reports whether the kernels can read a B of any depth unpacked.
func (k *kernelSet) readsInPlace() bool { return k.group == 1 && k.b.native }

func kernelsFor(isa host.ISA, a, b op.DType) *kernelSet {
	if a.IsFloat() && a != b { // The half operand is widened a block at a time, for the float32 kernels.
		mixed := *kernelsFor(isa, op.Float32, op.Float32)
		mixed.a, mixed.b = wordFormat(isa, a), wordFormat(isa, b)
		return &mixed
	}
	if isa == host.Generic {
		return portableKernels[a]
	}
	return vectorKernels(isa, a)
}

// wordFormat is how the float32 kernels read a float type.
func wordFormat(isa host.ISA, t op.DType) *format {
	if isa == host.Generic {
		return portableKernels[t].a
	}
	return wideFormat(t)
}

// A strip is the argument of a tile kernel: some tiles side by side. Strides are in bytes.
type strip struct {
	a           unsafe.Pointer
	aRow, aStep int
	// A tile's panel of B is at b + bOffset, and its offset row at offsets + bOffset.
	b, offsets    unsafe.Pointer
	bStep, bPanel int
	steps         int
	// bAhead is how far on in B the kernel prefetches into L1.
	bAhead       int
	nextA, nextB fetcher
	// A kernel that trickles prefetches from so far past its panel of B, and moves on by trickleStep in each round of steps.
	trickleFrom, trickleStep int

	// The kernel counts tiles down, and moves bOffset and column, in bytes of sums, along.
	tiles, bOffset, column int
	// The last vector of a row has lastLanes lanes, and edge points to their mask.
	lastLanes int
	edge      unsafe.Pointer

	flags                                           uint32
	alpha32                                         float32
	alpha64                                         float64
	c, partial, bias, residual, mask                unsafe.Pointer
	cRow, partialRow, biasRow, residualRow, maskRow int
}

// The flags of a strip. Those that change the sums are in the order of their work.
const (
	removeOffset = 1 << iota
	addPartial
	scale
	addBias
	addResidual
	saveMask
	rectify
	applyMask
	addOld
	ragged     // the last vector is not whole
	coldOutput // c is worth prefetching

	anyFinish = ragged - addPartial
)

const widestVector = 64

// ramp is a vector of set bits and then one of clear bits.
var ramp = func() (r [2 * widestVector]byte) {
	for i := range widestVector {
		r[i] = 0xff
	}
	return r
}()

// leading returns a vector whose first bytes are set.
func leading(bytes int) unsafe.Pointer { return unsafe.Pointer(&ramp[widestVector-bytes]) }

// repeated returns a vector full of v.
func repeated[T any](v T) unsafe.Pointer {
	vector := make([]T, widestVector/unsafe.Sizeof(v))
	for i := range vector {
		vector[i] = v
	}
	return unsafe.Pointer(&vector[0])
}

// A span is a number of columns, cut into whole tiles and a narrower one.
type span struct {
	tiles              int
	vectors, lastLanes int // of the narrower tile
}

func (k *kernelSet) span(cols int) span {
	rest := cols % k.tileCols()
	vectors := op.CeilDiv(rest, k.lanes())
	return span{cols / k.tileCols(), vectors, rest - (vectors-1)*k.lanes()}
}

// run computes a strip of at most tileRows rows.
func (k *kernelSet) run(s *strip, rows int, cols span) {
	kernels := k.tiles[rows-1]
	s.bOffset, s.column = 0, 0
	if cols.tiles > 0 {
		s.tiles, s.edge = cols.tiles, leading(widestVector)
		kernels[len(kernels)-1](onStack(s))
	}
	if cols.vectors > 0 {
		s.tiles, s.lastLanes, s.edge = 1, cols.lastLanes, leading(cols.lastLanes*k.word)
		if cols.lastLanes*k.word < k.vectorBytes {
			s.flags |= ragged
		}
		kernels[cols.vectors-1](onStack(s))
		s.flags &^= ragged
	}
}

// onStack hides p from escape analysis, which must assume that a function value
// keeps its argument. No kernel does.
func onStack[T any](p *T) *T {
	address := uintptr(unsafe.Pointer(p))
	return *(**T)(unsafe.Pointer(&address))
}
