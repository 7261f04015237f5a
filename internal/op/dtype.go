package op

import (
	"fmt"
	"math"
	"unsafe"
)

// A DType is an element type.
type DType uint8

// The element types. A Bool is one byte, 0 or 1.
const (
	Invalid DType = iota
	Bool
	Int8
	Uint8
	Int16
	Uint16
	Int32
	Uint32
	Int64
	Uint64
	Float16
	BFloat16
	Float32
	Float64
	// Bit is the type of a ReLU mask alone: element i is bit i%8 of byte i/8.
	Bit
)

var dtypes = [...]struct {
	name string
	size int
}{
	{"invalid", 0}, {"bool", 1}, {"int8", 1}, {"uint8", 1}, {"int16", 2}, {"uint16", 2}, {"int32", 4}, {"uint32", 4},
	{"int64", 8}, {"uint64", 8}, {"float16", 2}, {"bfloat16", 2}, {"float32", 4}, {"float64", 8}, {"bit", 0},
}

func (t DType) String() string {
	if t > Bit {
		return fmt.Sprintf("DType(%d)", uint8(t))
	}
	return dtypes[t].name
}

// Size is the number of bytes in an element.
func (t DType) Size() int { return dtypes[t].size }

// IsElement reports whether a tensor can have this type.
func (t DType) IsElement() bool { return t >= Bool && t <= Float64 }

// IsFloat reports whether t is one of the four float types.
func (t DType) IsFloat() bool { return t >= Float16 && t <= Float64 }

// IsHalf reports whether t is float16 or bfloat16.
func (t DType) IsHalf() bool { return t == Float16 || t == BFloat16 }

// Wide is the type in which arithmetic on t is done: float32, float64, int64 or uint64.
func (t DType) Wide() DType {
	switch {
	case t == Float64 || t == Uint64:
		return t
	case t.IsFloat():
		return Float32
	default:
		return Int64
	}
}

// Load reads the element at p.
func (t DType) Load(p unsafe.Pointer) float64 {
	switch t {
	case Float16:
		return float64(FromFloat16(*(*uint16)(p)))
	case BFloat16:
		return float64(FromBFloat16(*(*uint16)(p)))
	case Float32:
		return float64(*(*float32)(p))
	case Float64:
		return *(*float64)(p)
	case Uint64:
		return float64(*(*uint64)(p))
	default:
		return float64(t.LoadInt(p))
	}
}

// LoadInt reads the integer or bool at p. A uint64 keeps its bits.
func (t DType) LoadInt(p unsafe.Pointer) int64 {
	switch t {
	case Int8:
		return int64(*(*int8)(p))
	case Bool, Uint8:
		return int64(*(*uint8)(p))
	case Int16:
		return int64(*(*int16)(p))
	case Uint16:
		return int64(*(*uint16)(p))
	case Int32:
		return int64(*(*int32)(p))
	case Uint32:
		return int64(*(*uint32)(p))
	default:
		return *(*int64)(p)
	}
}

// Store writes v at p. Floats round to nearest even, the half types by way of
// float32. Integers go through Truncate and wrap. A bool is whether v is not 0.
func (t DType) Store(p unsafe.Pointer, v float64) {
	switch {
	case t == Float16:
		*(*uint16)(p) = ToFloat16(float32(v))
	case t == BFloat16:
		*(*uint16)(p) = ToBFloat16(float32(v))
	case t == Float32:
		*(*float32)(p) = float32(v)
	case t == Float64:
		*(*float64)(p) = v
	case t == Bool:
		*(*bool)(p) = v != 0
	case t == Uint64 && v >= 1<<64:
		*(*uint64)(p) = math.MaxUint64
	case t == Uint64 && v >= 1<<63:
		*(*uint64)(p) = uint64(v)
	default:
		t.StoreInt(p, Truncate(v))
	}
}

// StoreInt writes the low bits of v as the integer at p, or whether it is not 0 as a bool.
func (t DType) StoreInt(p unsafe.Pointer, v int64) {
	switch t {
	case Bool:
		*(*bool)(p) = v != 0
	case Int8, Uint8:
		*(*int8)(p) = int8(v)
	case Int16, Uint16:
		*(*int16)(p) = int16(v)
	case Int32, Uint32:
		*(*int32)(p) = int32(v)
	default:
		*(*int64)(p) = v
	}
}

// Truncate rounds v towards zero. It saturates, and gives 0 for NaN, so that
// every machine agrees.
func Truncate(v float64) int64 {
	switch {
	case math.IsNaN(v):
		return 0
	case v >= 1<<63:
		return math.MaxInt64
	case v <= -(1 << 63):
		return math.MinInt64
	default:
		return int64(v)
	}
}
