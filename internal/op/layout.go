package op

import (
	"fmt"
)

// MaxRank is the most axes that a tensor can have.
const MaxRank = 8

// Dims holds a size or a stride for each axis. Entries past the rank are zero.
type Dims = [MaxRank]int

// A Layout places the elements of a tensor. Strides count elements and are never negative.
type Layout struct {
	Type    DType
	Rank    int
	Shape   Dims
	Strides Dims
}

// Dense returns the row-major layout of a shape.
func Dense(t DType, shape ...int) Layout {
	l := Layout{Type: t, Rank: len(shape)}
	stride := 1
	for axis := len(shape) - 1; axis >= 0; axis-- {
		l.Shape[axis], l.Strides[axis] = shape[axis], stride
		stride *= max(shape[axis], 1)
	}
	return l
}

// ChannelsLast returns the layout of an [n, c, h, w] tensor stored as NHWC.
func ChannelsLast(t DType, n, c, h, w int) Layout {
	l := Dense(t, n, h, w, c)
	return l.Permute(0, 3, 1, 2)
}

// Dims returns the shape, sharing the layout's memory.
func (l *Layout) Dims() []int { return l.Shape[:l.Rank] }

// Len is the number of elements.
func (l *Layout) Len() int { return Product(l.Dims()) }

// Product multiplies sizes.
func Product(sizes []int) int {
	n := 1
	for _, size := range sizes {
		n *= size
	}
	return n
}

// Span is the number of elements from the first to the last, both included.
func (l *Layout) Span() int {
	span := 1
	for axis, size := range l.Dims() {
		if size == 0 {
			return 0
		}
		span += (size - 1) * l.Strides[axis]
	}
	return span
}

// Bytes is the memory that the span takes. The rows of a mask are padded to
// 128 bits, and a call may write anything there.
func (l *Layout) Bytes() int {
	if l.Type == Bit {
		return RoundUp(l.Span(), MaskAlign) / 8
	}
	return l.Span() * l.Type.Size()
}

// RoundUp returns the least multiple of step that is at least n.
func RoundUp(n, step int) int { return CeilDiv(n, step) * step }

// CeilDiv divides n, which is not negative, rounding up.
func CeilDiv(n, d int) int { return (n + d - 1) / d }

// Permute returns the layout whose axis i is l's axis order[i].
func (l *Layout) Permute(order ...int) Layout {
	p := Layout{Type: l.Type, Rank: l.Rank}
	for i, axis := range order {
		p.Shape[i], p.Strides[i] = l.Shape[axis], l.Strides[axis]
	}
	return p
}

// SamePlaces reports whether two layouts put each element at the same offset.
func (l *Layout) SamePlaces(other *Layout) bool {
	if l.Rank != other.Rank || l.Shape != other.Shape {
		return false
	}
	for axis, size := range l.Dims() {
		if size > 1 && l.Strides[axis] != other.Strides[axis] {
			return l.Len() == 0
		}
	}
	return true
}

// IsDense reports whether the layout is row-major with no gaps.
func (l *Layout) IsDense() bool {
	dense := Dense(l.Type, l.Dims()...)
	return l.SamePlaces(&dense)
}

// Order returns the axes from the largest stride to the smallest. An axis whose
// stride says nothing (size 1, or broadcast) stays where it is.
func (l *Layout) Order() (order Dims) {
	for i := range l.Rank {
		order[i] = i
	}
	telling := func(axis int) bool { return l.Shape[axis] > 1 && l.Strides[axis] > 0 }
	for i := range l.Rank {
		for j := i + 1; j < l.Rank; j++ {
			if a, b := order[i], order[j]; telling(a) && telling(b) && l.Strides[b] > l.Strides[a] {
				order[i], order[j] = b, a
			}
		}
	}
	return order
}

// Packed returns a layout with no gaps, of type t, whose axes lie in l's order.
func (l *Layout) Packed(t DType) Layout {
	p, order, stride := Layout{Type: t, Rank: l.Rank, Shape: l.Shape}, l.Order(), 1
	for i := l.Rank - 1; i >= 0; i-- {
		p.Strides[order[i]] = stride
		stride *= max(l.Shape[order[i]], 1)
	}
	return p
}

// Broadcast returns l stretched to shape with strides of 0, if it can be.
func (l *Layout) Broadcast(shape []int) (Layout, bool) {
	b := Layout{Type: l.Type, Rank: len(shape)}
	lead := len(shape) - l.Rank
	if lead < 0 {
		return b, false
	}
	copy(b.Shape[:], shape)
	for axis, size := range l.Dims() {
		if size == shape[lead+axis] {
			b.Strides[lead+axis] = l.Strides[axis]
		} else if size != 1 {
			return b, false
		}
	}
	return b, true
}

// Reshape returns a layout of the same memory under another shape with as many
// elements, if strides can express it.
func (l *Layout) Reshape(shape []int) (Layout, bool) {
	r := Dense(l.Type, shape...)
	if l.Len() <= 1 {
		return r, true
	}
	// Walk both shapes from the last axis. A run is a stretch of l with one stride.
	from, run, stride := l.Rank-1, 1, 1
	for axis := r.Rank - 1; axis >= 0; axis-- {
		for run%shape[axis] != 0 {
			switch {
			case from < 0:
				return r, false
			case l.Shape[from] == 1:
			case run == 1:
				run, stride = l.Shape[from], l.Strides[from]
			case l.Strides[from] == stride*run:
				run *= l.Shape[from]
			default:
				return r, false
			}
			from--
		}
		r.Strides[axis] = stride
		run, stride = run/shape[axis], stride*shape[axis]
	}
	return r, true
}

// Offsets calls visit with the offset of each element, in row-major order.
func (l *Layout) Offsets(visit func(offset int)) {
	var index Dims
	for n, offset := l.Len(), 0; n > 0; n-- {
		visit(offset)
		for axis := l.Rank - 1; axis >= 0; axis-- {
			offset += l.Strides[axis]
			if index[axis]++; index[axis] < l.Shape[axis] {
				break
			}
			offset -= index[axis] * l.Strides[axis]
			index[axis] = 0
		}
	}
}

// String spells the type and the shape, as in "float32[2 3]".
func (l Layout) String() string { return fmt.Sprintf("%v%v", l.Type, l.Dims()) }

// collapse drops axes of size 1 and merges neighbours that every operand walks
// as one. It edits shape and strides in place, and returns the new rank.
func collapse(rank int, shape *Dims, strides []Dims) int {
	kept := 0
	for axis := range rank {
		if shape[axis] == 1 {
			continue
		}
		merges := kept > 0
		for i := 0; merges && i < len(strides); i++ {
			merges = strides[i][kept-1] == strides[i][axis]*shape[axis]
		}
		if merges {
			shape[kept-1] *= shape[axis]
		} else {
			shape[kept] = shape[axis]
			kept++
		}
		for i := range strides {
			strides[i][kept-1] = strides[i][axis]
		}
	}
	clear(shape[kept:])
	for i := range strides {
		clear(strides[i][kept:])
	}
	return kept
}
