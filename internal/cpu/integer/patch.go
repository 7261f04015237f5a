package integer

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// A patch is [rows][columns][channels], and starts in the padding. It has bytes of the sign that the kernels take.
// A depthwise filter has another kind; see depthwise.go.
type patch struct {
	patchBytes int
	places     []uint32 // of the window of each pixel of a band, and some more that repeat the first
	steps      []uint32 // for each step of a tile, its place in a window
	tapPixels  []uint32 // how many pixels each tap lies past the start of its window
	widen      *elementwise.Kernel
}

func (p *plan) columns() int { return (p.Out[1]-1)*p.Stride[1] + p.Reach(1) }

func (p *plan) pixelBytes() int {
	if p.floats {
		return 4 * op.RoundUp(max(min(p.panelTiles*p.width, p.OutChannels), p.OutChannels-(p.panels-1)*p.panelTiles*p.width), p.kernels.lanes)
	} else if p.depthwise {
		return pickedChannels
	}
	return p.InChannels
}

func (p *plan) rowBytes() int { return p.columns() * p.pixelBytes() }

func (p *plan) preparePatch(isa host.ISA) {
	const overread = 3 // A step may end past its last channel, where its weights are 0.
	p.patchBytes = op.RoundUp(((p.bandRows-1)*p.Stride[0]+p.Reach(0))*p.rowBytes()+overread, cacheLine)
	p.places, p.steps = make([]uint32, p.bandPixels()+groupPixels), make([]uint32, p.stepCount)
	for i := range p.bandPixels() {
		p.places[i] = uint32(i/p.Out[1]*p.Stride[0]*p.rowBytes() + i%p.Out[1]*p.Stride[1]*p.pixelBytes())
	}
	for tap := range p.Taps() {
		p.tapPixels = append(p.tapPixels, uint32(tap/p.Size[1]*p.Dilation[0]*p.columns()+tap%p.Size[1]*p.Dilation[1]))
	}
	for i := range p.Taps() / p.stretchTaps * p.stretchSteps {
		p.steps[i] = uint32(int(p.tapPixels[i/p.stretchSteps*p.stretchTaps])*p.pixelBytes() + i%p.stretchSteps*4)
	}
	if p.floats {
		p.widen = elementwise.Compile(isa, elementwise.Spec{
			Program: lessZero, Compute: op.Float32, Types: [op.MaxOperands]op.DType{p.X, op.Float32, op.Float32}, Cols: [op.MaxOperands]int{1, 0, 1},
		})
	}
}

func (p *plan) flips() bool { return !p.floats && p.kernels.signed != (p.X == op.Int8) }

// readsInPlace reports whether a patch would only be a copy of some rows of a matrix.
func (p *plan) readsInPlace() bool {
	isMatrix := p.N == 1 && p.Out[1] == 1 && p.In == p.Out && p.Taps() == 1 && p.Stride[0] == 1 && p.Pad == [2]int{} && p.Groups == 1
	return isMatrix && p.InChannels%4 == 0 && !p.flips() && p.totals == nil && !p.kernels.saturates()
}

// zeroPoint returns the input's.
func zeroPoint(d *op.IntegerConv, call *backend.Call) int {
	if d.ReadsZero {
		return int(d.X.Load(call.Args[op.IntegerZero].Host()))
	}
	return d.XZero
}

// inputZero returns the input's zero point as the patch has it.
func (p *plan) inputZero(call *backend.Call) int {
	zero := zeroPoint(&p.IntegerConv, call)
	switch {
	case !p.flips():
		return zero
	case p.kernels.signed:
		return zero - 128
	}
	return zero + 128
}

// patchRows is how many rows the job's band reads.
func (j *job) patchRows() int { return (j.pixels/j.Out[1]-1)*j.Stride[0] + j.Reach(0) }

// fill pads the patch with a byte, and has move copy each stretch of pixels from its place in the input.
func (j *job) fill(padding byte, move func(to []byte, pixel, pixels int)) {
	size, rowBytes, top := j.pixelBytes(), j.rowBytes(), j.firstRow*j.Stride[0]-j.Pad[0]
	rows, left := j.patchRows(), min(j.Pad[1], j.columns())
	all, pixels, done := backend.Slice[byte](j.memory.Add(j.patchAt), rows*rowBytes), min(j.columns()-left, j.In[1]), 0
	end, together := min(rows, j.In[0]-top), 1
	if pixels == j.columns() && pixels == j.In[1] && j.Stride[0] <= j.Reach(0) {
		together = rows
	}
	for row := max(-top, 0); row < end && pixels > 0; row += together {
		if j.Stride[0] > j.Reach(0) && row%j.Stride[0] >= j.Reach(0) {
			continue // No window reads this row, so it may be padding.
		}
		start, count := row*rowBytes+left*size, min(together, end-row)*pixels
		fillWith(all[done:start], padding)
		done = start + count*size
		move(all[start:done], (j.image*j.In[0]+top+row)*j.In[1], count)
	}
	fillWith(all[done:], padding)
}

func fillWith(bytes []byte, v byte) {
	if v == 0 || len(bytes) == 0 {
		clear(bytes)
		return
	}
	bytes[0] = v
	for done := 1; done < len(bytes); {
		done += copy(bytes[done:], bytes[:min(done, 4096)])
	}
}

func (j *job) fillBytes() {
	j.fill(byte(j.zero), func(to []byte, pixel, _ int) {
		from := backend.Slice[byte](j.call.Args[op.IntegerX].Add(pixel*j.InChannels), len(to))
		if !j.flips() {
			copy(to, from)
			return
		}
		if len(to) >= 16 {
			j.kernels.flip(converting{unsafe.Pointer(&from[0]), unsafe.Pointer(&to[0]), len(to) / 16})
		}
		for i := len(to) &^ 15; i < len(to); i++ {
			to[i] = from[i] ^ 0x80
		}
	})
}

func (j *job) widenPatch() {
	j.kernels.widen(converting{j.memory.Add(j.patchAt).Host(), j.memory.Add(j.lowAt).Host(), op.CeilDiv(j.patchRows()*j.rowBytes(), 16)})
}
