package gpu

import (
	"fmt"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A paddedConv is a problem as the tensor cores want it: its inputs are aligned, their
// groups have whole vectors of channels, and the filter is channels-last. The
// result is as the caller has it.
type paddedConv struct {
	*builder
	op.Conv
	given op.Conv
	at    [3]ref // X, W and Y
}

// channelsLastFilter gives the strides of a dense filter whose input channels are adjacent.
func channelsLastFilter(d *op.Conv) [4]int {
	inputs := d.InChannels / d.Groups
	return [4]int{d.Taps() * inputs, 1, d.Size[1] * inputs, inputs}
}

// resultInVectors reports whether an image that d computes, and what is added to it, can move in vectors.
func resultInVectors(d *op.Conv, vec int) bool {
	channels := d.OutChannels
	if d.Pass == op.ConvInputGrad {
		channels = d.InChannels
	}
	return channels/d.Groups%vec == 0 && !d.Misaligned.Has(d.Result()) && !d.Misaligned.Has(op.ConvResidual)
}

// padConv adds copies of the inputs that need them.
func (b *builder) padConv(d op.Conv) (*paddedConv, error) {
	vec := op.VectorBytes / d.Type.Size()
	inputs, outputs := d.InChannels/d.Groups, d.OutChannels/d.Groups
	c := &paddedConv{b, d, d, [3]ref{operand(op.ConvX), operand(op.ConvW), operand(op.ConvY)}}
	c.InChannels, c.OutChannels = d.Groups*op.RoundUp(inputs, vec), d.Groups*op.RoundUp(outputs, vec)
	c.FilterStrides = channelsLastFilter(&c.Conv)
	for _, problem := range []*op.Conv{&d, &c.Conv} {
		if err := needWalk(problem); err != nil {
			return nil, err
		}
	}
	padImage := func(position int, l op.Layout, size, step [2]int) bool {
		channels := l.Shape[1] / d.Groups
		if d.Result() == position || channels%vec == 0 && !d.Misaligned.Has(position) {
			return false
		}
		layout := op.Dense(d.Type, d.N, size[0], size[1], d.Groups, channels)
		copy(layout.Strides[:], []int{l.Strides[0], l.Strides[2] * step[0], l.Strides[3] * step[1]})
		c.at[position] = b.scratch(layout.Len() / channels * op.RoundUp(channels, vec) * d.Type.Size())
		b.padChannels(c.at[position], operand(position), layout, size[0])
		return true
	}
	unit := [2]int{1, 1}
	padImage(op.ConvY, d.YLayout(), d.Out, unit)
	if d.Taps() > 1 || d.Pad != [2]int{} || (d.Out[0]-1)*d.Stride[0] >= d.In[0] || (d.Out[1]-1)*d.Stride[1] >= d.In[1] {
		padImage(op.ConvX, d.XLayout(), d.In, unit)
	} else if padImage(op.ConvX, d.XLayout(), d.Out, d.Stride) { // It holds only the pixels that are read.
		c.In, c.Stride = d.Out, unit
	}

	given, wanted := d.WLayout(), c.WLayout()
	if d.Pass == op.ConvFilterGrad || given.Shape == wanted.Shape && given.SamePlaces(&wanted) && !d.Misaligned.Has(op.ConvW) {
		return c, nil
	}
	layout, s := op.Dense(d.Type, d.Groups, outputs, d.Size[0], d.Size[1], inputs), d.FilterStrides
	copy(layout.Strides[:], []int{outputs * s[0], s[0], s[2], s[3], s[1]})
	c.at[op.ConvW] = b.prepareFilter(&d, fmt.Sprint("padded in ", d.Groups, " groups"), wanted.Bytes(), func(b *builder, to, from ref) {
		b.padChannels(to, from, layout, c.OutChannels/d.Groups)
	})
	return c, nil
}

// prepareFilter returns the filter as fill rewrites it: once if it is constant, and otherwise in each call.
func (b *builder) prepareFilter(d *op.Conv, format string, bytes int, fill func(b *builder, to, from ref)) ref {
	if !d.ConstFilter {
		to := b.scratch(bytes)
		fill(b, to, operand(op.ConvW))
		return to
	}
	packer := &builder{device: b.device}
	fill(packer, operand(0), operand(1))
	plan, err := b.finishPacker(packer)
	b.fail(err)
	b.packing = &backend.Packing{Operand: op.ConvW, Format: format, Bytes: bytes, Run: func(s backend.Stream, packed, original backend.Ptr) error {
		return plan.Run(s, &backend.Call{Args: []backend.Ptr{packed, original}})
	}}
	return operand(op.ConvW)
}

// padChannels adds a dense copy of a view of rank 5, in which zeros extend the
// second axis to a length of rows, and the last to whole vectors.
func (b *builder) padChannels(to, from ref, l op.Layout, rows int) {
	vectors := op.CeilDiv(l.Shape[4]*l.Type.Size(), op.VectorBytes)
	var strides [5]uint32
	for i := range strides {
		strides[i] = uint32(l.Strides[i])
	}
	count := l.Shape[0] * rows * l.Shape[2] * l.Shape[3] * vectors
	k := kernel{"conv_pad.cu", "conv_pad", defines{"BYTES": l.Type.Size()}}
	b.launch(k, blocksOf(convThreads, count), to, from, count, l.Shape[1], l.Shape[4],
		[4]divisor{newDivisor(rows), newDivisor(l.Shape[2]), newDivisor(l.Shape[3]), newDivisor(vectors)}, strides)
}

func (c *paddedConv) source() ref { return c.at[convSource(&c.Conv)] }

func (c *paddedConv) sourceChannels() int {
	if c.Pass == op.ConvInputGrad {
		return c.OutChannels / c.Groups
	}
	return c.InChannels / c.Groups
}

// phases gives the walks from the padded source to the caller's result.
func (c *paddedConv) phases() []convPhase {
	phases := convPhases(&c.Conv, c.FilterStrides)
	for i, given := range convPhases(&c.given, c.FilterStrides) {
		p := &phases[i]
		p.groupResult, p.resultImage, p.resultStart = given.groupResult, given.resultImage, given.resultStart
		p.axes[0].resultStep, p.axes[1].resultStep = given.axes[0].resultStep, given.axes[1].resultStep
	}
	return phases
}

// paddedPhases gives the walks to a result with room for whole vectors of channels in each group.
func (c *paddedConv) paddedPhases() []convPhase {
	phases, channels := convPhases(&c.Conv, c.FilterStrides), convResult(&c.given).Shape[1]
	for i := range phases {
		phases[i].groupResult = newDivisor(channels / c.Groups)
	}
	return phases
}

// unpadResult adds a copy of such a result to the caller's.
func (c *paddedConv) unpadResult(padded ref) {
	to := convResult(&c.given)
	channels := to.Shape[1] / c.Groups
	to.Layout = op.Dense(c.Type, to.Len()/channels, channels)
	from := view{Layout: to.Layout, at: padded}
	from.Strides[0] = op.RoundUp(channels, op.VectorBytes/c.Type.Size())
	c.copyView(to, from)
}
