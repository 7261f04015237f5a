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
