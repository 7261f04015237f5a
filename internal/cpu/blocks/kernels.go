package blocks

import (
	"unsafe"

	"github.com/tenon/tenon/internal/blockformat"
)

// A kernel is one of the routines below. It takes its arguments by value, so that nothing escapes.
type kernel func(arguments)

// A kernelSet has the kernels of one level of instructions. Package panel describes the memory that they work on.
type kernelSet struct {
	width int // rows in a panel
	// streamedRows is the most rounded rows for which widening does not pay.
	streamedRows int
	// These round chunks of floats at a to records at out, which are aStep bytes apart. They are nil if the level never rounds.
	roundToBytes, roundToWords kernel
	formats                    map[blockformat.Format]*formatKernels
}

// formatKernels are the kernels for one format's panels.
type formatKernels struct {
	// stream multiplies panels as they are stored by one row, which is rounded unless they hold floats. With
	// floats it counts blocks in runs of panel.StreamQuads, and streamQuad takes the rest.
	stream, streamQuad kernel
	// streamRows is stream for any number of rounded rows, which form one strip.
	streamRows kernel
	// floats multiplies float panels by records of floats.
	floats products

	// widen writes the panel at w to out in its widened layout, and codes multiplies that by rounded rows.
	// They need widen to have this bias and this shift. With words, both operands have 16 bits.
	widen kernel
	codes products
	bias  uint8
	shift float32
	words bool

	// widenExactly is widen for fields of 8 bits, and takes no bias and no shift. From its result, toFloats writes
	// an F32 panel, and oneExactRow multiplies one row of floats. Their shift is the code of the field 0.
	// Without widenExactly, toFloats reads the stored panel, and oneExactRow is floats for one row.
	widenExactly, toFloats, oneExactRow kernel
	lowestCode                          float32
	// toTiles is toFloats for AMX's tiles of bfloat16. The second vector of each line goes outStep bytes past the first. Only x86 has it.
	toTiles kernel
}

// products are the kernels for strips of 2, 4, 6... rows.
type products []kernel

// stripRows is the height of the tallest strip.
func (p products) stripRows() int { return 2 * len(p) }

// arguments has what any kernel needs.
type arguments struct {
	w, a, out unsafe.Pointer
	// A kernel covers so many blocks of w. It reads chunks only if its formats differ in their number of chunks to a block.
	blocks, chunks int
	// A product multiplies w by each of so many strips, which are aStep bytes apart, and adds the results to the tile at out.
	strips, aStep int
	// For each record of a row, it prefetches aheadCount times, from the address ahead on, in steps of aheadStep bytes.
	ahead                 uintptr
	aheadCount, aheadStep int
	// A kernel that streams takes so many panels, which are wStep bytes apart, and their sums are outStep bytes apart. It
	// has so many rows, whose records for a chunk take aStep bytes. It prefetches aheadStep bytes in front of itself.
	streams, wStep, outStep, rows int
	// Widening adds each byte of bias to a field, and shift times its scale to a minimum.
	bias  uint32
	shift float32
}
