package gpu

import (
	"cmp"
	"slices"

	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/op"
)

// A patchShape is a variant of conv_wgmma.cu.
type patchShape struct{ bands, pixels, terms int }

// A patchTiling is a way to cut a phase into the tiles of conv_wgmma.cu.
type patchTiling struct {
	patchShape
	sharedAxes int // along which taps share a patch: none, y, or both
	images     int
	box, patch [2]int // positions of the result, and of the source that is copied for them
	tiles      int

	patchSlots, weightSlots, resultSlots int
	clocks                               int // an estimate
}

// time is in microseconds, as a tileCost's.
func (t *patchTiling) time() float64 { return 2.6 + float64(t.clocks)/1600 }

// positionBytes is the step between a patch's positions along an axis. Its images lie between its rows.
func (t *patchTiling) positionBytes(axis int) int {
	if axis == 0 {
		return t.images * t.patch[1] * 2 * t.terms
	}
	return 2 * t.terms
}

// pitch is the step from 8 pixels to the next 8. Where taps share columns, a box is 8 wide.
func (t *patchTiling) pitch() int {
	if t.sharedAxes == 2 {
		return t.patch[1] * t.positionBytes(1)
	}
	return 8 * t.positionBytes(1)
}

func (t *patchTiling) patchBytes() int { return t.patch[0] * t.positionBytes(0) }

// patchRoom also covers what is read for the pixels that a box leaves unused.
func (t *patchTiling) patchRoom() int {
	unused := t.pixels - t.box[0]*t.box[1]*t.images
	return op.RoundUp(t.patchBytes()+op.CeilDiv(unused, 8)*t.pitch(), 1024)
}

// patchTilings gives the best tiling for each shape, the quickest first.
func (c *paddedConv) patchTilings(p *convPhase) (tilings []patchTiling) {
	terms := 64
	if channels := int(p.groupSource.value); channels <= 32 || channels == 96 || channels == 160 {
		terms = 32
	}
	for _, shape := range []patchShape{{1, 256, terms}, {2, 128, terms}, {1, 192, terms}, {2, 96, terms}, {1, 128, terms}, {1, 64, terms}} {
		if 64*(shape.bands-1) >= int(p.groupResult.value) {
			continue
		}
		if found := c.patchBoxes(p, shape); len(found) > 0 {
			tilings = append(tilings, slices.MinFunc(found, quickerTiling))
		}
	}
	slices.SortStableFunc(tilings, quickerTiling)
	return tilings
}

func quickerTiling(a, b patchTiling) int { return cmp.Compare(a.clocks, b.clocks) }

// patchBoxes gives the best tiling of one shape for each number of shared axes.
func (c *paddedConv) patchBoxes(p *convPhase, shape patchShape) (tilings []patchTiling) {
	height, width := int(p.axes[0].positions.value), int(p.axes[1].positions.value)
	for shared := range 3 {
		narrowest, widest := 1, min(width, shape.pixels)
		if shared > 0 && p.axes[shared-1].stride > 1 {
			break
		} else if shared > 0 && p.axes[shared-1].taps.value == 1 {
			continue
		} else if shared == 2 {
			narrowest, widest = 8, 8
		}
		var best patchTiling
		for across := widest; across >= narrowest; across-- {
			for down := min(height, shape.pixels/across); down > 0; down-- {
				t := patchTiling{patchShape: shape, sharedAxes: shared, box: [2]int{down, across}}
				t.images = op.CeilDiv(c.N, op.CeilDiv(c.N, shape.pixels/(down*across)))
				if c.fitPatches(p, &t) && (best.tiles == 0 || t.clocks < best.clocks) {
					best = t
				}
			}
		}
		if best.tiles > 0 {
			tilings = append(tilings, best)
		}
	}
	return tilings
}

// fitPatches completes a tiling from its box, and reports whether the hardware can follow it.
func (c *paddedConv) fitPatches(p *convPhase, t *patchTiling) bool {
	t.tiles = c.Groups * op.CeilDiv(int(p.groupResult.value), 64*t.bands) * op.CeilDiv(c.N, t.images)
	steps, sharing := op.CeilDiv(int(p.groupSource.value), t.terms), 1
	for i, a := range p.axes {
		t.tiles *= op.CeilDiv(int(a.positions.value), t.box[i])
		steps *= int(a.taps.value)
		if t.patch[i] = t.box[i]; i < t.sharedAxes {
			t.patch[i] += int(a.taps.value-1) * int(a.step)
			sharing *= int(a.taps.value)
		}
		if t.patch[i]*int(a.stride) > driver.MaxLatticeBox {
			return false
		}
	}

	const (
		barrierRoom, mostSlots, fewestWeightSlots = 2048, 24, 4
		shortProduct                              = 8 // steps, below which the results are most of a tile's work
	)
	room, weightBytes, resultBytes := t.patchRoom(), t.bands*64*2*t.terms, t.bands*t.pixels*128
	t.resultSlots = 1 + oneIf(steps < shortProduct)
	free := c.SharedBytes - barrierRoom - t.resultSlots*resultBytes
	// The two queues look equally far ahead.
	t.patchSlots = min(max(free/(room+sharing*weightBytes), 2), mostSlots)
	t.weightSlots = min((free-t.patchSlots*room)/weightBytes, mostSlots)

	const bytesPerClock, stepClocks, tileClocks = 40, 24, 500 // from L2 to one multiprocessor; lost between taps, and tiles
	product := steps * (t.bands*t.pixels*t.terms/32 + stepClocks)
	copies := (steps*weightBytes + steps/sharing*t.patchBytes() + t.bands*t.box[0]*t.box[1]*t.images*128) / bytesPerClock
	ends := (t.patchBytes() + 2*resultBytes) / bytesPerClock // Nothing hides the first copy or the last epilogue.
	tile := max(product, copies) + min(product, copies)/8 + tileClocks
	if t.bands*t.pixels <= 128 && t.tiles > c.Multiprocessors {
		tile += tile / 7 // Measured: the steps of small tiles are too short to hide their barriers.
	}
	t.clocks = op.CeilDiv(t.tiles, c.Multiprocessors)*tile + ends
	return t.weightSlots >= fewestWeightSlots
}
