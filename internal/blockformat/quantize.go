package blockformat

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/x448/float16"
)

// Targets lists the formats that [Format.Quantize] writes.
var Targets = []Format{F32, F16, BF16, Q80, Q40}

// Quantize fills data with a row of values, each rounded to the nearest that the format holds.
// The format is one of the [Targets]. It fails on a value that the format cannot hold.
func (f Format) Quantize(data []byte, values []float32) error {
	if f.IsFloat() {
		return f.narrowFloats(data, values)
	}
	for s := f.Spec(); len(values) > 0; data = data[s.Bytes:] {
		var block [32]float32
		values = values[copy(block[:], values):]
		if err := f.quantizeBlock(data, &block); err != nil {
			return err
		}
	}
	return nil
}

func (f Format) narrowFloats(data []byte, values []float32) error {
	for i, v := range values {
		bits := math.Float32bits(v)
		switch {
		case f == F32:
			binary.LittleEndian.PutUint32(data[4*i:], bits)
		case f == BF16 && math.IsNaN(float64(v)):
			binary.LittleEndian.PutUint16(data[2*i:], uint16(bits>>16)|0x40)
		case f == BF16:
			binary.LittleEndian.PutUint16(data[2*i:], uint16((bits+0x7fff+bits>>16&1)>>16))
		default:
			narrow := float16.Fromfloat32(v)
			if narrow.IsInf(0) && !math.IsInf(float64(v), 0) {
				return f.cannotHold(v)
			}
			binary.LittleEndian.PutUint16(data[2*i:], narrow.Bits())
		}
	}
	return nil
}

// quantizeBlock writes a block of Q8_0 or Q4_0. The value of the largest size gets the code 127, or −8.
func (f Format) quantizeBlock(data []byte, block *[32]float32) error {
	const withoutSign = 1<<31 - 1
	var peak float32
	for _, v := range block {
		if math.Float32bits(v)&withoutSign > math.Float32bits(peak)&withoutSign { // In this order, NaN is the largest.
			peak = v
		}
	}
	scale, lowest, highest := float16.Fromfloat32(peak/-8), -8, 7
	if f == Q80 {
		scale, lowest, highest = float16.Fromfloat32(max(peak, -peak)/127), -127, 127
	}
	if !scale.IsFinite() {
		return f.cannotHold(peak)
	}
	binary.LittleEndian.PutUint16(data, scale.Bits())
	var inverse float32
	if unit := scale.Float32(); unit != 0 {
		inverse = 1 / unit
	}
	code := func(i int) byte { return byte(min(max(int(float32(block[i]*inverse)+256.5)-256, lowest), highest)) }
	for i := range 16 {
		if f == Q80 {
			data[2+i], data[18+i] = code(i), code(16+i)
		} else {
			data[2+i] = (code(i) + 8) | (code(16+i)+8)<<4
		}
	}
	return nil
}

func (f Format) cannotHold(v float32) error { return fmt.Errorf("%v cannot hold the weight %v", f, v) }
