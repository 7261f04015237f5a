package pool

import (
	"unsafe"

	"github.com/tenon/tenon/internal/op"
)

// A kernelSet is the code for one instruction set, one type and one type of argmax.
type kernelSet struct {
	maximum func(strip)
	route   func(strip) // sums the taps whose argmax names them: the maximum's gradient
	average func(strip)
}

type (
	float  interface{ float32 | float64 }
	number interface{ uint8 | int32 }
)

func portableKernels(sum, argmax op.DType) kernelSet {
	switch {
	case sum == op.Float32 && argmax == op.Uint8:
		return portable[float32, uint8]()
	case sum == op.Float32:
		return portable[float32, int32]()
	case argmax == op.Uint8:
		return portable[float64, uint8]()
	default:
		return portable[float64, int32]()
	}
}

func portable[T float, N number]() kernelSet {
	return kernelSet{maximumPortable[T, N], routePortable[T, N], averagePortable[T]}
}

// pixel returns the channels that start at an element.
func pixel[T any](p unsafe.Pointer, at, channels int) []T {
	var zero T
	return unsafe.Slice((*T)(unsafe.Add(p, at*int(unsafe.Sizeof(zero)))), channels)
}

// each calls visit with the offset and the number of every tap of a pixel, in order.
func (s *strip) each(i int, visit func(at, tap int)) {
	for row := range s.rows.count {
		for col := range s.cols.count {
			visit(i*s.srcStep+row*s.rows.srcStep+col*s.cols.srcStep, s.firstTap+row*s.rows.tapStep+col*s.cols.tapStep)
		}
	}
}

func maximumPortable[T float, N number](s strip) {
	for i := range s.pixels {
		best := pixel[T](s.dst, i*s.dstStep, s.channels)
		var winners []N
		if s.argmax != nil {
			winners = pixel[N](s.argmax, i*s.dstStep, s.channels)
		}
		s.each(i, func(at, tap int) {
			for c, v := range pixel[T](s.src, at, s.channels) {
				if old := best[c]; tap == s.firstTap || v > old || v != v && old == old {
					best[c] = v
					if winners != nil {
						winners[c] = N(tap)
					}
				}
			}
		})
		for c := range winners {
			if s.afterReLU && best[c] <= 0 {
				winners[c] = N(s.noTap)
			}
		}
	}
}

func routePortable[T float, N number](s strip) {
	for i := range s.pixels {
		sums := pixel[T](s.dst, i*s.dstStep, s.channels)
		clear(sums)
		s.each(i, func(at, tap int) {
			values := pixel[T](s.src, at, s.channels)
			for c, winner := range pixel[N](s.argmax, at, s.channels) {
				if winner == N(tap) {
					sums[c] += values[c]
				}
			}
		})
	}
}

// averagePortable sums a few channels at a time in float64, which keeps a large window accurate.
func averagePortable[T float](s strip) {
	const block = 16
	for i := range s.pixels {
		for first := 0; first < s.channels; first += block {
			var all [block]float64
			sums := all[:min(block, s.channels-first)]
			s.each(i, func(at, _ int) {
				for c, v := range pixel[T](s.src, at+first, len(sums)) {
					sums[c] += float64(v)
				}
			})
			averages := pixel[T](s.dst, i*s.dstStep+first, len(sums))
			for c, sum := range sums {
				averages[c] = T(sum / s.divisor)
			}
		}
	}
}
