package matmul

import (
	"cmp"
	"unsafe"

	"github.com/tenon/tenon/internal/op"
)

type (
	accumulator interface{ float32 | float64 | int32 }
	element     interface {
		accumulator | int8 | uint8 | int16 | uint16
	}
)

// portableSide is the rows, and the columns, of a portable tile.
const portableSide = 4

var onesF32, onesF64 = repeated(float32(1)), repeated(float64(1))

var (
	portableI8      = &format{size: 1, packed: 4, convert: cast[int8, int32]}
	portableKernels = map[op.DType]*kernelSet{
		op.Float32:  portableSet[float32](op.Float32, unchanged[float32](), nil),
		op.Float64:  portableSet[float64](op.Float64, unchanged[float64](), nil),
		op.Float16:  portableSet[float32](op.Float32, &format{size: 2, packed: 4, convert: widenFloat16}, nil),
		op.BFloat16: portableSet[float32](op.Float32, &format{size: 2, packed: 4, convert: widenBFloat16}, nil),
		op.Int8:     portableSet[int32](op.Int32, portableI8, nil),
		op.Uint8:    portableSet[int32](op.Int32, &format{size: 1, packed: 4, convert: cast[uint8, int32]}, portableI8),
	}
)

// portableSet takes nil for a format of B that is A's.
func portableSet[T accumulator](sum op.DType, a, b *format) *kernelSet {
	k := &kernelSet{
		name: "words", sum: sum, word: sum.Size(), group: 1, a: a, b: cmp.Or(b, a), transpose: portableTranspose[T], ones: onesF32,
		vectorUnit: &vectorUnit{vectorBytes: portableSide * sum.Size(), depth: 256, blockBytes: 128 << 10},
	}
	if sum == op.Float64 {
		k.ones = onesF64
	}
	for rows := 1; rows <= portableSide; rows++ {
		k.tiles = append(k.tiles, []func(*strip){func(s *strip) { portableTiles[T](s, rows) }})
	}
	return k
}

func get[T element](p unsafe.Pointer, bytes int) T { return *(*T)(unsafe.Add(p, bytes)) }

func portableTiles[T accumulator](s *strip, rows int) {
	size, cols := int(unsafe.Sizeof(T(0))), portableSide
	if s.flags&ragged != 0 {
		cols = s.lastLanes
	}
	for ; s.tiles > 0; s.tiles-- {
		for row := 0; row < rows; row += 2 {
			var sums [2][portableSide]T
			if s.steps > 0 {
				sums = twoRows[T](s, row, min(row+1, rows-1), cols)
			}
			for i := range min(2, rows-row) {
				finishRow(s, row+i, sums[i][:cols])
			}
		}
		s.bOffset += s.bPanel
		s.column += portableSide * size
	}
}

// twoRows keeps eight sums, which leaves room in the registers of every processor.
// It repeats the last column of a ragged tile.
func twoRows[T accumulator](s *strip, upper, lower, cols int) [2][portableSide]T {
	size := int(unsafe.Sizeof(T(0)))
	a0, a1, b := unsafe.Add(s.a, upper*s.aRow), unsafe.Add(s.a, lower*s.aRow), unsafe.Add(s.b, s.bOffset)
	j1, j2, j3 := min(1, cols-1)*size, min(2, cols-1)*size, (cols-1)*size
	var u0, u1, u2, u3, l0, l1, l2, l3 T
	for step, i, j := s.steps, 0, 0; step > 0; step, i, j = step-1, i+s.aStep, j+s.bStep {
		x, y, row := get[T](a0, i), get[T](a1, i), unsafe.Add(b, j)
		w := get[T](row, 0)
		u0, l0 = u0+x*w, l0+y*w
		w = get[T](row, j1)
		u1, l1 = u1+x*w, l1+y*w
		w = get[T](row, j2)
		u2, l2 = u2+x*w, l2+y*w
		w = get[T](row, j3)
		u3, l3 = u3+x*w, l3+y*w
	}
	return [2][portableSide]T{{u0, u1, u2, u3}, {l0, l1, l2, l3}}
}

func finishRow[T accumulator](s *strip, row int, sums []T) {
	for j, v := range sums {
		at := s.column + j*int(unsafe.Sizeof(v))
		if s.flags&addPartial != 0 {
			v += get[T](s.partial, row*s.partialRow+at)
		}
		if s.flags&scale != 0 {
			v *= T(s.alpha64)
		}
		if s.flags&addBias != 0 {
			v += get[T](s.bias, row*s.biasRow+at)
		}
		if s.flags&addResidual != 0 {
			v += get[T](s.residual, row*s.residualRow+at)
		}
		if s.flags&rectify != 0 && v < 0 {
			v = 0
		}
		c := (*T)(unsafe.Add(s.c, row*s.cRow+at))
		if s.flags&addOld != 0 {
			v += *c
		}
		*c = v
	}
}

func portableTranspose[T accumulator](m *move) {
	size := int(unsafe.Sizeof(T(0)))
	for i := range m.count {
		to := (*[portableSide]T)(unsafe.Add(m.to, i*m.toRow))
		for line := range to {
			to[line] = get[T](m.from, line*m.fromRow+i*size)
		}
	}
}

// portableDots returns nil for the half types, which are better widened once.
func portableDots(a, b op.DType) *dotSet {
	set := func(one, four func(*dots)) *dotSet {
		return &dotSet{a: portableKernels[a].a, kernels: [][]func(*dots){{one, four}}}
	}
	switch b {
	case op.Float32:
		return set(portableDot[float32, float32](1), portableDot[float32, float32](dotCols))
	case op.Float64:
		return set(portableDot[float64, float64](1), portableDot[float64, float64](dotCols))
	case op.Int8:
		return set(portableDot[int32, int8](1), portableDot[int32, int8](dotCols))
	case op.Uint8:
		return set(portableDot[int32, uint8](1), portableDot[int32, uint8](dotCols))
	default:
		return nil
	}
}

func portableDot[T accumulator, B element](cols int) func(*dots) {
	return func(d *dots) {
		a, size := unsafe.Slice((*T)(d.a), d.length), int(unsafe.Sizeof(T(0)))
		for group := range d.groups {
			for j := range cols {
				b := unsafe.Slice((*B)(unsafe.Add(d.b, group*d.bCol+j*d.bApart)), len(a))
				*(*T)(unsafe.Add(d.sums, group*size+j*d.sumsApart)) += dot(a, b)
			}
		}
	}
}

func dot[T accumulator, B element](a []T, b []B) T {
	var s0, s1, s2, s3 T
	i := 0
	for ; i+4 <= len(a); i += 4 {
		x, y := (*[4]T)(a[i:]), (*[4]B)(b[i:])
		s0, s1, s2, s3 = s0+x[0]*T(y[0]), s1+x[1]*T(y[1]), s2+x[2]*T(y[2]), s3+x[3]*T(y[3])
	}
	for ; i < len(a); i++ {
		s0 += a[i] * T(b[i])
	}
	return (s0 + s1) + (s2 + s3)
}
