package gpu

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"

	"github.com/tenon/tenon/internal/blockformat"
	"github.com/tenon/tenon/internal/op"
)

// blockLayout is the form in which the GPU holds block-quantised weights. kernels/block_format.cuh describes it.
type blockLayout struct{}

const (
	blockTileRows    = 16
	blockStepColumns = 128
	blockLaneColumns = 32
)

// A codedLayout gives the sizes in the layout of a format that has codes. It mirrors block_format.cuh's Coded.
type codedLayout struct {
	*blockformat.Spec
	lowBits, highBits int  // the two planes that a field is cut into
	twoLevel          bool // a block has several groups, whose scales are multiples of its units
	groups            int  // in one row of a step
	recordBytes       int  // for a group's scale and minimum
	headerBytes       int
	stepBytes         int
}

func newCodedLayout(f blockformat.Format) codedLayout {
	l := codedLayout{Spec: f.Spec()}
	l.lowBits = 1 << (ceilLog2(l.Bits+1) - 1)
	l.highBits, l.twoLevel = l.Bits-l.lowBits, l.GroupLength < l.Length
	l.groups = op.CeilDiv(blockStepColumns, l.GroupLength)
	numbers := 1 + oneIf(l.HasMinima)
	switch {
	case l.twoLevel && l.Bits == 2:
		l.recordBytes, l.headerBytes = 1, blockTileRows*2*numbers
	case l.twoLevel:
		l.recordBytes, l.headerBytes = numbers, blockTileRows*2*numbers
	case l.WideUnits:
		l.recordBytes = 4 * numbers
	default:
		l.recordBytes = 2 * numbers
	}
	l.stepBytes = blockTileRows * (blockStepColumns*l.Bits/8 + l.groups*l.recordBytes)
	return l
}

// blockTileBytes returns the size of a tile of rows.
func blockTileBytes(f blockformat.Format, columns int) int {
	if f.IsFloat() {
		return blockTileRows * floatRowBytes(f, columns)
	}
	l, steps := newCodedLayout(f), op.CeilDiv(columns, blockStepColumns)
	return steps*l.stepBytes + op.CeilDiv(steps, 2)*l.headerBytes
}

// floatRowBytes returns the stride of the rows of a float format.
func floatRowBytes(f blockformat.Format, columns int) int { return f.RowBytes(op.RoundUp(columns, 8)) }

func (blockLayout) Bytes(part op.BlockPart, columns int) int {
	if part.Format.IsFloat() {
		return part.Rows * floatRowBytes(part.Format, columns)
	}
	return op.CeilDiv(part.Rows, blockTileRows) * blockTileBytes(part.Format, columns)
}

func (blockLayout) Pack(packed, rows []byte, part op.BlockPart, columns int) {
	rowBytes := part.Format.RowBytes(columns)
	if part.Format.IsFloat() {
		stride := floatRowBytes(part.Format, columns)
		for i := range part.Rows {
			row := packed[i*stride:][:stride]
			clear(row[copy(row, rows[i*rowBytes:][:rowBytes]):])
		}
		return
	}
	p := rowPacker{codedLayout: newCodedLayout(part.Format), steps: op.CeilDiv(columns, blockStepColumns)}
	tileBytes := blockTileBytes(part.Format, columns)
	for first := 0; first < part.Rows; first += blockTileRows {
		tile := packed[first/blockTileRows*tileBytes:][:tileBytes]
		if first+blockTileRows > part.Rows || columns%(2*blockStepColumns) != 0 {
			clear(tile)
		}
		for g := range min(8, part.Rows-first) {
			upper, lower := rows[(first+g)*rowBytes:][:rowBytes], []byte(nil)
			if first+g+8 < part.Rows {
				lower = rows[(first+g+8)*rowBytes:][:rowBytes]
			}
			p.pack(tile, g, upper, lower)
		}
	}
}

// A rowPacker packs the rows of a tile, two at a time. It leaves out the padding.
type rowPacker struct {
	codedLayout
	steps  int
	block  blockformat.Block
	fields [2][2 * blockStepColumns]byte // of two steps of each row
}

