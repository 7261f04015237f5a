package gpu

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

const windowThreads, windowAcross = 128, 4

// windowCounts mirrors conv_window.cu's Counts.
type windowCounts struct {
	vectors, across, down divisor
	threads               uint32
}

// planWindowConv takes the usual depthwise layers. Its kernel is compiled for the size of the filter.
func planWindowConv(b *builder, d op.Conv) error {
	const mostTaps, mostStride = 49, 2
	switch {
	case d.Groups != d.InChannels || d.Groups != d.OutChannels && (d.Pass != op.ConvForward || d.Groups == 1):
		return backend.Refuse("needs one input and one output channel in each group, or several groups in a forward pass")
	case d.Pass == op.ConvFilterGrad || d.Type == op.Float64:
		return backend.Refuse("has no filter gradient, and no float64")
	case d.Taps() > mostTaps || d.Dilation != [2]int{1, 1} || d.Stride[0] > min(d.Size[0], mostStride) || d.Stride[1] > min(d.Size[1], mostStride):
		return backend.Refuse("needs up to %d adjacent taps, and strides of at most %d that skip no pixel", mostTaps, mostStride)
	}
	if err := needWalk(&d); err != nil {
		return err
	}
	// See conv_window.cu's INFERENCE.
	inference := d.Type.IsHalf() && d.Pass == op.ConvForward && d.ConstFilter && !d.HasResidual && !d.Accumulate && d.Taps() <= 25
	if inference && d.Activation > op.ReLU {
		d.Activation, d.Custom = op.Identity, d.Activation.Program()
	}
	filter := b.arrangeFilter(&d, tapsFirstFilter(&d))
	for _, p := range convPhases(&d, tapsFirstFilter(&d)) {
		p = p.ascending()
		vec, down := b.windowShape(&d, &p)
		across := windowAcross
		if inference && vec > 1 {
			vec, down, across = inferenceWindowShape(&d, vec)
		}
		y, x := &p.axes[0], &p.axes[1]
		counts := [3]int{d.OutChannels / vec, op.CeilDiv(int(x.positions.value), across), op.CeilDiv(int(y.positions.value), down)}
		threads := d.N * counts[0] * counts[1] * counts[2]
		ds := convDefines(&d)
		ds["VEC"], ds["DOWN"], ds["ACROSS"] = vec, down, across
		if ds["INFERENCE"], ds["BOUNDS"] = inference, "THREADS"; inference {
			ds["BOUNDS"] = "THREADS, 2" // which lets the compiler keep all the loads in flight
		}
		ds["TAPS_Y"], ds["TAPS_X"], ds["STRIDE_Y"], ds["STRIDE_X"] = int(y.taps.value), int(x.taps.value), y.stride, x.stride
		b.launch(kernel{"conv_window.cu", "conv_window", ds}, blocksOf(windowThreads, threads),
			convArguments(&d, filter.plus(p.filterStart*d.Type.Size()), p.resultStart, p.convWalk,
				windowCounts{newDivisor(counts[0]), newDivisor(counts[1]), newDivisor(counts[2]), uint32(threads)})...)
	}
	return nil
}

// inferenceWindowShape keeps a thread's work short where a launch is too small to hide its latency.
func inferenceWindowShape(d *op.Conv, widest int) (vec, down, across int) {
	const small = 400_000 // results
	if d.N*d.Out[0]*d.Out[1]*d.OutChannels < small {
		return widest, 1, windowAcross / 2
	}
	return widest, 2, windowAcross
}

// windowShape gives a thread as many channels and rows as its registers hold, while that leaves enough threads.
func (b *builder) windowShape(d *op.Conv, p *convPhase) (vec, down int) {
	const fewTaps, threadsEach = 9, 256
	if vec, down = 4, 2; p.terms > fewTaps {
		vec = 2
	}
	for vec > 1 && (d.Groups%vec != 0 || d.OutChannels != d.Groups || !alignedImages(d)) {
		vec /= 2
	}
	if vec == 1 {
		down = 4
	}
	for down > 1 && (down > int(p.axes[0].positions.value) || int(p.pixels)*d.OutChannels < vec*down*windowAcross*threadsEach*b.Multiprocessors) {
		down /= 2
	}
	return vec, down
}
