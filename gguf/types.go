package gguf

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/tenon/tenon/internal/blockformat"
)

// A Type is the way that a tensor's values are stored, by its number in the file.
type Type uint32

// The plain types. Every other type stores blocks, and is known by its name, such as "Q4_K".
const (
	F32  Type = 0
	F16  Type = 1
	I8   Type = 24
	I16  Type = 25
	I32  Type = 26
	I64  Type = 27
	F64  Type = 28
	BF16 Type = 30
)

// String returns the name that llama.cpp gives the type.
func (t Type) String() string {
	if l, known := layouts[t]; known {
		return l.name
	}
	return fmt.Sprintf("type %d", uint32(t))
}

// Block returns the number of values in one block of the type, and the block's size in bytes.
// A plain type has blocks of one value. Both are 0 for an unknown type.
func (t Type) Block() (values, bytes int) { return layouts[t].length, layouts[t].bytes }

type layout struct {
	name          string
	length, bytes int                                 // of a block
	widen         func(values []float32, data []byte) // nil if only the raw bytes can be read
}

var littleEndian = binary.LittleEndian

var blockFormats = map[Type]blockformat.Format{
	F32: blockformat.F32, F16: blockformat.F16, BF16: blockformat.BF16,
	2: blockformat.Q40, 3: blockformat.Q41, 6: blockformat.Q50, 7: blockformat.Q51, 8: blockformat.Q80,
	10: blockformat.Q2K, 11: blockformat.Q3K, 12: blockformat.Q4K, 13: blockformat.Q5K, 14: blockformat.Q6K,
	20: blockformat.IQ4NL, 23: blockformat.IQ4XS,
}

var layouts = func() map[Type]layout {
	all := map[Type]layout{
		F64: plain("F64", 8, func(b []byte) float32 { return float32(math.Float64frombits(littleEndian.Uint64(b))) }),
		I8:  plain("I8", 1, func(b []byte) float32 { return float32(int8(b[0])) }),
		I16: plain("I16", 2, func(b []byte) float32 { return float32(int16(littleEndian.Uint16(b))) }),
		I32: plain("I32", 4, func(b []byte) float32 { return float32(int32(littleEndian.Uint32(b))) }),
		I64: plain("I64", 8, func(b []byte) float32 { return float32(int64(littleEndian.Uint64(b))) }),
		15:  {"Q8_K", 256, 292, nil},
		16:  {"IQ2_XXS", 256, 66, nil},
		17:  {"IQ2_XS", 256, 74, nil},
		18:  {"IQ3_XXS", 256, 98, nil},
		19:  {"IQ1_S", 256, 50, nil},
		21:  {"IQ3_S", 256, 110, nil},
		22:  {"IQ2_S", 256, 82, nil},
		29:  {"IQ1_M", 256, 56, nil},
		34:  {"TQ1_0", 256, 54, nil},
		35:  {"TQ2_0", 256, 66, nil},
		39:  {"MXFP4", 32, 17, nil},
		40:  {"NVFP4", 64, 36, nil},
		41:  {"Q1_0", 128, 18, nil},
	}
	for t, f := range blockFormats {
		all[t] = layout{f.String(), f.Spec().Length, f.Spec().Bytes, f.Widen}
	}
	return all
}()

func plain(name string, bytes int, read func([]byte) float32) layout {
	return layout{name, 1, bytes, func(values []float32, data []byte) {
		for i := range values {
			values[i] = read(data[i*bytes:])
		}
	}}
}