// pack stores rows g and g + 8. The second may be absent.
func (p *rowPacker) pack(tile []byte, g int, upper, lower []byte) {
	for step := 0; step < p.steps; step += 2 {
		pair, steps := tile[step/2*(p.headerBytes+2*p.stepBytes):], min(2, p.steps-step)
		upper, lower = p.unpack(pair, steps, g, upper), p.unpack(pair, steps, g+8, lower)
		for i := range uint(4 * steps) {
			planes, lane := pair[p.headerBytes+int(i/4)*p.stepBytes:], 4*g+int(i%4)
			a, b := (*laneFields)(p.fields[0][i*blockLaneColumns:]), (*laneFields)(p.fields[1][i*blockLaneColumns:])
			putPlane(planes, lane, a, b, 0, p.lowBits)
			if p.highBits > 0 {
				putPlane(planes[blockTileRows*blockStepColumns/8*p.lowBits:], lane, a, b, uint(p.lowBits), p.highBits)
			}
		}
	}
}

// unpack reads a row's blocks for a pair of steps. It stores their scales, keeps their fields, and returns the rest of the row.
func (p *rowPacker) unpack(pair []byte, steps, row int, data []byte) []byte {
	fields, column := &p.fields[row/8], 0
	for ; column < len(fields) && len(data) > 0; column, data = column+p.Length, data[p.Bytes:] {
		p.Unpack(&p.block, data)
		copy(fields[column:], p.block.Fields[:p.Length])
		p.putScales(pair, uint(row), uint(column), uint(min(column+p.Length, steps*blockStepColumns)))
	}
	clear(fields[column:])
	return data
}

// laneFields are a lane's fields in one row of a step.
type laneFields [blockLaneColumns]byte

// putPlane stores a lane's share of the plane that has width bits of each field, from the bit called first.
func putPlane(plane []byte, lane int, upper, lower *laneFields, first uint, width int) {
	const eachByte, vectorStride = 0x0101010101010101, 32 * op.VectorBytes
	mask, shift := uint64(1<<(width&15)-1)*eachByte, width&7
	octet := func(fields *laneFields, i int) uint64 {
		return binary.LittleEndian.Uint64(fields[8*i:]) >> (first & 7) & mask
	}
	both := func(i int) uint64 { return octet(upper, i) | octet(lower, i)<<shift }
	put := func(at int, x uint64) {
		swap := (x ^ x>>8) & 0x0000ff000000ff00 // the middle two bytes of each word
		binary.LittleEndian.PutUint64(plane[at:], x^swap^swap<<8)
	}
	switch at := lane * op.VectorBytes; width {
	case 8:
		for i := range 4 {
			put(at+i*vectorStride, octet(upper, i))
			put(at+i*vectorStride+8, octet(lower, i))
		}
	case 4:
		put(at, both(0))
		put(at+8, both(1))
		put(at+vectorStride, both(2))
		put(at+vectorStride+8, both(3))
	case 2:
		put(at, both(0)|both(1)<<4)
		put(at+8, both(2)|both(3)<<4)
	default:
		put(at/2, both(0)|both(1)<<2|both(2)<<4|both(3)<<6)
	}
}

// putScales stores the units and the multiples of the unpacked block, which covers a range of the columns of two steps.
func (p *rowPacker) putScales(pair []byte, row, start, end uint) {
	b, span, groups, size := &p.block, uint(min(p.GroupLength, blockStepColumns)), uint(p.groups), uint(p.recordBytes)
	if p.twoLevel {
		p.putUnits(pair[(row%8*2+row/8)*uint(p.headerBytes)/blockTileRows:])
	}
	records := pair[uint(p.headerBytes+blockTileRows*blockStepColumns/8*p.Bits)+(row%8*groups*2+row/8)*size:]
	for group, column := 0, start; column < end; group, column = group+1, column+span {
		record := records[column/blockStepColumns*uint(p.stepBytes)+column%blockStepColumns*groups/blockStepColumns*2*size:]
		switch {
		case !p.twoLevel:
			p.putUnits(record)
		case p.Bits == 2:
			record[0] = byte(b.ScaleMultiples[group]) | byte(b.MinimumMultiples[group])<<4
		case p.HasMinima:
			record[0], record[1] = byte(b.ScaleMultiples[group]), byte(b.MinimumMultiples[group])
		default:
			record[0] = byte(b.ScaleMultiples[group])
		}
	}
}

func (p *rowPacker) putUnits(to []byte) {
	units := [2]float32{p.block.ScaleUnit, p.block.MinimumUnit}
	for i, unit := range units[:1+oneIf(p.HasMinima)] {
		if p.WideUnits {
			binary.LittleEndian.PutUint32(to[4*i:], math.Float32bits(unit))
		} else {
			binary.LittleEndian.PutUint16(to[2*i:], float16.Fromfloat32(unit).Bits())
		}
	}
}
