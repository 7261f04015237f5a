// Package blockformat describes the formats that store weights in blocks of small integer codes.
// It widens them to float32, and quantises floats to some of them.
package blockformat

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
)

// A Format is one way to store a row of values, as a run of blocks. The last block may be partly unused.
type Format uint8

// The formats with names of their own. [Uniform] gives the rest.
const (
	F32 Format = iota + 1
	F16
	BF16
	Q40
	Q41
	Q50
	Q51
	Q80
	Q2K
	Q3K
	Q4K
	Q5K
	Q6K
	IQ4NL
	IQ4XS
)

// A Spec describes a format. A block is made of groups, and a value is its group's scale times
// its code, plus the group's minimum if there is one. A float format has blocks of one value, and no codes.
type Spec struct {
	Name        string
	Length      int // values in a block
	Bytes       int // bytes in a block
	GroupLength int // values that share a scale
	// A block stores each code as an unsigned field of Bits bits. The code is the field plus LowestCode, or,
	// in a Nonlinear format, the field's entry in NonlinearCodes.
	Bits, LowestCode int
	Nonlinear        bool
	HasMinima        bool
	// WideUnits says that a block's units need float32. Otherwise float16 holds them exactly.
	WideUnits bool
	// Unpack reads the block at the start of data. It sets only the parts of b that the format uses,
	// and is nil for a float format.
	Unpack func(b *Block, data []byte)
}

// A Block holds an unpacked block of any format. A group's scale is ScaleUnit times its entry in
// ScaleMultiples, and its minimum is made likewise. In a block of one group, the multiples are 1.
type Block struct {
	Fields                           [256]uint8
	ScaleUnit, MinimumUnit           float32
	ScaleMultiples, MinimumMultiples [16]int8
}

// NonlinearCodes are the codes that the fields of IQ4_NL and IQ4_XS stand for.
var NonlinearCodes = [16]int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}

var specs = append([]Spec{
	F32:   {Name: "F32", Length: 1, Bytes: 4},
	F16:   {Name: "F16", Length: 1, Bytes: 2},
	BF16:  {Name: "BF16", Length: 1, Bytes: 2},
	Q40:   {Name: "Q4_0", Length: 32, Bytes: 18, GroupLength: 32, Bits: 4, LowestCode: -8, Unpack: unpackQ40},
	Q41:   {Name: "Q4_1", Length: 32, Bytes: 20, GroupLength: 32, Bits: 4, HasMinima: true, Unpack: unpackQ41},
	Q50:   {Name: "Q5_0", Length: 32, Bytes: 22, GroupLength: 32, Bits: 5, LowestCode: -16, Unpack: unpackQ50},
	Q51:   {Name: "Q5_1", Length: 32, Bytes: 24, GroupLength: 32, Bits: 5, HasMinima: true, Unpack: unpackQ51},
	Q80:   {Name: "Q8_0", Length: 32, Bytes: 34, GroupLength: 32, Bits: 8, LowestCode: -128, Unpack: unpackQ80},
	Q2K:   {Name: "Q2_K", Length: 256, Bytes: 84, GroupLength: 16, Bits: 2, HasMinima: true, Unpack: unpackQ2K},
	Q3K:   {Name: "Q3_K", Length: 256, Bytes: 110, GroupLength: 16, Bits: 3, LowestCode: -4, Unpack: unpackQ3K},
	Q4K:   {Name: "Q4_K", Length: 256, Bytes: 144, GroupLength: 32, Bits: 4, HasMinima: true, Unpack: unpackQ4K},
	Q5K:   {Name: "Q5_K", Length: 256, Bytes: 176, GroupLength: 32, Bits: 5, HasMinima: true, Unpack: unpackQ5K},
	Q6K:   {Name: "Q6_K", Length: 256, Bytes: 210, GroupLength: 16, Bits: 6, LowestCode: -32, Unpack: unpackQ6K},
	IQ4NL: {Name: "IQ4_NL", Length: 32, Bytes: 18, GroupLength: 32, Bits: 4, Nonlinear: true, Unpack: unpackQ40},
	IQ4XS: {Name: "IQ4_XS", Length: 256, Bytes: 136, GroupLength: 32, Bits: 4, Nonlinear: true, Unpack: unpackIQ4XS},
}, uniformSpecs()...)

// All lists every format.
func All() (formats []Format) {
	for f := F32; int(f) < len(specs); f++ {
		formats = append(formats, f)
	}
	return formats
}

// Named returns the format with a name, and reports whether there is one.
func Named(name string) (Format, bool) {
	i := slices.IndexFunc(specs[F32:], func(s Spec) bool { return s.Name == name })
	return F32 + Format(i), i >= 0
}

// Spec returns the format's description, which must not be changed.
func (f Format) Spec() *Spec { return &specs[f] }

// IsFloat reports whether the format stores plain floats.
func (f Format) IsFloat() bool { return f >= F32 && f <= BF16 }

// RowBytes returns the size of a row of so many values.
func (f Format) RowBytes(values int) int {
	s := f.Spec()
	return (values + s.Length - 1) / s.Length * s.Bytes
}

func (f Format) String() string {
	if f < F32 || int(f) >= len(specs) {
		return fmt.Sprintf("Format(%d)", uint8(f))
	}
	return f.Spec().Name
}

// Code returns the code that a field stands for.
func (s *Spec) Code(field uint8) int {
	if s.Nonlinear {
		return int(NonlinearCodes[field])
	}
	return int(field) + s.LowestCode
}

// Widen fills values from the start of a row's blocks.
func (f Format) Widen(values []float32, data []byte) {
	if f.IsFloat() {
		f.widenFloats(values, data)
		return
	}
	var b Block
	for s := f.Spec(); len(values) > 0; values, data = values[min(s.Length, len(values)):], data[s.Bytes:] {
		s.Unpack(&b, data)
		for start := 0; start < min(s.Length, len(values)); start += s.GroupLength {
			// The conversions keep the compiler from fusing a product with the sum, which would round differently.
			scale := b.ScaleUnit * float32(b.ScaleMultiples[start/s.GroupLength])
			minimum := float32(b.MinimumUnit * float32(b.MinimumMultiples[start/s.GroupLength]))
			for i := start; i < min(start+s.GroupLength, len(values)); i++ {
				if values[i] = float32(scale * float32(s.Code(b.Fields[i]))); s.HasMinima {
					values[i] += minimum
				}
			}
		}
	}
}

func (f Format) widenFloats(values []float32, data []byte) {
	for i := range values {
		switch f {
		case F32:
			values[i] = single(data[4*i:])
		case F16:
			values[i] = half(data[2*i:])
		default:
			values[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(data[2*i:])) << 16)
		}
	}
}
