package lower

import (
	"math"
	"slices"
)

// ceilDiv divides a count by a positive number, and rounds up.
func ceilDiv(count, by int) int { return count/by + min(count%by, 1) }

// sizeTimes multiplies two sizes. A product that would overflow becomes the largest int, which no tensor can have.
func sizeTimes(a, b int) int {
	if b > 0 && a > math.MaxInt/b {
		return math.MaxInt
	}
	return a * b
}

// sizeFrom rounds a number down to a size. One that is too large becomes the largest int, as in sizeTimes.
func sizeFrom(number float64) int {
	if number >= math.MaxInt {
		return math.MaxInt
	}
	return int(max(number, 0))
}

// sizeProduct multiplies a list of sizes, and stops at the largest int as sizeTimes does.
func sizeProduct(sizes []int) int {
	count := 1
	for _, size := range sizes {
		count = sizeTimes(count, size)
	}
	return count
}

// coordinates writes the index along each axis of a position in row-major order.
func coordinates(into []int, position int, shape []int) {
	for i, size := range slices.Backward(shape) {
		into[i], position = position%size, position/size
	}
}
