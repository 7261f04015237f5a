package integer

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// A depthwise layer's patch has only a panel's channels, and each step is one tap. Mostly the patch is float32, less the zero point.
// With VNNI it can stay bytes: a dot product whose weights are 0 for three bytes of four picks every fourth channel, so four
// of them take the 64 channels of one vector of bytes. The kernel puts those sums in order at its end.

// pickedChannels is the width of a tile whose patch is bytes.
const pickedChannels = 64

// picksBytes reports whether a depthwise layer's patch is bytes. Few channels would leave most lanes idle.
func picksBytes(d *op.IntegerConv, k *kernelSet) bool {
	return k.picking != nil && d.IsDepthwise() && d.IsCentred() && d.OutChannels > pickedChannels/2
}

func (p *plan) packDepthwise(_ backend.Stream, packed, original backend.Ptr) error {
	clear(backend.Slice[byte](packed, cacheLine+p.tiles*p.tileBytes))
	for channel := range p.OutChannels {
		t, lane, s := p.tile(packed, channel/p.width), channel%p.width, p.FilterStrides
		for tap := range p.Taps() {
			w := int(p.W.Load(original.Add(channel*s[0]+tap/p.Size[1]*s[2]+tap%p.Size[1]*s[3]).Host())) - p.WZero(channel)
			if p.floats {
				backend.Slice[float32](t.weightsAt(), p.stepCount*p.width)[tap*p.width+lane] = float32(w)
				continue
			}
			picked := lane%4*(pickedChannels/4) + lane/4
			t.weights()[(tap*p.width+picked)*4+lane%4] = int8(w)
			t.sums()[picked] += int32(w)
		}
	}
	return nil
}

var lessZero = expr.Compile(2, expr.Input(0).Sub(expr.Input(1)))

func (j *job) fillFloats() {
	first, channels := j.channels()
	zero := (*float32)(unsafe.Pointer(&j.start))
	*zero = float32(j.zero)
	b := elementwise.Block{Cols: channels}
	b.Ptr[1], b.RowBytes[0], b.RowBytes[2] = unsafe.Pointer(zero), j.InChannels, j.pixelBytes()
	j.fill(0, func(to []byte, pixel, pixels int) {
		if channels%j.kernels.lanes != 0 { // Denormal numbers in the spare lanes would slow the kernel down.
			clear(to)
		}
		b.Rows, b.Ptr[0], b.Ptr[2] = pixels, j.call.Args[op.IntegerX].Add(pixel*j.InChannels+first).Host(), unsafe.Pointer(&to[0])
		j.widen.Run(&b)
	})
}

func (j *job) fillPicked() {
	first, channels := j.channels()
	args := gathering{stride: j.InChannels, mask: 1<<channels - 1}
	if j.flips() {
		args.flip = 0x80808080
	}
	j.fill(byte(j.zero), func(to []byte, pixel, pixels int) {
		args.from, args.to, args.pixels = j.call.Args[op.IntegerX].Add(pixel*j.InChannels+first).Host(), unsafe.Pointer(&to[0]), pixels
		j.kernels.gather(args)
	})
}
