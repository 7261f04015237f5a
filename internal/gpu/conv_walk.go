package gpu

import (
	"fmt"
	"math"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A walkAxis mirrors conv.cuh's WalkAxis.
type walkAxis struct {
	positions, taps                    divisor
	extent, stride, origin, step       int32
	sourceStep, resultStep, filterStep int32
}

// A convWalk mirrors conv.cuh's Walk: for each pixel of a result, the terms of
// its sum. The fast convolutions all follow one, with 32-bit offsets.
type convWalk struct {
	axes                                    [2]walkAxis
	groupSource, groupResult                divisor
	pixels, terms, sourceImage, resultImage int32
}

// A convPhase is a walk, with the elements of the result and of the filter at which it starts.
type convPhase struct {
	convWalk
	resultStart, filterStart int
}

// needWalk refuses a problem that is too large for a convWalk.
func needWalk(d *op.Conv) error {
	const (
		mostElements = math.MaxInt32 - 1<<16 // Tiles hang over the end.
		mostReach    = 1 << 28               // keeps conv.cuh's NOWHERE outside every image
		mostPhases   = 1024
	)
	x, w, y := d.XLayout(), d.WLayout(), d.YLayout()
	if max(x.Len(), y.Len(), w.Span(), w.Len()+d.OutChannels) > mostElements {
		return backend.Refuse("needs tensors of under 2³¹ elements")
	}
	for axis := range 2 {
		if max(d.In[axis], d.Pad[axis], d.Reach(axis), d.Out[axis]*d.Stride[axis]) > mostReach {
			return backend.Refuse("needs images and windows that span at most 2²⁸")
		}
	}
	if d.Pass == op.ConvInputGrad && min(d.Stride[0], d.In[0])*min(d.Stride[1], d.In[1]) > mostPhases {
		return backend.Refuse("needs strides whose product is at most %d", mostPhases)
	}
	return nil
}

// forwardWalk goes from the pixels of Y to X, for a filter with the given strides.
func forwardWalk(d *op.Conv, filterStrides [4]int) convWalk {
	x, y := d.XLayout(), d.YLayout()
	w := convWalk{
		groupSource: newDivisor(d.InChannels / d.Groups), groupResult: newDivisor(d.OutChannels / d.Groups),
		pixels: int32(d.N * d.Out[0] * d.Out[1]), terms: int32(d.Taps() * d.InChannels / d.Groups),
		sourceImage: int32(x.Strides[0]), resultImage: int32(y.Strides[0]),
	}
	for i := range w.axes {
		w.axes[i] = walkAxis{
			newDivisor(d.Out[i]), newDivisor(d.Size[i]),
			int32(d.In[i]), int32(d.Stride[i]), int32(-d.Pad[i]), int32(d.Dilation[i]),
			int32(x.Strides[2+i]), int32(y.Strides[2+i]), int32(filterStrides[2+i]),
		}
	}
	return w
}

// convPhases gives the walks of a forward pass or an input gradient. Positions
// of X that are a stride apart are read by the same taps, so the gradient is
// one small convolution for each remainder, and multiplies no inserted zeros.
func convPhases(d *op.Conv, filterStrides [4]int) []convPhase {
	forward := forwardWalk(d, filterStrides)
	if d.Pass == op.ConvForward {
		return []convPhase{{convWalk: forward}}
	}
	var phases []convPhase
	for row := range min(d.Stride[0], d.In[0]) {
		for column := range min(d.Stride[1], d.In[1]) {
			p := convPhase{convWalk: convWalk{
				groupSource: forward.groupResult, groupResult: forward.groupSource,
				pixels: int32(d.N), terms: int32(d.OutChannels / d.Groups),
				sourceImage: forward.resultImage, resultImage: forward.sourceImage,
			}}
			p.reverse(d, 0, row, forward.axes[0])
			p.reverse(d, 1, column, forward.axes[1])
			phases = append(phases, p)
		}
	}
	return phases
}

// reverse sets one axis of the phase that begins at a position of X.
func (p *convPhase) reverse(d *op.Conv, axis, first int, forward walkAxis) {
	stride, dilation := d.Stride[axis], d.Dilation[axis]
	var taps []int
	for tap := range d.Size[axis] {
		if (first+d.Pad[axis]-tap*dilation)%stride == 0 {
			taps = append(taps, tap)
		}
	}
	positions := op.CeilDiv(d.In[axis]-first, stride)
	a := walkAxis{
		positions: newDivisor(positions), taps: newDivisor(max(len(taps), 1)), extent: int32(d.Out[axis]), stride: 1,
		sourceStep: forward.resultStep, resultStep: forward.sourceStep * int32(stride),
	}
	if len(taps) > 0 {
		a.origin = int32((first + d.Pad[axis] - taps[0]*dilation) / stride)
		p.filterStart += taps[0] * int(forward.filterStep)
	}
	if len(taps) > 1 {
		apart := taps[1] - taps[0]
		a.step, a.filterStep = int32(-apart*dilation/stride), int32(apart)*forward.filterStep
	}
	p.axes[axis] = a
	p.pixels *= int32(positions)
	p.terms *= int32(len(taps))
	p.resultStart += first * int(forward.sourceStep)
}

// ascending returns the same sums, with taps that move forward through the source.
func (p convPhase) ascending() convPhase {
	for i := range p.axes {
		if a := &p.axes[i]; a.step < 0 {
			last := int32(a.taps.value - 1)
			a.origin += last * a.step
			p.filterStart += int(last * a.filterStep)
			a.step, a.filterStep = -a.step, -a.filterStep
		}
	}
	return p
}

// arrangeFilter returns the filter, aligned and with the given dense strides. It
// adds a copy to the plan unless the operand is like that already.
func (b *builder) arrangeFilter(d *op.Conv, strides [4]int) ref {
	given := view{d.WLayout(), operand(op.ConvW), d.Misaligned.Has(op.ConvW)}
	wanted := view{Layout: given.Layout}
	copy(wanted.Strides[:], strides[:])
	if !given.misaligned && given.SamePlaces(&wanted.Layout) {
		return given.at
	}
	return b.prepareFilter(d, fmt.Sprint("strides ", strides), wanted.Bytes(), func(b *builder, to, from ref) {
		wanted.at, given.at = to, from
		b.copyView(wanted, given)
	})
}

// alignedImages reports whether every operand but the filter can move in vectors.
func alignedImages(d *op.Conv) bool { return d.Misaligned&^(1<<op.ConvW) == 0 }

// filterSplits divides the sum of a filter gradient among blocks.
type filterSplits struct {
	count, pixels int // splits, and the pixels in each
	sums          int // in one split
	partials      ref
}

// splitFilterGrad aims at the given number of splits, each a whole number of steps of pixels.
func (b *builder) splitFilterGrad(d *op.Conv, w *convWalk, wanted, step int) filterSplits {
	const longest = 1 << 14 // A longer float32 sum would drift out of tolerance.
	pixels := min(op.RoundUp(op.CeilDiv(int(w.pixels), max(wanted, 1)), step), longest)
	s := filterSplits{count: op.CeilDiv(int(w.pixels), pixels), pixels: pixels, sums: d.OutChannels * int(w.terms+1)}
	s.partials = b.scratch(s.count * s.sums * d.Type.Wide().Size())
	return s
}

// addSplits adds the second stage, which writes the gradients of the filter and the bias.
// The walk may have more channels in a group than d.
func (b *builder) addSplits(d *op.Conv, w *convWalk, s filterSplits) {
	const warp, splitsPerWarp = 32, 8
	var strides [4]uint32
	for i, stride := range d.FilterStrides {
		strides[i] = uint32(stride)
	}
	g := blocksOf(warp, s.sums)
	g.threads[0] *= min(op.CeilDiv(s.count, splitsPerWarp), warp)
	b.launch(kernel{file: "conv_splits.cu", name: "conv_add_splits", defines: defines{"T": d.Type}}, g,
		s.partials, operand(op.ConvW), operandIf(d.BiasGrad, op.ConvBias), s.sums, s.count,
		newDivisor(int(w.terms+1)), w.groupSource, w.groupResult, w.axes[1].taps, d.InChannels/d.Groups, d.OutChannels/d.Groups,
		strides, cFlag(d.Accumulate), cFlag(d.BiasGradAccumulate))
}
