package gpu

import (
	"slices"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/op"
)

const (
	cachePiece    = 16 // the positions that a warp copies at once
	decodeBand    = 8  // the most heads in a block
	decodeCluster = 16 // the most blocks in a cluster
)

// A decodeShape is a variant of cache_decode.cu.
type decodeShape struct {
	warps     int
	clustered bool // the splits merge within the launch, which needs Hopper
}

// chooseDecodeShape keeps a block small, so that the kernels before and after it can share its multiprocessor.
func chooseDecodeShape(d *op.CachedAttention, clustered bool) decodeShape {
	if paddedWidth(d) == 64 {
		return decodeShape{warps: 8, clustered: clustered}
	}
	return decodeShape{warps: 4, clustered: clustered}
}

// A decodeSchedule mirrors cache_decode.cu's Decoding.
type decodeSchedule struct {
	bands     divisor
	bandHeads int32
}

func (s decodeShape) plan(b *builder, d op.CachedAttention) error {
	if d.Tokens != 1 {
		return backend.Refuse("needs one new token in each sequence")
	}
	c, err := newTensorCachePlan(b, &d, cachePiece)
	if err != nil {
		return err
	}
	group := d.Heads / d.KeyHeads
	bands := op.CeilDiv(group, decodeBand)
	heads := op.CeilDiv(group, bands)
	k := c.kernel("cache_decode", defines{
		"WGMMA": false, "STEP": cachePiece, "HELD": false, "CAPPED": d.SoftCap > 0, "NORMED": d.Normed, "WARPS": s.warps, "CLUSTERED": s.clustered,
	})
	g := grid{blocks: driver.Dim{1, d.KeyHeads * bands, d.Sequences}, threads: driver.Dim{32 * s.warps}, sharedBytes: s.sharedBytes(&d, heads)}

	splits := s.splits(c, g.blocks[1]*g.blocks[2])
	if s.clustered && splits > 1 {
		splits = min(splits, b.largestCluster(k, g))
		g.cluster = splits
	}
	g.blocks[0], c.problem.splits = splits, int32(splits)
	if !s.clustered {
		c.reserveSplits()
	}
	schedule := decodeSchedule{newDivisor(bands), int32(heads)}
	c.launch(k, g, slices.Concat(c.cacheArguments(), c.tokenArguments(), c.resultArguments(), []any{schedule})...)
	c.merge()
	return nil
}

// splits returns the most splits of the keys, which is enough to give nearly every multiprocessor a block.
func (s decodeShape) splits(c *cachePlan, unsplitBlocks int) int {
	const mostUnclustered, smallCluster, longKeys = 32, 8, 4096
	most := mostUnclustered
	if s.clustered {
		// Large clusters start later, which only long sequences repay.
		if most = smallCluster; c.problem.window > longKeys {
			most = decodeCluster
		}
	}
	return c.limitSplits(min(op.CeilDiv(c.Multiprocessors*15/16, unsplitBlocks), most), s.warps*cachePiece/2)
}

// sharedBytes counts the kernel's Shared, its prepared heads, and the most parcels that a block can receive.
func (s decodeShape) sharedBytes(d *op.CachedAttention, heads int) int {
	const noteBytes, barrierBytes, padBytes, parcelFeatures, parcelBytes = 8, 16, 16, 32, 144
	lineBytes := paddedWidth(d)*d.CacheType.Size() + padBytes
	bytes := s.warps*(2*cachePiece*lineBytes+decodeBand*noteBytes) + barrierBytes + (heads+2)*lineBytes
	parcels := 0
	for splits := 2; s.clustered && splits <= decodeCluster; splits++ {
		owners := 1 << (ceilLog2(splits+1) - 1)
		parcels = max(parcels, op.CeilDiv(heads*paddedWidth(d)/parcelFeatures, owners)*splits)
	}
	return bytes + parcels*parcelBytes
}

// largestCluster returns the most blocks, up to decodeCluster, that a cluster of a kernel can have.
func (b *builder) largestCluster(k kernel, g grid) int {
	if b.context == nil {
		return decodeCluster
	}
	blocks := 1
	function, err := b.function(k, g.sharedBytes)
	if err == nil {
		err = b.context.Do(func() (err error) {
			blocks, err = function.AllowLargeClusters(g.threads[0], g.sharedBytes)
			return err
		})
	}
	b.fail(err)
	return min(max(blocks, 1), decodeCluster)
}
