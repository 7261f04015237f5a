package integer

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// A filter describes the packed filter, which is a header and then the tiles. A tile reads the inputs of all
// its groups, with weights of 0 where they do not belong. A step is four adjacent bytes of the patch, or one depthwise tap.
type filter struct {
	multipliers        []multiplier
	width, tiles       int // output channels in a tile
	panelTiles, panels int // The last panel may have fewer tiles, or more.
	depth              int // input channels that a tile reads

	// A stretch is the taps that are adjacent in the patch: a row of the window, or a single tap.
	stretchTaps, stretchSteps, stepCount int
	tapTerms                             []int // where each tap's inputs start among the bytes of all the steps

	mostExtras          int // of a tile; see saturation.go
	mayNarrow, mayWiden bool
	tileBytes           int
	eights              []uint32 // the offset of each eight channels of a panel from its first weights
}

// A header starts the packed filter.
type header struct {
	narrow  bool // Its runs are safe only for inputs up to 128.
	widened bool // Its weights are int16, and take the room of the extra steps too.
}

// A tileHeader starts each tile.
type tileHeader struct {
	run    int32    // steps that may be added up in int16
	extras [4]int32 // how many each vector has
}

func (p *plan) newFilter() filter {
	const bestPanel = 64
	f, lanes := filter{multipliers: p.kernels.products, stretchTaps: 1, stretchSteps: 1}, p.kernels.lanes
	if p.floats {
		f.multipliers = p.kernels.depthwise
	}
	vectors, most := op.CeilDiv(p.OutChannels, lanes), len(f.multipliers)
	if p.Groups > 1 && !p.depthwise { // A wider tile would have more zeros.
		most = min(most, op.CeilDiv(p.OutChannels/p.Groups, lanes))
	}
	f.width = op.CeilDiv(vectors, op.CeilDiv(vectors, most)) * lanes
	if p.depthwise && !p.floats {
		f.multipliers, f.width = slices.Repeat([]multiplier{*p.kernels.picking}, pickedChannels/lanes), pickedChannels
	}
	f.tiles, f.panelTiles = op.CeilDiv(p.OutChannels, f.width), bestPanel/f.width
	if f.panels = op.CeilDiv(f.tiles, f.panelTiles); f.panels > 1 && (f.tiles-(f.panels-2)*f.panelTiles)*f.width <= panelChannels {
		f.panels--
	}
	if !p.depthwise {
		for first := 0; first < p.OutChannels; first += f.width {
			f.depth = max(f.depth, p.groupStart(min(first+f.width, p.OutChannels)-1)+p.InChannels/p.Groups-p.groupStart(first))
		}
		if p.Groups == 1 && p.Dilation[1] == 1 {
			f.stretchTaps = p.Size[1]
		}
		f.stretchSteps = op.CeilDiv(f.stretchTaps*f.depth, 4)
	}
	f.stepCount = p.Taps() / f.stretchTaps * f.stretchSteps
	for tap := range p.Taps() {
		f.tapTerms = append(f.tapTerms, tap/f.stretchTaps*4*f.stretchSteps+tap%f.stretchTaps*f.depth)
	}
	if p.kernels.saturates() && !p.depthwise {
		const smallFilter = 96 << 10 // bytes, up to which it may take twice the room
		f.stepCount = op.RoundUp(f.stepCount, 2)
		f.mayNarrow, f.mostExtras = p.Groups == 1, f.stepCount*f.width/lanes
		if f.mayNarrow && 4*f.stepCount*p.OutChannels > smallFilter {
			f.mostExtras = min(f.stepCount, f.stepCount/8+12) * f.width / lanes
		} else {
			f.mayWiden = p.kernels.words != nil
		}
	}
	f.tileBytes = op.RoundUp(cacheLine+(2+f.stepCount)*4*f.width+f.mostExtras*4*(lanes+1), cacheLine)
	for channel := 0; f.mayNarrow && channel < panelChannels; channel += 8 {
		f.eights = append(f.eights, uint32(channel/f.width*f.tileBytes+channel%f.width*4))
	}
	return f
}

// groupStart is the first input of an output channel.
func (p *plan) groupStart(channel int) int {
	return channel / (p.OutChannels / p.Groups) * (p.InChannels / p.Groups)
}

// firstInput is the first input channel that a tile reads.
func (p *plan) firstInput(tile int) int {
	if p.Groups == 1 || p.depthwise {
		return 0
	}
	return min(p.groupStart(tile*p.width), p.InChannels-p.depth)
}

func (p *plan) vectorsOf(tile int) int {
	return op.CeilDiv(min(p.width, p.OutChannels-tile*p.width), p.kernels.lanes)
}

// A tile has its header, two sums for each channel, the weights of the steps, and the weights and the indices of the extra steps.
type tile struct {
	*plan
	at backend.Ptr
}

func (p *plan) tile(packed backend.Ptr, i int) tile {
	return tile{p, packed.Add(cacheLine + i*p.tileBytes)}
}

func (t tile) header() *tileHeader { return (*tileHeader)(t.at.Host()) }

// sums has the sum of each channel's weights.
func (t tile) sums() []int32 { return backend.Slice[int32](t.at.Add(cacheLine), t.width) }

