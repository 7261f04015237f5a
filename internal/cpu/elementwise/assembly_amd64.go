//go:build !noasm

package elementwise

import "github.com/tenon/tenon/internal/cpu/host"

// transposeFast moves a rectangle whose rows are dense in dst and whose columns
// are dense in src, and reports whether it could.
func transposeFast(isa host.ISA, size, rows, cols int, dst, src plane) bool {
	if isa != host.Generic && size == 1 && cols == 3 && dst.row == 3 && rows >= 16 {
		interleaveThree((*byte)(dst.start), (*byte)(src.start), src.col, rows)
		return true
	}
	if isa == host.Generic || size == 1 || rows*size < 16 || cols*size < 32 {
		return false
	}
	// A strip takes a cache line of each column of src, or up to two for the last.
	for row, strip := 0, 64/size; row < rows; row += strip {
		if rows-row < 2*strip {
			strip = rows - row
		}
		switch to, from := (*byte)(dst.at(row, 0)), (*byte)(src.at(row, 0)); size {
		case 2:
			transpose16(to, from, dst.row, src.col, strip, cols)
		case 4:
			transpose32(to, from, dst.row, src.col, strip, cols)
		default:
			transpose64(to, from, dst.row, src.col, strip, cols)
		}
	}
	return true
}

// uniformFast does the start of Uniform's work, and returns how many values that is.
func uniformFast(isa host.ISA, out []float32, seed, counter uint64) int {
	n := len(out) &^ 31
	if isa == host.Generic || n == 0 {
		return 0
	}
	var keys [10][2]uint64
	for round := range uint64(len(keys)) {
		keys[round] = [2]uint64{seed + round*0x9E3779B9, seed>>32 + round*0xBB67AE85}
	}
	philox32(&out[0], n, counter, &keys)
	return n
}
