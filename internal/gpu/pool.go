package gpu

import (
	"math"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

func init() {
	register(algorithm("tiles", planTiledPoolGrad), algorithm("half-max", planHalfMaxPool), algorithm("direct", planDirectPool))
}

// poolShape mirrors pool.cu's Shape.
type poolShape struct {
	axes                [2]windowAxis
	vectors             extent
	countPad, afterReLU int32
}

// launchPool adds one of pool.cu's kernels, with a thread for each vector of each image's positions.
func (b *builder) launchPool(d *op.Pool, name string, positions [2]int, rest ...any) {
	vec, argmax := vectorLength(d.Type, d.Channels, d.Misaligned), op.Uint8
	if d.Argmax {
		argmax = d.ArgmaxType()
	}
	k := kernel{file: "pool.cu", name: name, defines: defines{"T": d.Type, "VEC": vec, "AVERAGE": d.Average, "ARGMAX": argmax}}
	shape := poolShape{windowAxes(&d.Window), newExtent(d.Channels / vec), cFlag(d.CountPad), cFlag(d.AfterReLU)}
	threads := d.N * positions[0] * positions[1] * shape.vectors.size
	args := []any{operand(op.PoolX), operand(op.PoolY), operandIf(d.Argmax, op.PoolArgmax), shape, threads}
	b.launch(k, blocksOf(256, threads), append(args, rest...)...)
}

func planDirectPool(b *builder, d op.Pool) error {
	if d.Backward {
		b.launchPool(&d, "pool_grad", d.In)
	} else {
		b.launchPool(&d, "pool", d.Out)
	}
	return nil
}

// poolAxis mirrors pool_max.cu's Axis.
type poolAxis struct {
	positions                           divisor
	extent, size, stride, pad, dilation int32
}

func planHalfMaxPool(b *builder, d op.Pool) error {
	const vec, threads = op.VectorBytes / 2, 256
	switch {
	case b.Arch < 80:
		return backend.Refuse("needs sm_80")
	case d.Average || d.Backward || d.Argmax:
		return backend.Refuse("needs a forward maximum with no argmax")
	case !d.Type.IsHalf() || d.Channels%vec != 0 || d.Misaligned != 0:
		return backend.Refuse("needs aligned images of a half type, with a multiple of %d channels", vec)
	}
	var axes [2]poolAxis
	vectors := d.Channels / vec
	count, largest := d.N*d.Out[0]*d.Out[1]*vectors, d.N*d.In[0]*d.In[1]*vectors
	for i := range axes {
		axes[i] = poolAxis{newDivisor(d.Out[i]), int32(d.In[i]), int32(d.Size[i]), int32(d.Stride[i]), int32(d.Pad[i]), int32(d.Dilation[i])}
		largest = max(largest, d.Pad[i]+d.Reach(i)+d.Out[i]*d.Stride[i])
	}
	if max(count, largest) > math.MaxInt32-threads {
		return backend.Refuse("needs images of under 2³¹ vectors")
	}
	b.launch(kernel{"pool_max.cu", "pool_max", defines{"T": d.Type}}, blocksOf(threads, count),
		operand(op.PoolX), operand(op.PoolY), axes[0], axes[1], newDivisor(vectors), count)
	return nil
}

func planTiledPoolGrad(b *builder, d op.Pool) error {
	const mostTaps = 64 // One thread writes them all.
	if !d.Backward || d.Size != d.Stride || d.Dilation != [2]int{1, 1} || d.Taps() > mostTaps {
		return backend.Refuse("needs a backward pass whose windows, of at most %d taps, lie edge to edge", mostTaps)
	}
	var tiles [2]int
	for axis := range tiles {
		tiles[axis] = op.CeilDiv(d.Pad[axis]+d.In[axis], d.Stride[axis])
	}
	b.launchPool(&d, "pool_grad_tiles", tiles, newExtent(tiles[0]), newExtent(tiles[1]))
	return nil
}
