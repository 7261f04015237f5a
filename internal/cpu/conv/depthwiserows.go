package conv

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A rowShape is the width of a window and its stride along a row.
type rowShape struct{ width, stride int }

// A rowPass is a depthwise forward pass whose kernel takes a row's edges along with its middle.
// A slidingPass sums each pixel at an edge alone, which is half its time on small images.
type rowPass struct {
	*depthwisePass
	slide        func(depthwiseRow)
	pieces       []rowPiece // of each row
	piecesInTask int
}

// A rowPiece is some adjacent pixels of a row of the result.
type rowPiece struct {
	first, pixels int
	blocks        []rowBlock
}

func planDepthwiseRows(m *machine, d op.Conv) (*backend.Plan, error) {
	if d.Pass != op.ConvForward || d.Accumulate {
		return nil, backend.Refuse("needs a forward pass that does not accumulate")
	}
	dp, err := newDepthwisePass(m, d)
	if err != nil {
		return nil, err
	}
	rp := &rowPass{depthwisePass: dp, slide: dp.kernels.depthwiseRows[rowShape{d.Size[1], d.Stride[1]}]}
	if rp.slide == nil || d.Stride[1] > 1 && d.Dilation[1] > 1 {
		return nil, backend.Refuse("needs float32 on x86, and a window 3, 5 or 7 wide with either a stride of 2 or any dilation")
	}
	taskPixels := max(rp.slideWork*rp.lanes/(d.Groups*d.Taps()), 1)
	rp.cutRow(taskPixels)
	most, all := op.CeilDiv(taskPixels, rp.pieces[0].pixels), d.N*d.Out[0]*len(rp.pieces)
	rp.piecesInTask = m.TileSize(all, most/4, most)
	plan := rp.filter.plan(op.CeilDiv(all, rp.piecesInTask), rp.run)
	plan.Reluctant = d.Out[1] < 3*d.Dilation[1] // Most of each block would be empty.
	return plan, nil
}

// cutRow cuts a row into pieces of about so many pixels. The outputs of a block lie a dilation apart, and so share their inputs.
func (rp *rowPass) cutRow(pixels int) {
	stride, dilation, length := rp.Stride[1], rp.Dilation[1], rp.Out[1]
	span := slidePixels * dilation
	pixels = op.RoundUp(evenPart(length, max(pixels, 4*span)), span)
	for first := 0; first < length; first += pixels {
		piece := rowPiece{first: first, pixels: min(pixels, length-first)}
		for start := first; start < first+piece.pixels; start += span {
			for out := start; out < min(start+dilation, length); out++ {
				in := out*stride - rp.Pad[1]
				b := rowBlock{src: in * rp.pitch, dst: out * rp.pitch, outputs: min(op.CeilDiv(length-out, dilation), slidePixels)}
				for i := range (b.outputs-1)*stride + rp.Size[1] {
					if at := in + i*dilation; at >= 0 && at < rp.In[1] {
						b.inputs |= 1 << i
					}
				}
				piece.blocks = append(piece.blocks, b)
			}
		}
		rp.pieces = append(rp.pieces, piece)
	}
}

func (rp *rowPass) run(call *backend.Call, _, _, task int) {
	pixel, dilation := rp.pitch, rp.Dilation[0]
	r := depthwiseRow{
		lastVector: pixel - rp.kernels.vectorBytes, filterStep: pixel,
		srcStep: rp.Dilation[1] * pixel, dstStep: rp.Dilation[1] * pixel, srcRow: dilation * rp.In[1] * pixel,
	}
	for index := task * rp.piecesInTask; index < min((task+1)*rp.piecesInTask, rp.N*rp.Out[0]*len(rp.pieces)); index++ {
		row, piece := index/len(rp.pieces), &rp.pieces[index%len(rp.pieces)]
		top := row%rp.Out[0]*rp.Stride[0] - rp.Pad[0]
		firstTap := op.CeilDiv(max(-top, 0), dilation)
		if r.rows = max(min(op.CeilDiv(max(rp.In[0]-top, 0), dilation), rp.Size[0])-firstTap, 0); r.rows > 0 {
			r.src = unsafe.Add(call.Args[op.ConvX].Host(), (row/rp.Out[0]*rp.In[0]+top+firstTap*dilation)*rp.In[1]*pixel)
			r.filter = rp.filter.at(call, firstTap*rp.Size[1]*pixel)
		}
		r.blocks, r.count = &piece.blocks[0], len(piece.blocks)
		r.dst, r.finish = rp.fused(call, &rp.all, row*rp.Out[1]*pixel)
		rp.slide(r)
		if !rp.fusable {
			rp.finishInPlace(call, &rp.all, piece.pixels, (row*rp.Out[1]+piece.first)*pixel, pixel)
		}
	}
}
