package gpu

import (
	"cmp"
	"math"
	"slices"
)

// This file chooses how matmul_tile.cu takes a product, and whether it should.

var tileShapes = []tileShape{{64, 32, false}, {64, 64, false}, {128, 64, true}, {64, 192, true}, {128, 128, true}, {128, 192, true}}

// tileCuts lists the ways in which the kernel can take p.
func tileCuts(d *device, p *product) (cuts []tileCut) {
	for _, shape := range tileShapes {
		if shape.panel(p) < 32 || shape.staged && !p.C.Type.IsHalf() {
			continue
		}
		mostSplits := 4
		if shape.staged || p.Normed {
			mostSplits = 1
		}
		for splits := 1; splits <= mostSplits; splits++ {
			for resident := 1; resident <= shape.mostResident(); resident++ {
				c := tileCut{shape, splits, resident}
				if allHaveWork := (splits-1)*c.stepsEach(p)*wgmmaTileK < p.K; allHaveWork && c.stages(d, p) >= leastTileStages {
					cuts = append(cuts, c)
				}
			}
		}
	}
	return cuts
}

// suitsLength reports whether the cut leaves the right room on a multiprocessor. Short work leaves half
// of the shared memory, so that the next kernel can start beside it, and longer work gains more from its stages.
func (c tileCut) suitsLength(d *device, p *product) bool {
	short := !c.staged || c.stepsEach(p) <= 12 && c.blocks(p) <= 2*d.Multiprocessors && c.mostResident() > 1
	return c.resident == 1+oneIf(short)
}

// time predicts microseconds, by a fit to an H200.
func (c tileCut) time(d *device, p *product) float64 {
	load, steps, area := float64(c.blocks(p))/float64(d.Multiprocessors), float64(c.stepsEach(p)), float64(c.rows*c.columns)/(128*128)
	if c.splits > 2 {
		load *= 1.1 // Large clusters leave some multiprocessors out.
	}
	lines := float64(c.rows + wgmmaTileK*c.columns/c.panel(p)) // The copy engine takes as long for a short one.
	tile := steps*max(0.00057*lines, 0.19*area) + 1.47*area
	traffic := 0.00067 * load * steps * float64(c.rows+c.columns)
	return 1.9 + math.Ceil(load)*tile + traffic + 0.56*float64(oneIf(c.splits > 1)) + 0.19*steps/float64(c.stages(d, p))
}

func quickestTileCut(d *device, p *product) tileCut {
	cuts := slices.DeleteFunc(tileCuts(d, p), func(c tileCut) bool { return !c.suitsLength(d, p) })
	return slices.MinFunc(cuts, func(x, y tileCut) int { return cmp.Compare(x.time(d, p), y.time(d, p)) })
}

// tilePays reports whether the kernel beats the others on p. With few tiles it starts and ends sooner than they do. With many,
// only its way with a residual, a norm or a gate counts. cuBLASLt streams large weights from memory faster.
func tilePays(d *device, p *product) bool {
	const mostWeights = 1 << 22
	switch tilesEach := p.tilesEach(d); {
	case p.K > 3072 || p.N*p.K > mostWeights:
		return false
	case p.Normed: // Each tile sums its rows' squares anew, and K cannot be split.
		return p.K <= 2048 && p.Columns() <= 4096
	case p.Gated:
		return true
	case !p.C.Type.IsHalf():
		return tilesEach <= 0.25
	default:
		return tilesEach <= 2 || p.HasResidual && p.K <= 2048
	}
}
