package gpu

import (
	"cmp"
	"slices"

	"github.com/tenon/tenon/internal/op"
)

const (
	gemmThreads  = 128
	gemmResident = 3 // blocks on a multiprocessor, which leaves a thread 168 registers
)

// A gemmTile is the shape of a block's work in conv_gemm.cu.
type gemmTile struct {
	warpsDown, warpsAcross, laneRows int
	terms                            int // in a stage
	cost                             int // of a product, in percent: smaller tiles copy more for each
}

func (t gemmTile) rows() int    { return t.warpsDown * 8 * t.laneRows }
func (t gemmTile) columns() int { return t.warpsAcross * 32 }

// count gives the tiles down and across a product.
func (t gemmTile) count(rows, columns int) (down, across int) {
	return op.CeilDiv(rows, t.rows()), op.CeilDiv(columns, t.columns())
}

// gemmTiles lists the candidates. Only float32 in vectors has a choice, which keeps the variants few.
func gemmTiles(t op.DType, vec int) []gemmTile {
	small := gemmTile{1, 1, 8, 32, 126}
	switch {
	case t == op.Float64:
		return []gemmTile{{1, 1, 4, 32, 100}}
	case t == op.Float32 && vec > 1:
		return []gemmTile{{2, 2, 8, 16, 100}, {1, 2, 8, 32, 105}, small}
	default:
		return []gemmTile{small}
	}
}

func gemmCosts(t op.DType, vec int) (costs []tileCost) {
	const perProduct, scalarCopies = 1.85e-6, 1.6
	for _, tile := range gemmTiles(t, vec) {
		step := perProduct * float64(tile.rows()*tile.columns()*tile.cost)
		if vec == 1 {
			step *= scalarCopies
		}
		costs = append(costs, tileCost{rows: tile.rows(), columns: tile.columns(), step: step, ends: 0.9, idle: 0.4})
	}
	return costs
}

func gemmVector(d *op.Conv) int {
	if (d.InChannels/d.Groups|d.OutChannels/d.Groups)%4 == 0 && alignedImages(d) {
		return 4
	}
	return 1
}

// A gemmConv plans an implicit GEMM.
type gemmConv struct {
	*builder
	op.Conv
	vec int
}

func planGEMMConv(b *builder, d op.Conv) error {
	if err := needWalk(&d); err != nil {
		return err
	}
	c := gemmConv{b, d, gemmVector(&d)}
	channelsLast := channelsLastFilter(&d)
	if d.Pass == op.ConvFilterGrad {
		c.filterGrad(forwardWalk(&d, channelsLast))
		return nil
	}
	filter := b.arrangeFilter(&d, channelsLast)
	for _, p := range convPhases(&d, channelsLast) {
		rows, columns := int(p.pixels), int(p.groupResult.value)
		cut := b.chooseCut(&d, &p, gemmCosts(d.Type, c.vec))
		tile := gemmTiles(d.Type, c.vec)[cut.tile]
		down, across := tile.count(rows, columns)
		parts, g := b.cutTerms(&d, &p, cut.parts, tile.terms), blocksOf(gemmThreads, gemmThreads*d.Groups*down*across)
		g.blocks[1] = parts.count
		args := convArguments(&d, filter.plus(p.filterStart*d.Type.Size()), p.resultStart, p.convWalk, channelsLast[0], newDivisor(across), newDivisor(down))
		b.launch(c.kernel("conv_gemm", tile), g, append(args, parts.arguments()...)...)
		b.addParts(&d, &p, parts)
	}
	return nil
}

// leanestTile wastes the least work, where splits will even out the load.
func (c *gemmConv) leanestTile(rows, columns int) gemmTile {
	work := func(t gemmTile) int { return op.RoundUp(rows, t.rows()) * op.RoundUp(columns, t.columns()) * t.cost }
	return slices.MinFunc(gemmTiles(c.Type, c.vec), func(a, b gemmTile) int { return cmp.Compare(work(a), work(b)) })
}

func (c *gemmConv) kernel(name string, t gemmTile) kernel {
	ds := convDefines(&c.Conv)
	ds["PASS"], ds["SUMS_PIXELS"] = int(c.Pass), c.Pass == op.ConvFilterGrad
	ds["WARPS_DOWN"], ds["WARPS_ACROSS"], ds["LANE_ROWS"], ds["TERMS"] = t.warpsDown, t.warpsAcross, t.laneRows, t.terms
	ds["VEC"], ds["RESIDENT_BLOCKS"] = c.vec, gemmResident
	return kernel{file: "conv_gemm.cu", name: name, defines: ds}
}

func (c *gemmConv) filterGrad(w convWalk) {
	const shortest = 128 // pixels in a split, below which writing its sums costs more than making them
	rows, columns := int(w.groupResult.value), int(w.terms)
	tile := c.leanestTile(rows, columns)
	down, across := tile.count(rows, columns)
	tiles := c.Groups * down * across
	s := c.splitFilterGrad(&c.Conv, &w, min(evenSplits(tiles, gemmResident*c.Multiprocessors), int(w.pixels)/shortest), tile.terms)
	c.launch(c.kernel("conv_gemm_filter_grad", tile), blocksOf(gemmThreads, gemmThreads*tiles*s.count),
		operand(op.ConvX), operand(op.ConvY), s.partials, w, s.pixels, cFlag(c.BiasGrad),
		newDivisor(across), newDivisor(down), newDivisor(c.Groups))
	c.addSplits(&c.Conv, &w, s)
}

// evenSplits gives the fewest splits of each tile that fill nine tenths of a whole number of waves.
func evenSplits(tiles, wave int) int {
	for waves := 1; ; waves++ {
		if splits := waves * wave / tiles; 10*splits*tiles >= 9*waves*wave {
			return splits
		}
	}
}