// keptSums is like sums, but leaves out the extra steps.
func (t tile) keptSums() []int32 { return backend.Slice[int32](t.at.Add(cacheLine+4*t.width), t.width) }

func (t tile) weightsAt() backend.Ptr { return t.at.Add(cacheLine + 8*t.width) }

func (t tile) weights() []int8 { return backend.Slice[int8](t.weightsAt(), t.stepCount*4*t.width) }

func (t tile) extraWeights() []int8 {
	return backend.Slice[int8](t.weightsAt().Add(t.stepCount*4*t.width), t.mostExtras*4*t.kernels.lanes)
}

func (t tile) extraIndices() []uint32 {
	return backend.Slice[uint32](t.weightsAt().Add(t.stepCount*4*t.width+t.mostExtras*4*t.kernels.lanes), t.mostExtras)
}

func (p *plan) packing() *backend.Packing {
	packing := &backend.Packing{
		Operand: op.IntegerW, Bytes: cacheLine + p.tiles*p.tileBytes, Run: p.pack, Unpack: p.unpack,
		Format: fmt.Sprintf("steps of %v at %v in %d groups, %d by %d in tiles of %d bytes", p.W, p.FilterStrides, p.Groups, p.stretchSteps, p.width, p.tileBytes),
	}
	if p.depthwise {
		packing.Run, packing.Unpack, packing.Format = p.packDepthwise, nil, fmt.Sprintf("%s less %x, floats %v", packing.Format, p.WZeros, p.floats)
	}
	return packing
}

func (p *plan) pack(s backend.Stream, packed, original backend.Ptr) error {
	var way strategy
	if p.kernels.saturates() {
		way = p.chooseStrategy(packed, original)
	}
	var overfull atomic.Bool
	task := func(_ *backend.Call, _, _, i int) {
		t := p.tile(packed, i)
		if t.read(original, i); !p.kernels.saturates() || t.balance(way) {
			return
		}
		if t.read(original, i); !t.balance(strategy{header: way.header, run: 1}) {
			overfull.Store(true)
		}
	}
	if host.For(s, p.tiles, task, nil, 0); overfull.Load() {
		way = strategy{header: header{narrow: true}, run: 2} // A tile that this overfills gets runs of one step, which need no extras.
		host.For(s, p.tiles, task, nil, 0)
	}
	*(*header)(packed.Host()) = way.header
	return nil
}

// eachRow visits the weights of the tile with the given index, for one tap and one group at a time. Those of the
// input i and the lane first+l lie i·FilterStrides[1] + l·FilterStrides[0] past from, and are that lane's term term+i.
func (p *plan) eachRow(index int, visit func(from, term, first, lanes int)) {
	s, groupOut, end := p.FilterStrides, p.OutChannels/p.Groups, min((index+1)*p.width, p.OutChannels)
	for channel := index * p.width; channel < end; {
		next := min((channel/groupOut+1)*groupOut, end)
		for tap, term := range p.tapTerms {
			visit(channel*s[0]+tap/p.Size[1]*s[2]+tap%p.Size[1]*s[3], term+p.groupStart(channel)-p.firstInput(index), channel%p.width, next-channel)
		}
		channel = next
	}
}

// filterBytes returns all of the filter's memory.
func filterBytes(p *op.IntegerConv, original backend.Ptr) []byte {
	s := p.FilterStrides
	return backend.Slice[byte](original, (p.OutChannels-1)*s[0]+(p.InChannels/p.Groups-1)*s[1]+(p.Size[0]-1)*s[2]+(p.Size[1]-1)*s[3]+1)
}

// read fills the tile with the filter's weights as they are, with no extra steps.
func (t tile) read(original backend.Ptr, index int) {
	clear(backend.Slice[byte](t.at, cacheLine+(2+t.stepCount)*4*t.width))
	codes, weights, centre, laneStride := filterBytes(&t.IntegerConv, original), t.weights(), byte(t.WCentre()), t.FilterStrides[0]
	t.eachRow(index, func(from, term, first, lanes int) {
		sums := t.sums()[first:][:lanes]
		for i := range t.InChannels / t.Groups {
			to, at := weights[((term+i)/4*t.width+first)*4+(term+i)%4:], from+i*t.FilterStrides[1]
			for lane := range sums {
				w := int8(codes[at+lane*laneStride] - centre)
				to[4*lane], sums[lane] = w, sums[lane]+int32(w)
			}
		}
	})
	copy(t.keptSums(), t.sums())
}

func (p *plan) unpack(_ backend.Stream, original, packed backend.Ptr) error {
	codes, centre := filterBytes(&p.IntegerConv, original), byte(p.WCentre())
	for index := range p.tiles {
		weights := p.tile(packed, index).wholeWeights((*header)(packed.Host()).widened)
		p.eachRow(index, func(from, term, first, lanes int) {
			for i := range p.InChannels / p.Groups {
				for lane := range lanes {
					codes[from+i*p.FilterStrides[1]+lane*p.FilterStrides[0]] = byte(weights[((term+i)/4*p.width+first+lane)*4+(term+i)%4]) + centre
				}
			}
		})
	}
	return nil
}
