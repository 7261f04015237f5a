package blockformat

import (
	"encoding/binary"
	"fmt"
	"math"
)

// UniformName returns the name of one of the formats of ONNX's MatMulNBits, whose block has a float32 scale, a float32
// zero point if the format has them, and then the fields in order, the first in the low bits. A value is the scale
// times the field's distance from the zero point, which is otherwise the middle of the fields' range.
func UniformName(bits, length int, zeroPoints bool) string {
	if zeroPoints {
		return fmt.Sprintf("U%dZ_%d", bits, length)
	}
	return fmt.Sprintf("U%d_%d", bits, length)
}

// Uniform returns the format of 4 or 8 bits with blocks of 16, 32, 64, 128 or 256 values; see [UniformName].
func Uniform(bits, length int, zeroPoints bool) Format {
	f, _ := Named(UniformName(bits, length, zeroPoints))
	return f
}

func uniformSpecs() (all []Spec) {
	for _, bits := range []int{4, 8} {
		for length := 16; length <= 256; length *= 2 {
			all = append(all, uniformSpec(bits, length, false), uniformSpec(bits, length, true))
		}
	}
	return all
}

func uniformSpec(bits, length int, zeroPoints bool) Spec {
	header, middle := 4, 1<<(bits-1)
	if zeroPoints {
		header = 8
	}
	return Spec{
		Name: UniformName(bits, length, zeroPoints), Length: length, Bytes: header + length*bits/8, GroupLength: length,
		Bits: bits, LowestCode: -middle, HasMinima: zeroPoints, WideUnits: true,
		Unpack: func(b *Block, data []byte) {
			if b.setUnits(single(data), 0); zeroPoints {
				b.MinimumUnit = b.ScaleUnit * (float32(middle) - single(data[4:]))
			}
			if bits == 8 {
				copy(b.Fields[:length], data[header:])
				return
			}
			for i, pair := range data[header : header+length/2] {
				b.Fields[2*i], b.Fields[2*i+1] = pair&15, pair>>4
			}
		},
	}
}

func single(data []byte) float32 { return math.Float32frombits(binary.LittleEndian.Uint32(data)) }
