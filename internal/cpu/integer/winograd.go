package integer

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// Winograd's algorithm computes a cell of 4×4 results from 36 products for each pair of channels, in place of 144.
// Here it is exact. The filter's transform is scaled by 24 along each axis, which makes it whole, and both it and the input's
// fit an int16. The int32 sums may wrap around, and give 576 times the result modulo 2³². Multiplying by the inverse of 9 and
// shifting by 6 leaves the result, if that is under 2²⁵ in size. Where the weights could exceed that, the channels go in slices.

// safeSlice is a number of input channels whose results always stay under 2²⁵.
const safeSlice = 112

// cellKernels serve one instruction set.
type cellKernels struct {
	width    int // output channels in a tile
	lanes    int // input channels in a vector
	input    func(cellInput)
	products [mostCells - leastCells + 1]func(cellProduct)
	output   func(cellOutput)
	// These are the times of a transformed product and of a direct one, for a tile and an input channel, in cycles.
	cost, directCost float64
}

const leastCells, mostCells = 4, 6 // in a group

// A cellPlan cuts the result into tasks, each a band of cells by a tile of channels. Cells count along rows, and then through the images.
type cellPlan struct {
	op.IntegerConv
	cellKernels
	across, down, cells     int
	bandCells, bands, tiles int
	cellBytes, tileBytes    int // of a transformed cell, and of a tile's weights
	epilogue                *Epilogue

	// A worker's memory starts with the number of the band that it has transformed. These are the offsets of what follows.
	paddingAt, pointsAt, productsAt, sumsAt, scratchBytes int
}

func planWinograd(m *host.Machine, d op.IntegerConv) (*backend.Plan, error) {
	ones := [2]int{1, 1}
	kernels, ok := chooseCellKernels(m.ISA, d.InChannels)
	switch {
	case d.Size != [2]int{3, 3} || d.Stride != ones || d.Dilation != ones || d.Groups != 1:
		return nil, backend.Refuse("needs a 3×3 filter with no stride, dilation or groups")
	case !ok:
		return nil, backend.Refuse("needs input channels in multiples of 16")
	case !d.IsCentred():
		return nil, backend.Refuse("needs the filter's zero point in the middle of its range")
	case d.Compact:
		return nil, backend.Refuse("needs room for a larger filter")
	}
	p := &cellPlan{IntegerConv: d, cellKernels: kernels, epilogue: NewEpilogue(m.ISA, d, op.Int32)}
	p.across, p.down, p.tiles = op.CeilDiv(d.Out[1], cellSide), op.CeilDiv(d.Out[0], cellSide), op.CeilDiv(d.OutChannels, p.width)
	p.cells, p.cellBytes, p.tileBytes = d.N*p.across*p.down, cellPoints*2*d.InChannels+cacheLine, cellPoints*2*d.InChannels*p.width
	cycles := p.cut(m.Threads)
	room, reserve := p.bandCells+mostCells, reserver(&p.scratchBytes) // The last group may have spare cells.
	reserve(cacheLine)
	p.paddingAt, p.pointsAt = reserve(d.InChannels), reserve(room*p.cellBytes)
	p.productsAt, p.sumsAt = reserve(room*cellPoints*4*p.width), reserve(cellSide*p.sumRow())

	direct := float64(d.N*d.Out[0]*d.Out[1]*d.Taps()*d.InChannels*d.OutChannels) / float64(p.width*m.Threads) * p.directCost
	packing := &backend.Packing{
		Operand: op.IntegerW, Enlarges: true, Bytes: cacheLine + p.tiles*p.tileBytes, Run: p.pack,
		Format: fmt.Sprintf("points of %v at %v in tiles of %d", d.W, d.FilterStrides, p.width),
	}
	plan := planTasks(p.bands*p.tiles, m.Threads, p.scratchBytes, p.compute)
	plan.Packing, plan.Reluctant = packing, cycles > 0.9*direct
	return plan, nil
}

func (p *cellPlan) sumRow() int { return p.bandCells*cellSide*4*p.width + cacheLine }

// grouping returns the size of group that covers some cells with the fewest to spare, and the number of groups.
func grouping(cells int) (size, groups int) {
	size = mostCells
	for smaller := mostCells - 1; smaller >= leastCells; smaller-- {
		if op.RoundUp(cells, smaller) < op.RoundUp(cells, size) {
			size = smaller
		}
	}
	return size, op.CeilDiv(cells, size)
}

// cut chooses the size of band with which the busiest worker ends soonest, and returns its estimate of the cycles.
func (p *cellPlan) cut(threads int) (least float64) {
	const mostBandCells, mostBandBytes, bytesPerCycle, inputCost, outputCost = 30, 320 << 10, 4, 130, 110
	for cells := min(p.cells, mostBandCells, max(mostBandBytes/p.cellBytes, 2*mostCells)); cells >= min(p.cells, leastCells); cells-- {
		bands := op.CeilDiv(p.cells, cells)
		size, groups := grouping(cells)
		tasks, fetching := op.CeilDiv(bands*p.tiles, threads), float64(p.tileBytes)/bytesPerCycle
		task := max(float64(size*groups*cellPoints*p.InChannels)*p.cost, fetching) + fetching/8 + float64(cells*outputCost*p.width/(p.lanes/2))
		if cycles := float64(tasks)*task + float64(op.CeilDiv(tasks, p.tiles)*cells*inputCost*p.InChannels/p.lanes); least == 0 || cycles < least {
			least, p.bandCells, p.bands = cycles, cells, bands
		}
	}
	return least
}

