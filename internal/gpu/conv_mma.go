package gpu

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/op"
)

const (
	mmaThreads    = 128
	mmaResident   = 2  // blocks on a multiprocessor
	mmaStageBytes = 64 // of a row or a column
)

// mmaTiles are the shapes of a block's work in conv_mma.cu.
var mmaTiles = []tileCost{{128, 128, 0.39, 3.9, 1}, {128, 64, 0.237, 3.9, 1}, {64, 64, 0.148, 3.9, 1}, {128, 32, 0.18, 3.9, 1}}

func planMMAConv(b *builder, d op.Conv) error {
	switch {
	case !d.Type.IsHalf() && (d.Type != op.Float32 || !d.TF32):
		return backend.Refuse("needs float16, bfloat16 or TF32")
	case d.Type != op.Float16 && b.Arch < 80:
		return backend.Refuse("needs sm_80 for this type")
	}
	c, err := b.padConv(d)
	if err != nil {
		return err
	}
	if d.Pass == op.ConvFilterGrad {
		c.mmaFilterGrad()
		return nil
	}
	inVectors := resultInVectors(&d, op.VectorBytes/d.Type.Size()) && !d.Misaligned.Has(op.ConvBias)
	for _, p := range c.phases() {
		rows, columns := int(p.pixels), int(p.groupResult.value)
		cut := b.chooseCut(&d, &p, mmaTiles)
		tile, parts := mmaTiles[cut.tile], b.cutTerms(&d, &p, cut.parts, mmaStageBytes/d.Type.Size())
		down, across := op.CeilDiv(rows, tile.rows), op.CeilDiv(columns, tile.columns)
		args := convArguments(&d, c.at[op.ConvW].plus(p.filterStart*d.Type.Size()), p.resultStart, p.convWalk,
			c.FilterStrides[0], c.InChannels/d.Groups, c.OutChannels/d.Groups, cFlag(inVectors), newDivisor(across), newDivisor(down))
		args[0] = c.source()
		c.launchMMA("conv_mma", tile, driver.Dim{d.Groups * down * across, parts.count}, append(args, parts.arguments()...)...)
		b.addParts(&d, &p, parts)
	}
	return nil
}

// leanestMMATile wastes the least work, where splits will even out the load.
func leanestMMATile(rows, columns int) tileCost {
	work := func(t tileCost) float64 {
		return float64(op.CeilDiv(rows, t.rows)*op.CeilDiv(columns, t.columns)) * t.step
	}
	return slices.MinFunc(mmaTiles, func(a, b tileCost) int { return cmp.Compare(work(a), work(b)) })
}

func (c *paddedConv) launchMMA(name string, t tileCost, blocks driver.Dim, args ...any) {
	stages := 4
	if c.Arch < 80 {
		stages = 3 // Copies are not asynchronous, and shared memory is short.
	}
	ds := convDefines(&c.Conv)
	ds["PASS"], ds["SUMS_PIXELS"] = int(c.Pass), c.Pass == op.ConvFilterGrad
	ds["ROWS"], ds["COLUMNS"], ds["STAGES"], ds["STAGE_BYTES"] = t.rows, t.columns, stages, mmaStageBytes
	if ds["MMA"] = `"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"`; c.Type.IsHalf() {
		ds["MMA"] = fmt.Sprintf(`"mma.sync.aligned.m16n8k16.row.col.f32.%s.%[1]s.f32"`, typeNames[c.Type])
	}
	g := grid{blocks: blocks, threads: driver.Dim{mmaThreads}, sharedBytes: stages * (t.rows + t.columns) * mmaStageBytes}
	c.launch(kernel{"conv_mma.cu", name, ds}, g, args...)
}

func (c *paddedConv) mmaFilterGrad() {
	const shortest = 256 // pixels in a split, below which writing its sums costs more than making them
	w := forwardWalk(&c.Conv, c.FilterStrides)
	rows, columns := int(w.groupResult.value), int(w.terms)
	tile := leanestMMATile(rows, columns)
	down, across := op.CeilDiv(rows, tile.rows), op.CeilDiv(columns, tile.columns)
	tiles := c.Groups * down * across
	wanted := min(evenSplits(tiles, mmaResident*c.Multiprocessors), int(w.pixels)/shortest)
	s := c.splitFilterGrad(&c.Conv, &w, wanted, mmaStageBytes/c.Type.Size())
	c.launchMMA("conv_mma_filter_grad", tile, driver.Dim{tiles * s.count}, c.at[op.ConvX], c.at[op.ConvY], s.partials, w, s.pixels, cFlag(c.BiasGrad),
		newDivisor(across), newDivisor(down), newDivisor(c.Groups))
	c.addSplits(&c.given, &w, s)
}
