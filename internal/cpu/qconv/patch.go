package qconv

import (
	"encoding/binary"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A patch is [inputBlocks][rows][columns][8], and starts in the padding.
type patch struct{ inputBlocks, rows, columns int }

// newPatch has room for a band of pixels that starts anywhere in a row.
func newPatch(d *op.QuantizedConv, pixels int) patch {
	outputRows := min(op.CeilDiv(pixels-1, d.Out[1])+1, d.Out[0])
	return patch{op.CeilDiv(d.InChannels, op.Lanes), (outputRows-1)*d.Stride[0] + d.Reach(0), (d.Out[1]-1)*d.Stride[1] + d.Reach(1)}
}

// blockBytes is an odd number of cache lines, so that a pixel's blocks do not meet in one set of the cache.
func (p *patch) blockBytes() int {
	return (op.CeilDiv(p.rows*p.columns*op.Lanes, cacheLine) | 1) * cacheLine
}

func (p *patch) patchBytes() int { return p.inputBlocks * p.blockBytes() }

// placePixels finds the windows of count pixels in each of some images. Further places repeat the first.
func (p *plan) placePixels(places []uint32, first, count, images int) {
	row, column := 0, first%p.Out[1]
	for i := range count {
		places[i] = uint32((row*p.Stride[0]*p.columns + column*p.Stride[1]) * op.Lanes)
		if column++; column == p.Out[1] {
			row, column = row+1, 0
		}
	}
	for i := count; i < count*images; i++ {
		places[i] = places[i-count] + uint32(p.patchBytes())
	}
	for i := count * images; i < len(places); i++ {
		places[i] = places[0]
	}
}

// fillPatch widens some blocks of an image, for the result's rows from firstRow to lastRow.
func (p *plan) fillPatch(call *backend.Call, patch backend.Ptr, image, firstRow, lastRow, firstBlock, endBlock int) {
	x := p.kernels.inPatch(p.X, p.XZero)
	top, bottom := firstRow*p.Stride[0]-p.Pad[0], lastRow*p.Stride[0]-p.Pad[0]+p.Reach(0)
	row, left := max(top, 0), -p.Pad[1]
	column := max(left, 0)
	w := widening{rows: min(bottom, p.In[0]) - row, pixels: min(left+p.columns, p.In[1]) - column, dstRow: p.columns * op.Lanes, flip: x.flip}
	w.srcSkip = (p.In[1] - w.pixels) * x.pixelBytes
	if w.rows < bottom-top || w.pixels < p.columns {
		all := backend.Slice[byte](patch.Add(firstBlock*p.blockBytes()), (endBlock-firstBlock)*p.blockBytes())
		all[0] = byte(x.zero)
		for done := 1; done < len(all); {
			done += copy(all[done:], all[:min(done, 4096)])
		}
	}
	for block := firstBlock; block < endBlock && w.rows > 0 && w.pixels > 0; block++ {
		w.src = call.Args[op.QuantizedX].Add((((image*p.inputBlocks+block)*p.In[0]+row)*p.In[1] + column) * x.pixelBytes).Host()
		w.dst = patch.Add(block*p.blockBytes() + ((row-top)*p.columns+column-left)*op.Lanes).Host()
		x.widen(w)
	}
	if p.quadTaps > 1 { // Each pixel takes in the one channel of the next three.
		pixels, quad := backend.Slice[[op.Lanes]byte](patch, (bottom-top)*p.columns), uint32(0)
		for i := len(pixels) - 1; i >= 0; i-- {
			quad = quad<<8 | uint32(pixels[i][0])
			binary.LittleEndian.PutUint32(pixels[i][:], quad)
		}
	}
}
