package qconv

import "unsafe"

// The generator reads this file for the kernels' arguments, so it imports
// nothing but unsafe.

const (
	groupPixels = 6  // whose sums a kernel holds at once
	chunkPixels = 24 // whose sums are finished at once
)

// A product is a chunk of pixels by a tile of channels.
type product struct {
	patch           unsafe.Pointer
	places          *uint32 // in the patch, of each pixel's window
	groups          int
	steps, lastStep *uint32        // in a window, of four bytes
	weights         unsafe.Pointer // [step][channel][4]
	start           *int32         // of each channel's sum
	sums            *int32         // [block][chunkPixels][8]
}

// A widening turns rows of blocked codes into a byte for each channel.
type widening struct {
	src, dst        unsafe.Pointer
	pixels, rows    int
	srcSkip, dstRow int // from the end of a row to the next, and from its start
	flip            uint64
}

// factors scale the sums of a block's channels, and their residuals.
type factors struct{ sum, residual [8]float32 }

// A requantizing turns a chunk's sums into codes, which it sees as unsigned.
type requantizing struct {
	sums          *int32
	residual      *byte // [block][chunkPixels][8]
	factors       *factors
	y             unsafe.Pointer
	yBlock        int
	blocks, fours int // the pixels come in fours
	// Each of these is 32 bits to repeat: an int32, a float32 less the zero point, two int16 and twice four bytes.
	residualZero, high, zero, low, flip uint64
}

// A recoding converts some blocks of adjacent pixels between channels-last floats and codes, which it sees as unsigned.
type recoding struct {
	floats, codes          unsafe.Pointer
	pixels, blocks         int
	pixelBytes, blockBytes int // of the floats, and of the codes
	scale, zero            float32
	flip                   uint64
	lanes                  *[8]int32 // for a conversion to codes: -1 for each lane that has a float
	// For a pooling, each pixel of the floats has an even number of taps: distances from codes, in bytes.
	taps     *int
	tapPairs int
}
