package elementwise

import (
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/host"
)

// A plane is an address, with the bytes from one row and one column to the next.
type plane struct {
	start    unsafe.Pointer
	row, col int
}

func (p plane) at(row, col int) unsafe.Pointer { return unsafe.Add(p.start, row*p.row+col*p.col) }

func (p plane) from(row, col int) plane { return plane{p.at(row, col), p.row, p.col} }

func (p plane) transposed() plane { return plane{p.start, p.col, p.row} }

// move copies a rectangle of elements of the given size.
func move(isa host.ISA, size, rows, cols int, dst, src plane) {
	transposes := dst.col == size && src.row == size && src.col != size
	switch {
	case dst.col == size && src.col == size && cols*size >= 16:
		for row := range rows {
			copy(unsafe.Slice((*byte)(dst.at(row, 0)), cols*size), unsafe.Slice((*byte)(src.at(row, 0)), cols*size))
		}
	case transposes && transposeFast(isa, size, rows, cols, dst, src):
	case src.col == size && dst.row == size && transposeFast(isa, size, cols, rows, dst.transposed(), src.transposed()):
	case cols < 8 && rows > cols: // A short inner loop is mostly overhead.
		move(isa, size, cols, rows, dst.transposed(), src.transposed())
	case size == 1:
		moveEach[uint8](rows, cols, dst, src)
	case size == 2:
		moveEach[uint16](rows, cols, dst, src)
	case size == 4:
		moveEach[uint32](rows, cols, dst, src)
	default:
		moveEach[uint64](rows, cols, dst, src)
	}
}

func moveEach[T any](rows, cols int, dst, src plane) {
	if rows == 3 && dst.row != 0 {
		moveThreeRows[T](cols, dst, src)
		return
	}
	for row := range rows {
		to, from := dst.at(row, 0), src.at(row, 0)
		for col := range cols {
			*(*T)(unsafe.Add(to, col*dst.col)) = *(*T)(unsafe.Add(from, col*src.col))
		}
	}
}

// moveThreeRows weaves the colours of an image together, or apart, in one pass.
func moveThreeRows[T any](cols int, dst, src plane) {
	to0, to1, to2, from0, from1, from2 := dst.start, dst.at(1, 0), dst.at(2, 0), src.start, src.at(1, 0), src.at(2, 0)
	for to, from := 0, 0; cols > 0; to, from, cols = to+dst.col, from+src.col, cols-1 {
		a, b, c := *(*T)(unsafe.Add(from0, from)), *(*T)(unsafe.Add(from1, from)), *(*T)(unsafe.Add(from2, from))
		*(*T)(unsafe.Add(to0, to)), *(*T)(unsafe.Add(to1, to)), *(*T)(unsafe.Add(to2, to)) = a, b, c
	}
}