// spreadTaps is the filter's transform along one axis, times 24. The output's transform makes up a factor of 4 in the last.
func spreadTaps(a, b, c int16) [6]int16 {
	return [6]int16{6 * a, -4 * (a + b + c), -4 * (a - b + c), a + 2*b + 4*c, a - 2*b + 4*c, 6 * c}
}

// pack writes how many channels a slice has, and then the tiles.
func (p *cellPlan) pack(s backend.Stream, packed, original backend.Ptr) error {
	var overflows atomic.Bool
	codes, centre, strides := filterBytes(&p.IntegerConv, original), byte(p.WCentre()), p.FilterStrides
	host.For(s, p.tiles, func(_ *backend.Call, _, _, tile int) {
		weights, totals := backend.Slice[int16](packed.Add(cacheLine+tile*p.tileBytes), p.tileBytes/2), make([][2]int, p.width)
		clear(weights)
		for input := range p.InChannels {
			for lane := range min(p.width, p.OutChannels-tile*p.width) {
				var rows [3][6]int16
				for row := range rows {
					var taps [3]int16
					for column := range taps {
						w := int8(codes[(tile*p.width+lane)*strides[0]+input*strides[1]+row*strides[2]+column*strides[3]] - centre)
						taps[column] = int16(w)
						totals[lane][uint8(w)>>7] += int(w)
					}
					rows[row] = spreadTaps(taps[0], taps[1], taps[2])
				}
				to := weights[(input/2*p.width+lane)*2+input%2:]
				for column := range 6 {
					for row, w := range spreadTaps(rows[0][column], rows[1][column], rows[2][column]) {
						to[(6*row+column)*p.InChannels*p.width] = w
					}
				}
			}
		}
		for _, total := range totals {
			if 255*max(total[0], -total[1]) >= 1<<25 {
				overflows.Store(true)
			}
		}
	}, nil, 0)
	if *(*int)(packed.Host()) = p.InChannels; overflows.Load() {
		*(*int)(packed.Host()) = safeSlice
	}
	return nil
}

// corner returns a cell's image, and the row and the column of its first result.
func (p *cellPlan) corner(cell int) (image, row, column int) {
	return cell / p.across / p.down, cell / p.across % p.down * cellSide, cell % p.across * cellSide
}

func (p *cellPlan) compute(call *backend.Call, _, worker, task int) {
	band, tile, memory := task/p.tiles, task%p.tiles, call.Workspace.Add(worker*p.scratchBytes)
	first := band * p.bandCells
	cells := min(p.bandCells, p.cells-first)
	if isNewBand(memory, band) {
		p.transformInputs(call, memory, first, cells)
	}
	size, groups := grouping(cells)
	packed, pointBytes := call.Args[op.IntegerW], p.tileBytes/cellPoints
	products, sums, slice := memory.Add(p.productsAt).Host(), memory.Add(p.sumsAt), *(*int)(packed.Host())
	for channel := 0; channel < p.InChannels; channel += slice {
		p.products[size-leastCells](cellProduct{
			points: memory.Add(p.pointsAt + 2*channel).Host(), cellBytes: p.cellBytes, pointStep: 2 * p.InChannels,
			groups: groups, pairs: min(slice, p.InChannels-channel) / 2, products: products,
			weights: packed.Add(cacheLine + tile*p.tileBytes + 2*channel*p.width).Host(), weightStep: pointBytes,
			ahead: max(pointBytes, 4096), aheadStep: op.CeilDiv(cacheLine, groups),
		})
		p.output(cellOutput{products, sums.Host(), cells, p.sumRow(), channel > 0})
	}
	block := Sums{RowBytes: 4 * p.width, Channel: tile * p.width, Channels: min(p.width, p.OutChannels-tile*p.width)}
	for done := 0; done < cells; done += op.CeilDiv(block.Pixels, cellSide) {
		image, top, left := p.corner(first + done)
		block.Pixels = min(cellSide*(cells-done), p.Out[1]-left)
		for row := range min(cellSide, p.Out[0]-top) {
			block.At, block.Pixel = sums.Add(row*p.sumRow()+done*cellSide*block.RowBytes).Host(), (image*p.Out[0]+top+row)*p.Out[1]+left
			p.epilogue.Run(call, block)
		}
	}
}

func (p *cellPlan) transformInputs(call *backend.Call, memory backend.Ptr, first, cells int) {
	const side = cellSide + 2
	zero, flip, padding := zeroPoint(&p.IntegerConv, call), 0, memory.Add(p.paddingAt)
	if p.X == op.Int8 {
		flip = 0x80
	}
	fillWith(backend.Slice[byte](padding, p.InChannels), byte(zero))
	x, args := call.Args[op.IntegerX].Host(), cellInput{channels: p.InChannels, flip: uint32(flip) * 0x10001, zero: uint32(cellPoints*(zero+flip)) * 0x10001}
	for cell := range cells {
		image, top, left := p.corner(first + cell)
		for row := range side {
			y, pixels := top+row-p.Pad[0], (*[side]unsafe.Pointer)(args.pixels[row*side:])
			first, width := (image*p.In[0]+y)*p.In[1], uint(p.In[1])
			if y < 0 || y >= p.In[0] {
				width = 0
			}
			for column := range pixels {
				from := padding.Host()
				if at := left + column - p.Pad[1]; uint(at) < width {
					from = unsafe.Add(x, (first+at)*p.InChannels)
				}
				pixels[column] = from
			}
		}
		args.points = memory.Add(p.pointsAt + cell*p.cellBytes).Host()
		p.input(args)
	}
}
