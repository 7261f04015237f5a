package attention

import "unsafe"

// The generator reads this file for the kernels' arguments, so it imports
// nothing but unsafe.

// A product is c = a·b, or c = c·keep + a·b with a factor for each column, for
// some tiles of rows that follow one another. Steps count bytes.
type product struct {
	a, b, c, keep           unsafe.Pointer
	aRow, aStep, bRow, cRow int
	tiles, depth            int
}

// A weighing is one span's part of a softmax in float32, for some vectors of queries. It multiplies the scores by scale, raises the
// peaks to their highest, replaces each by exp(score − peak), and adds those to the totals. A weight below 2⁻¹²⁶ may become 0.
type weighing struct {
	scores, peaks, totals unsafe.Pointer
	keys, vectors         int
	// For each four keys of a vector, the kernel prefetches 256 bytes from ahead, which it then moves on by aheadStep.
	ahead     uintptr
	aheadStep int
	scale     float32
}
