package gpu

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// The shape of conv_strip.cuh's blocks.
const (
	stripChannelLanes = 8
	stripPixelLanes   = convThreads / stripChannelLanes
	stripTerms        = 10 // a 3×3 filter and its bias
)

func stripKernel(file, name string, d *op.Conv, vec int) kernel {
	ds := convDefines(d)
	ds["VEC"], ds["STRIP_TERMS"] = vec, stripTerms
	return kernel{file: file, name: name, defines: ds}
}

// stripFilterGrad adds a filter gradient whose kernel works in Strips, on step pixels at a time.
func (b *builder) stripFilterGrad(d *op.Conv, k kernel, vec, step int) {
	const resident = 3
	w := forwardWalk(d, d.FilterStrides)
	termStrips := op.CeilDiv(int(w.terms+cFlag(d.BiasGrad)), stripTerms)
	channelStrips := op.CeilDiv(d.OutChannels, stripChannelLanes*vec)
	s := b.splitFilterGrad(d, &w, resident*b.Multiprocessors/(termStrips*channelStrips), step)
	k.name += "_filter_grad"
	b.launch(k, blocksOf(convThreads, convThreads*termStrips*channelStrips*s.count),
		operand(op.ConvX), operand(op.ConvY), s.partials, w, s.pixels, d.OutChannels, newDivisor(termStrips), newDivisor(channelStrips))
	b.addSplits(d, &w, s)
}

func planShallowConv(b *builder, d op.Conv) error {
	const vec, mostTerms, pixels = 4, 32, 4 * stripPixelLanes
	switch {
	case d.Pass == op.ConvInputGrad:
		return backend.Refuse("has no input gradient")
	case d.Groups > 1 || d.Taps()*d.InChannels > mostTerms:
		return backend.Refuse("needs one group, and at most %d weights for each output channel", mostTerms)
	case d.OutChannels%vec != 0 || !alignedImages(&d):
		return backend.Refuse("needs aligned operands, and a multiple of %d output channels", vec)
	}
	if err := needWalk(&d); err != nil {
		return err
	}
	// Tensor cores take whole vectors of channels as they lie.
	b.reluctant = d.Type.IsHalf() && d.InChannels%8 == 0 && d.OutChannels%8 == 0 && d.Pass == op.ConvForward
	k := stripKernel("conv_shallow.cu", "conv_shallow", &d, vec)
	k.defines["MOST_TERMS"] = mostTerms
	if d.Pass == op.ConvFilterGrad {
		b.stripFilterGrad(&d, k, vec, pixels)
		return nil
	}
	w, strips := forwardWalk(&d, d.FilterStrides), op.CeilDiv(d.OutChannels, stripChannelLanes*vec)
	b.launch(k, blocksOf(convThreads, convThreads*strips*op.CeilDiv(int(w.pixels), pixels)),
		convArguments(&d, operand(op.ConvW), 0, w, uint32(d.FilterStrides[0]), uint32(d.FilterStrides[1]), newDivisor(strips))...)
	return nil
}

func planDepthwiseConv(b *builder, d op.Conv) error {
	const lanePixels = 4
	if d.InChannels != d.Groups {
		return backend.Refuse("needs one input channel in each group")
	}
	if err := needWalk(&d); err != nil {
		return err
	}
	// With one group, a product shares each input among all the output channels.
	b.reluctant = d.Groups == 1 && d.OutChannels > 1 && d.Pass != op.ConvInputGrad
	vec := 1
	if d.OutChannels == d.Groups && d.Groups%4 == 0 && alignedImages(&d) {
		vec = 4
	}
	k := stripKernel("conv_depthwise.cu", "conv_depthwise", &d, vec)
	k.defines["LANE_PIXELS"] = lanePixels
	if d.Pass == op.ConvFilterGrad {
		b.stripFilterGrad(&d, k, vec, lanePixels*stripPixelLanes)
		return nil
	}
	filter := b.arrangeFilter(&d, tapsFirstFilter(&d))
	for _, p := range convPhases(&d, tapsFirstFilter(&d)) {
		vectors := d.Groups * int(p.groupResult.value) / vec
		b.launch(k, blocksOf(convThreads, vectors*op.CeilDiv(int(p.pixels), lanePixels)),
			convArguments(&d, filter.plus(p.filterStart*d.Type.Size()), p.resultStart, p.convWalk, newDivisor(vectors))...)
	}
	return nil
}

// tapsFirstFilter gives the strides of a depthwise filter whose channels are adjacent.
func tapsFirstFilter(d *op.Conv) [4]int {
	return [4]int{1, 1, d.Size[1] * d.OutChannels, d.OutChannels}
}
