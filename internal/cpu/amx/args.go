package amx

import "unsafe"

// The generator reads this file for the kernels' arguments, so it imports nothing but unsafe.

// Tiles places an operand as the matrix unit loads it. All distances are in bytes.
type Tiles struct {
	First unsafe.Pointer
	// Row leads to a tile's next row, Step to the next tile along K, and Strip to the tile of the next 16 lines.
	Row, Step, Strip int
}

// Sums places a matrix of float32 or int32 whose rows are Row bytes apart.
type Sums struct {
	First unsafe.Pointer
	Row   int
}

// A Region is rows of memory that will be needed soon. The zero Region is empty.
type Region struct {
	First            uintptr
	Rows, Bytes, Row int // Each row has so many Bytes, and the next starts Row bytes after it.
}

// A fetcher prefetches a region, perStep bytes of one row at a time.
type fetcher struct {
	Region
	done, perStep int
}

// A run is a row or a column of blocks, each of one or two tiles by one or two.
type run struct {
	a, b          Tiles
	from, to      Sums // The sums start at zero if from is nil.
	steps, blocks int
	// These lead from one block to the next.
	aNext, bNext, sumsNext, fromNext int
	ahead                            [2]fetcher
}

// A move is the argument of the kernels that pack. Each kernel's comment says what it counts.
type move struct {
	to, from        unsafe.Pointer
	toNext, fromRow int
	rows, count     int
}
