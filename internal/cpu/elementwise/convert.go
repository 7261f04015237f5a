package elementwise

import (
	"unsafe"

	"github.com/tenon/tenon/internal/op"
)

func isFloat[T number]() bool { return T(1)/2 != 0 }

func isUnsigned[T number]() bool {
	var zero T
	return zero-1 > 0
}

// fromFloat converts as op.DType.Store does.
func fromFloat[T number](v float64) T {
	if isFloat[T]() {
		return T(v)
	}
	if !isUnsigned[T]() {
		return T(op.Truncate(v))
	}
	var u uint64
	op.Uint64.Store(unsafe.Pointer(&u), v)
	return T(u)
}

type integer interface {
	int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64
}

// load converts a window of an operand to the compute type.
func load[T number](values []T, t op.DType, p plane, w window) {
	for row := range w.rows {
		dst, src := values[row*w.cols:][:w.cols], p.at(w.row+row, w.col)
		if t == op.Bit {
			for i := range dst {
				dst[i] = T(*(*uint8)(unsafe.Add(src, (w.col+i)/8)) >> (i % 8) & 1)
			}
		} else if p.col == 0 {
			loadRow(dst[:1], t, src, 0)
			fill(dst, dst[0])
		} else {
			loadRow(dst, t, src, p.col)
		}
	}
}

func loadRow[T number](dst []T, t op.DType, src unsafe.Pointer, stride int) {
	switch {
	case t.IsFloat() && !isFloat[T]():
		for i := range dst {
			dst[i] = fromFloat[T](t.Load(unsafe.Add(src, i*stride)))
		}
	case isDense(dst, t, stride):
		copy(dst, unsafe.Slice((*T)(src), len(dst)))
	case t == op.Float16:
		for i := range dst {
			dst[i] = T(op.FromFloat16(*(*uint16)(unsafe.Add(src, i*stride))))
		}
	case t == op.BFloat16:
		for i := range dst {
			dst[i] = T(op.FromBFloat16(*(*uint16)(unsafe.Add(src, i*stride))))
		}
	case t == op.Float32:
		loadAs[float32](dst, src, stride)
	case t == op.Float64:
		loadAs[float64](dst, src, stride)
	case t == op.Int8:
		loadAs[int8](dst, src, stride)
	case t == op.Uint8 || t == op.Bool:
		loadAs[uint8](dst, src, stride)
	case t == op.Int16:
		loadAs[int16](dst, src, stride)
	case t == op.Uint16:
		loadAs[uint16](dst, src, stride)
	case t == op.Int32:
		loadAs[int32](dst, src, stride)
	case t == op.Uint32:
		loadAs[uint32](dst, src, stride)
	case t == op.Int64:
		loadAs[int64](dst, src, stride)
	default:
		loadAs[uint64](dst, src, stride)
	}
}

// isDense reports whether a row in memory has the same bytes as its values.
func isDense[T number](values []T, t op.DType, stride int) bool {
	return t.IsFloat() == isFloat[T]() && t.Size() == stride && stride == int(unsafe.Sizeof(values[0]))
}

func loadAs[E integer | float32 | float64, T number](dst []T, src unsafe.Pointer, stride int) {
	for i := range dst {
		dst[i] = T(*(*E)(unsafe.Add(src, i*stride)))
	}
}

// store converts values to a window of an operand.
func store[T number](values []T, t op.DType, p plane, w window) {
	for row := range w.rows {
		if src, dst := values[row*w.cols:][:w.cols], p.at(w.row+row, w.col); t == op.Bit {
			storeBits(src, unsafe.Slice((*uint8)(unsafe.Add(dst, w.col/8)), op.CeilDiv(w.cols, 8)))
		} else {
			storeRow(src, t, dst, p.col)
		}
	}
}

func storeBits[T number](src []T, dst []uint8) {
	clear(dst)
	for i, v := range src {
		var bit uint8
		if v != 0 {
			bit = 1
		}
		dst[i/8] |= bit << (i % 8)
	}
}

func storeRow[T number](src []T, t op.DType, dst unsafe.Pointer, stride int) {
	switch {
	case isDense(src, t, stride):
		copy(unsafe.Slice((*T)(dst), len(src)), src)
	case t == op.Float16:
		for i, v := range src {
			*(*uint16)(unsafe.Add(dst, i*stride)) = op.ToFloat16(float32(v))
		}
	case t == op.BFloat16:
		for i, v := range src {
			*(*uint16)(unsafe.Add(dst, i*stride)) = op.ToBFloat16(float32(v))
		}
	case t == op.Float32:
		storeAs[float32](src, dst, stride)
	case t == op.Float64:
		storeAs[float64](src, dst, stride)
	case t == op.Bool:
		for i, v := range src {
			*(*bool)(unsafe.Add(dst, i*stride)) = v != 0
		}
	case isFloat[T]() && t == op.Int64:
		for i, v := range src {
			*(*int64)(unsafe.Add(dst, i*stride)) = op.Truncate(float64(v))
		}
	case isFloat[T]():
		for i, v := range src {
			t.Store(unsafe.Add(dst, i*stride), float64(v))
		}
	case t.Size() == 1:
		storeAs[uint8](src, dst, stride)
	case t.Size() == 2:
		storeAs[uint16](src, dst, stride)
	case t.Size() == 4:
		storeAs[uint32](src, dst, stride)
	default:
		storeAs[uint64](src, dst, stride)
	}
}

func storeAs[E integer | float32 | float64, T number](src []T, dst unsafe.Pointer, stride int) {
	for i, v := range src {
		*(*E)(unsafe.Add(dst, i*stride)) = E(v)
	}
}
