package gpu

import (
	"fmt"
	"math"
	"math/bits"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/op"
)

func init() { register(algorithm("cluster", planExcite)) }

const exciteVec = op.VectorBytes / 2

// exciteProblem mirrors excite.cu's Problem.
type exciteProblem struct {
	vectors                                         divisor
	pixels, channels, hidden                        int32
	pixelLanes, laneBits, squeezePitch              int32
	weightsAt, pooledAt, inboxAt, sliceAt, hiddenAt int32
	lastBatch, constant, hardGate                   int32
	perPixel, least                                 float32
}

func planExcite(b *builder, d op.Excite) (err error) {
	const leastCluster, mostCluster = 4, 8
	switch {
	case b.Arch != 90:
		return backend.Refuse("needs sm_90")
	case !d.Type.IsHalf():
		return backend.Refuse("needs float16 or bfloat16")
	case d.Channels%exciteVec != 0 || d.Misaligned&^(1<<op.ExciteSqueezeBias|1<<op.ExciteBias) != 0:
		return backend.Refuse("needs aligned images and weights, and a multiple of %d channels", exciteVec)
	}
	// A cluster cannot span two groups of multiprocessors, so about a quarter of them are left over.
	for blocks := min(max(b.Multiprocessors*3/4/d.N, leastCluster), mostCluster); blocks <= mostCluster; blocks++ {
		if err = b.try(func(b *builder) error { return b.excite(&d, op.CeilDiv(d.Channels/exciteVec, blocks)) }); err == nil {
			break
		}
	}
	return err
}

// excite gives each block so many vectors of channels.
func (b *builder) excite(d *op.Excite, vectors int) error {
	const (
		fewThreads, mostThreads = 256, 512
		fewPixels, mostLanes    = 4, 8
		mostElements            = 1 << 22 // of a block, which keeps its float32 sums short and its offsets narrow
	)
	width := vectors * exciteVec
	blocks, threads := op.CeilDiv(d.Channels, width), fewThreads
	if max(width, d.Hidden) > mostThreads || d.Pixels*width > mostElements || d.N > math.MaxUint16 {
		return backend.Refuse("needs at most %d hidden values, as many channels and %d elements in a block, and under 2¹⁶ images", mostThreads, mostElements)
	} else if max(width, d.Hidden) > threads || d.Pixels*vectors > fewPixels*threads && 2*d.N*blocks <= b.Multiprocessors {
		threads = mostThreads
	}
	pixelLanes := min(threads/vectors, max(d.Pixels, 32)) // They also copy the squeezing weights.
	pixels := op.CeilDiv(d.Pixels, pixelLanes)
	kept := fewPixels << oneIf(pixels > fewPixels && threads == fewThreads)
	activation := op.Epilogue{Activation: d.Activation}
	p := exciteProblem{
		vectors: newDivisor(vectors), pixels: int32(d.Pixels), channels: int32(d.Channels), hidden: int32(d.Hidden),
		pixelLanes: int32(pixelLanes), laneBits: int32(bits.Len(uint(min(threads/width, mostLanes))) - 1), squeezePitch: int32(vectors | 1),
		lastBatch: int32((pixels - 1) / kept * kept), constant: cFlag(d.ConstWeights), hardGate: cFlag(d.HardGate),
		perPixel: 1 / float32(d.Pixels), least: leastResult(activation),
	}
	bytes := op.VectorBytes * (1 + d.Hidden*(vectors|1))
	reserve := func(more int) (at int32) {
		at, bytes = int32(bytes), bytes+op.RoundUp(more, op.VectorBytes)
		return at
	}
	p.weightsAt, p.pooledAt, p.inboxAt = reserve(2*width*d.Hidden), reserve(4*pixelLanes*(width+4)), reserve(4*blocks*d.Hidden)
	p.sliceAt, p.hiddenAt = reserve(4*width), reserve(4*d.Hidden)

	k := kernel{"excite.cu", "excite", defines{
		"ELEMENT": d.Type, "COMPUTE": op.Float32, "ACTIVATION": activationCode(activation),
		"HIDDEN_VEC": vectorLength(d.Type, d.Hidden, 0), "KEPT": kept, "BOUNDS": fmt.Sprint(threads, ", 2"),
	}}
	var slope, offset any = float32(0), float32(0)
	if d.HardGate {
		slope, offset = scalar{0, op.Float32}, scalar{1, op.Float32}
	}
	b.launch(k, grid{blocks: driver.Dim{blocks, d.N}, threads: driver.Dim{threads}, sharedBytes: bytes, cluster: blocks},
		operand(op.ExciteX), operand(op.ExciteSqueeze), operandIf(d.HasSqueezeBias, op.ExciteSqueezeBias),
		operand(op.ExciteWeights), operandIf(d.HasBias, op.ExciteBias), operand(op.ExciteY), slope, offset, p)

	// A few large images leave most multiprocessors idle, and separate launches would use them all. These figures are microseconds.
	const blockElement, moreLaunches, element = 1e-4, 9, 1.7e-6
	waves := op.CeilDiv(d.N*blocks, b.Multiprocessors)
	b.reluctant = blockElement*float64(waves*d.Pixels*width) > moreLaunches+element*float64(d.N*d.Pixels*d.Channels)
	return nil
}
