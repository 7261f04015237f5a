package panel

import (
	"math"

	"github.com/x448/float16"

	"github.com/tenon/tenon/internal/blockformat"
)

// WidenRow fills values from one row of a panel's first blocks, bit for bit as blockformat does.
func (l *Layout) WidenRow(values []float32, panel []byte, row int) {
	if l.Float != 0 {
		l.widenFloats(values, panel, row)
		return
	}
	blockBytes, firstChunk, chunkBytes, groups := l.BlockBytes(), l.FirstChunk(), l.ChunkBytes(), l.Groups()
	for ; len(values) > 0; panel = panel[blockBytes:] {
		for i := range l.Chunks {
			chunk := panel[firstChunk+i*chunkBytes:]
			fields := l.fields(chunk[4*row:])
			for group := range groups {
				count := min(l.GroupLength, len(values))
				l.widenGroup(values[:count], fields[group*l.GroupLength:], l.factor(panel, chunk, group, Scale, row), l.factor(panel, chunk, group, Minimum, row))
				values = values[count:]
			}
		}
	}
}

func (l *Layout) widenGroup(values []float32, fields []byte, scale, minimum float32) {
	if fields = fields[:len(values)]; l.Nonlinear {
		for i, field := range fields {
			values[i] = scale * float32(blockformat.NonlinearCodes[field&15])
		}
		return
	}
	if !l.HasMinima {
		minimum = math.Float32frombits(1 << 31) // Adding −0 changes no value, not even a zero's sign.
	}
	lowest := l.LowestCode
	for i, field := range fields {
		// The conversion keeps the compiler from fusing the product with the sum, which would round differently.
		values[i] = float32(scale*float32(int(field)+lowest)) + minimum
	}
}

// fields reads one row's lane of each line of a chunk.
func (l *Layout) fields(lanes []byte) (fields [ChunkLength]byte) {
	line := l.LineBytes()
	for _, p := range l.Pieces() {
		quad := fields[p.Quad&7*4:]
		little.PutUint32(quad, little.Uint32(quad)|little.Uint32(lanes[p.Line*line:])>>(p.From&7)<<(p.To&7)&p.Mask())
	}
	return fields
}

func (l *Layout) factor(block, chunk []byte, group int, f Factor, row int) float32 {
	switch {
	case f == Minimum && !l.HasMinima:
		return 0
	case l.MultipleBits == 0:
		return l.unit(block[l.Units(group, f):], row)
	}
	multiple := chunk[l.Multiples(group, f)+row]
	if l.MultipleBits == 4 {
		multiple = multiple >> (4 * f) & 15
	}
	return l.unit(block[l.Units(0, f):], row) * float32(int8(multiple))
}

func (l *Layout) unit(units []byte, row int) float32 {
	if l.WideUnits {
		return math.Float32frombits(little.Uint32(units[4*row:]))
	}
	return float16.Frombits(little.Uint16(units[2*row:])).Float32()
}

func (l *Layout) widenFloats(values []float32, panel []byte, row int) {
	switch line := l.LineBytes(); l.Float {
	case blockformat.F32:
		for i := range values {
			values[i] = math.Float32frombits(little.Uint32(panel[i*line+4*row:]))
		}
	case blockformat.F16:
		for i := range values {
			values[i] = float16.Frombits(little.Uint16(panel[i*line/2+2*row:])).Float32()
		}
	default:
		for i := range values {
			values[i] = math.Float32frombits(uint32(little.Uint16(panel[i>>1*line+4*row+i&1*2:])) << 16)
		}
	}
}
