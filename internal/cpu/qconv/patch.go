package qconv

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A patch is [inputBlocks][rows][columns][depth], and starts in the padding.
type patch struct {
	inputBlocks, rows, columns int
	// depth is 8, or 1 where a quad holds adjacent taps of a lone channel.
	depth int
	// blockBytes is an odd number of cache lines, so that a pixel's blocks do not meet in one set of the cache.
	blockBytes int
}

// newPatch has room for a band of pixels that starts anywhere in a row.
func newPatch(d *op.QuantizedConv, pixels int) patch {
	outputRows := min(op.CeilDiv(pixels-1, d.Out[1])+1, d.Out[0])
	p := patch{
		inputBlocks: op.CeilDiv(d.InChannels, op.Lanes), depth: op.Lanes,
		rows: (outputRows-1)*d.Stride[0] + d.Reach(0), columns: (d.Out[1]-1)*d.Stride[1] + d.Reach(1),
	}
	if quadTaps(d) > 1 {
		p.depth = 1
	}
	p.blockBytes = (op.CeilDiv(p.rows*p.columns*p.depth+quadTaps(d)-1, cacheLine) | 1) * cacheLine // The last quad may hang over.
	return p
}

// patchSize estimates the bytes of newPatch, and cannot overflow.
func patchSize(d *op.QuantizedConv, pixels int) float64 {
	p := newPatch(d, pixels)
	return float64(p.rows) * float64(p.columns) * float64(p.inputBlocks*op.Lanes)
}

func (p *patch) patchBytes() int { return p.inputBlocks * p.blockBytes }

// placePixels finds the windows of count pixels in each of some images. Further places repeat the first.
func (p *plan) placePixels(places []uint32, first, count, images int) {
	row, column := 0, first%p.Out[1]
	for i := range count {
		places[i] = uint32((row*p.Stride[0]*p.columns + column*p.Stride[1]) * p.depth)
		if column++; column == p.Out[1] {
			row, column = row+1, 0
		}
	}
	later, distance := places[count:count*images], uint32(p.patchBytes())
	for i, place := range places[:len(later)] {
		later[i] = place + distance
	}
	for i := count * images; i < len(places); i++ {
		places[i] = places[0]
	}
}

// fillPatches widens some blocks of adjacent images, for the result's rows from firstRow to lastRow.
func (p *plan) fillPatches(call *backend.Call, patches backend.Ptr, image, images, firstRow, lastRow, firstBlock, endBlock int) {
	x := p.kernels.inPatch(p.X, p.XZero)
	top, bottom := firstRow*p.Stride[0]-p.Pad[0], lastRow*p.Stride[0]-p.Pad[0]+p.Reach(0)
	row, left := max(top, 0), -p.Pad[1]
	column := max(left, 0)
	w := widening{rows: min(bottom, p.In[0]) - row, pixels: min(left+p.columns, p.In[1]) - column, dstRow: p.columns * p.depth, flip: x.flip}
	w.srcSkip = (p.In[1] - w.pixels) * x.pixelBytes
	if w.rows < bottom-top || w.pixels < p.columns {
		all := backend.Slice[byte](patches.Add(firstBlock*p.blockBytes), (images-1)*p.patchBytes()+(endBlock-firstBlock)*p.blockBytes)
		all[0] = byte(x.zero)
		for done := 1; done < len(all); {
			done += copy(all[done:], all[:min(done, 4096)])
		}
	}
	if w.rows <= 0 || w.pixels <= 0 {
		return
	}
	planeBytes := p.In[0] * p.In[1] * x.pixelBytes
	src := call.Args[op.QuantizedX].Add(image*p.inputBlocks*planeBytes + (row*p.In[1]+column)*x.pixelBytes)
	dst := patches.Add(((row-top)*p.columns + column - left) * p.depth)
	for i := range images {
		for block := i*p.inputBlocks + firstBlock; block < i*p.inputBlocks+endBlock; block++ {
			if w.src, w.dst = src.Add(block*planeBytes).Host(), dst.Add(block*p.blockBytes).Host(); p.depth == 1 {
				x.takeFirstLanes(&w)
			} else {
				x.widen(w)
			}
		}
	}
}
