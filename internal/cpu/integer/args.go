package integer

import "unsafe"

// The generator reads this file for the kernels' arguments, so it imports nothing but unsafe.

const (
	groupPixels   = 6  // whose sums a kernel holds at once
	fewPixels     = 2  // the same, for the last pixels of a band
	chunkPixels   = 48 // whose sums are finished at once
	panelChannels = 80 // the most whose sums are finished at once
	sumPitch      = 4 * panelChannels
)

// A product is some groups of pixels by a tile of channels.
type product struct {
	patch           unsafe.Pointer
	places          *uint32 // in the patch, of each pixel's window
	groups          int
	steps, lastStep *uint32        // places in a window, of four bytes each
	weights         unsafe.Pointer // [step][channel][4], or one float32 in place of the four bytes
	pitch           int            // from one step's weights to the next
	start           *int32         // of each channel's sum. Where products saturate, nil adds to the sums.
	sums            *int32         // [pixel][panelChannels]
	run             int            // four times the number of steps that may be added up in int16
	// The kernel prefetches from ahead bytes past the weights, and moves on by aheadStep with each step.
	ahead, aheadStep int
}

// A correction adds extra steps to one vector of channels.
type correction struct {
	patch   unsafe.Pointer
	places  *uint32
	groups  int
	steps   *uint32
	indices *uint32 // among the steps
	count   int
	weights unsafe.Pointer // [count][channel][4]
	sums    *int32
}

// A splitting cuts each byte into low = clamp(x − floor, 0, 127) and high = x − low. It sets a bit in marks where the clamp acts.
type splitting struct {
	x, low, high, marks unsafe.Pointer
	vectors             int    // of 32 bytes
	floor               uint64 // in each of four bytes
}

// An outlier is what the clamp took from one term of one pixel's sums.
type outlier struct {
	sums, weights uint32 // offsets in a chunk's sums, and in a tile's weights
	selector      uint32 // 1 in the term's byte of the step
	rest          uint32 // an int16, twice
}

// A restoring adds outliers to the sums of a panel.
type restoring struct {
	outliers *outlier
	count    int
	weights  unsafe.Pointer
	eights   *uint32 // the offset in the weights of each eight channels
	channels int
	sums     *int32
}

// A shifting takes from each sum the product of its pixel's total and its channel's zero point.
type shifting struct {
	sums, totals, zeros *int32
	pixels, channels    int // The channels come in eights.
}

// A converting copies bytes, and changes the top bit of each or widens it.
type converting struct {
	from, to unsafe.Pointer
	vectors  int // of 16 bytes
}

// A gathering copies up to 64 channels of each pixel into 64 bytes.
type gathering struct {
	from, to       unsafe.Pointer
	stride, pixels int
	mask           uint64 // a bit for each channel
	flip           uint32 // the bits to change in each four bytes
}

// A rounding finishes a block of sums as bytes. The kernel reports false, and writes nothing, if a scale or a bias is not finite.
type rounding struct {
	sums, y, other   unsafe.Pointer
	sumRow, yRow     int // bytes from one pixel to the next
	pixels, channels int // The channels fill whole vectors, and are at most roundedChannels.
	scale, bias      unsafe.Pointer
	roundingRule
}

const roundedChannels = 128

// A roundingRule has the constants of a rounding, which starts from t = (sum · scale + bias) · factor.
// With another operand, t is clamped and rounded if roundsTwice is set, and becomes t · own + other · theirs + shift.
// The kernel that divides starts from t = sum / own instead, where the sums are float32 and factor is 1 / own.
// Then the result is table[i], or else offset + i, where i = round(clamp(t, low, high)) − low.
type roundingRule struct {
	table                                                     *[256]byte // as arrangeTable leaves it
	factor, innerLow, innerHigh, own, theirs, shift, high     float32
	low, offset                                               uint32 // as two int16, and as four bytes
	floatSums, oneScale, floatBias, roundsTwice, signedOthers bool
}

const (
	cellSide   = 4  // of the results that Winograd's algorithm computes together
	cellPoints = 36 // inputs of a cell, and products for each pair of channels
)

// A cellInput is the pixels around one cell, to be transformed into [point][channel]int16.
type cellInput struct {
	pixels     [cellPoints]unsafe.Pointer
	points     unsafe.Pointer
	channels   int    // in whole vectors
	flip, zero uint32 // each an int16, twice: the bits that make a byte unsigned, and 36 times the zero point after that
}

// A cellProduct multiplies groups of cells by a tile of channels, at each point.
type cellProduct struct {
	points               unsafe.Pointer // [cell][point][channel]int16
	cellBytes, pointStep int
	groups, pairs        int            // of cells, and of channels
	weights              unsafe.Pointer // [point][pair][tile's channel][2]int16
	weightStep           int            // from one point's weights to the next
	products             unsafe.Pointer // [cell][point][tile's channel]int32
	ahead, aheadStep     int            // as in a product
}

// A cellOutput transforms a tile's products into sums.
type cellOutput struct {
	products, sums unsafe.Pointer // The sums are [cellSide][cell][cellSide][tile's channel]int32.
	cells, sumRow  int
	adds           bool // to the sums that are there
}
