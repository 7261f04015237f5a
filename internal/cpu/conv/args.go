package conv

import "unsafe"

// The generator reads this file for the kernels' arguments, so it imports
// nothing but unsafe. Offsets and steps count bytes.

// A product is c = finish(a·b), for some rows of a few whole vectors.
//
// Element (i, k) of a lies at a + aRows[i] + aDepth[k]. For a lanewise kernel
// that is the start of a row of vectors, multiplied by b's lane for lane. A
// grouped kernel first gives each lane the value of the lane that groupStarts names.
type product struct {
	rows, vectors, depth int

	a             unsafe.Pointer
	aRows, aDepth *int
	b             unsafe.Pointer
	bStep         int
	c             unsafe.Pointer
	cRows         *int
	finish        finish
	groupStarts   *int32

	// The kernel may prefetch from ahead, and move on by aheadStep, for each k of each block of rows.
	ahead     uintptr
	aheadStep int

	inRuns bool // aDepth is whole runs of termRun adjacent elements, so the kernel may read only the start of each
}

const termRun = 8

// A strip is some evenly spaced pixels of a depthwise convolution that meet the same taps.
type strip struct {
	pixels     int
	lastVector int // where it starts in a pixel; it may overlap the one before

	src     unsafe.Pointer // the first tap of the first pixel
	srcStep int
	dst     unsafe.Pointer
	dstStep int
	filter  unsafe.Pointer

	rows, cols taps // with no taps, rows.count is 0
	finish     finish
}

// A depthwiseRow is some blocks in a row of a depthwise convolution's result. Its kernel is for one width of window and one stride.
type depthwiseRow struct {
	blocks     *rowBlock
	count      int
	lastVector int // as in a strip

	src             unsafe.Pointer // the start of the first row that has taps
	srcStep, srcRow int
	dst             unsafe.Pointer // the start of the row
	dstStep         int
	filter          unsafe.Pointer
	filterStep      int

	rows   int // of the window that lie within the source; it may be 0
	finish finish
}

// A rowBlock is up to eight evenly spaced outputs, and the evenly spaced inputs that they read.
type rowBlock struct {
	src, dst int // where the first of each lies in its row
	inputs   int // has a bit for each that is needed and is no padding
	outputs  int
}

// taps walks one axis of a window. The steps between rows count from the end of a row's walk.
type taps struct{ count, srcStep, filterStep int }

// A finish is the part of an epilogue that kernels apply in registers, in this order.
type finish struct {
	bias   unsafe.Pointer // a row of vectors, or nil
	addend unsafe.Pointer // laid out as the destination, which it may be; or nil
	relu   bool
}

// A transform takes a square of pixels to another, L·src·Lᵀ for a constant L,
// in each lane of some adjacent vectors. The two squares may overlap.
type transform struct {
	vectors int

	src            unsafe.Pointer
	srcRow, srcCol int
	dst            unsafe.Pointer
	dstRow, dstCol int

	// Only an output transform reads these. It stores no more than rows × cols,
	// each times its factor before the finish.
	rows, cols int
	factors    *[4][4]float32
	finish     finish
}

// A gauge finds the largest absolute value among the float32 channels of each pixel in some
// rows. It compares their bits as integers, so NaN is the largest.
type gauge struct {
	rows, pixels int            // A row has at least four pixels.
	vectors      int            // in a pixel
	lastMask     unsafe.Pointer // clears the last vector's signs, and its lanes past the last channel

	src             unsafe.Pointer
	srcRow, srcStep int
	dst             unsafe.Pointer // for a kernel that also copies the pixels
	dstRow, dstStep int

	magnitudes   unsafe.Pointer
	magnitudeRow int
	peak         unsafe.Pointer // four values, which are raised so that one is the largest of all
}

// A rowCopy moves some rows. For a kernel, each is at least one vector.
type rowCopy struct {
	rows, bytes int

	src     unsafe.Pointer
	srcStep int
	dst     unsafe.Pointer
	dstStep int
}
