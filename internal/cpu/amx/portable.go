package amx

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/op"
)

// portableKernels have the contract of the assembly, and touch the same memory.
func portableKernels(a op.DType) *kernels {
	switch a {
	case op.Int8:
		return imitate(addBytes[int8])
	case op.Uint8:
		return imitate(addBytes[uint8])
	default:
		return imitate(addBFloat16)
	}
}

// A tile holds elements of any type.
type tile [Side][Side]uint32

func (t *tile) load(first unsafe.Pointer, row int) {
	for i := range t {
		t[i] = *(*[Side]uint32)(unsafe.Add(first, i*row))
	}
}

func imitate(add func(sums tile, a, b Tiles) tile) *kernels {
	var k kernels
	for shape := range k[0] {
		rows, columns := 1+shape/2, 1+shape%2
		k[0][shape] = func(r run) {
			for i := range r.blocks * rows * columns {
				block, row, column := i/(rows*columns), i/columns%rows*Side, i%columns*Side
				var sums tile
				if r.from.First != nil {
					sums.load(unsafe.Add(r.from.From(row, column).First, block*r.fromNext), r.from.Row)
				}
				for step := range r.steps {
					a, b := r.a.From(row, step), r.b.From(column, step)
					a.First, b.First = unsafe.Add(a.First, block*r.aNext), unsafe.Add(b.First, block*r.bNext)
					sums = add(sums, a, b)
				}
				for i := range sums {
					*(*[Side]uint32)(unsafe.Add(r.to.From(row+i, column).First, block*r.sumsNext)) = sums[i]
				}
			}
		}
	}
	k[1] = k[0]
	return &k
}

func addBytes[A int8 | uint8](sums tile, a, b Tiles) tile {
	for i := range sums {
		for word, x := range (*[Side][4]A)(unsafe.Add(a.First, i*a.Row)) {
			x0, x1, x2, x3, y := int32(x[0]), int32(x[1]), int32(x[2]), int32(x[3]), (*[Side][4]int8)(unsafe.Add(b.First, word*b.Row))
			for j := 0; j < Side && x0|x1|x2|x3 != 0; j++ {
				sums[i][j] += uint32(x0*int32(y[j][0]) + x1*int32(y[j][1]) + x2*int32(y[j][2]) + x3*int32(y[j][3]))
			}
		}
	}
	return sums
}

// addBFloat16 sums the even and the odd terms of a step apart, as the unit does, and then adds both to the sum.
func addBFloat16(sums tile, a, b Tiles) tile {
	var y [Side][Side][2]float32
	for word := range y {
		for j, pair := range (*[Side]uint32)(unsafe.Add(b.First, word*b.Row)) {
			y[word][j] = [2]float32{flushed(pair << 16), flushed(pair &^ 0xffff)}
		}
	}
	for i := range sums {
		var terms [Side][2]float32
		for word, pair := range (*[Side]uint32)(unsafe.Add(a.First, i*a.Row)) {
			even, odd, row := flushed(pair<<16), flushed(pair&^0xffff), &y[word]
			for j := range terms {
				terms[j][0] += even * row[j][0]
				terms[j][1] += odd * row[j][1]
			}
		}
		for j, t := range terms {
			sums[i][j] = math.Float32bits(flushed(math.Float32bits(flushed(sums[i][j]) + (t[0] + t[1]))))
		}
	}
	return sums
}

// flushed returns a float32, or a zero of its sign if it is subnormal.
func flushed(bits uint32) float32 {
	const sign, exponent = 1 << 31, 0xff << 23
	if bits&exponent == 0 {
		bits &= sign
	}
	return math.Float32frombits(bits)
}
