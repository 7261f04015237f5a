package qconv

import (
	"encoding/binary"
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// A recoder converts between floats and codes in one pass. A task has some pixels of an image, or several small images.
type recoder struct {
	op.Recoding
	unsigned
	kernel, eights            func(recoding) // Either may be nil.
	takesPartBlocks           bool
	bandPixels, bands, images int // the last in a task
	taps                      int // for each pixel, if it pools
}

// firstLanes[8-n:] starts with the mask of n lanes.
var firstLanes = [2 * op.Lanes]int32{-1, -1, -1, -1, -1, -1, -1, -1}

func planRecoding(m *host.Machine, d op.Recoding) *backend.Plan {
	const leastBlocks, mostBlocks = 512, 2048 // in a task
	k := chooseKernels(m.ISA)
	r, kernels := &recoder{Recoding: d, unsigned: k.unsigned(d.Code, 0)}, k.toFloats
	if d.ToCodes {
		if kernels, r.takesPartBlocks = k.toCodes, k.masksLoads; d.Channels == 1 { // The images are then one line of pixels.
			d.N, d.Window = 1, op.PixelWindow([2]int{d.N, d.In[0] * d.In[1]})
			r.Recoding, r.eights = d, k.eightsToCodes[r.pixelBytes/op.Lanes]
		}
	} else if d.Pools() {
		kernels, r.taps = k.poolToFloats, op.RoundUp(d.Taps(), 2)
	}
	pixels, blocks := d.Out[0]*d.Out[1], op.CeilDiv(d.Channels, op.Lanes)
	taskPixels := m.TileSize(d.N*pixels, leastBlocks/blocks, mostBlocks/blocks)
	r.kernel, r.bandPixels, r.images = kernels[r.pixelBytes/op.Lanes], min(pixels, taskPixels), op.CeilDiv(taskPixels, pixels)
	r.bands = op.CeilDiv(pixels, r.bandPixels)
	task := host.Task(r.convert)
	return &backend.Plan{Workspace: m.Threads * r.tapBytes(), Run: func(s backend.Stream, call *backend.Call) error {
		host.For(s, op.CeilDiv(d.N, r.images)*r.bands, task, call, 0)
		return nil
	}}
}

func (r *recoder) tapBytes() int { return op.RoundUp(8*r.bandPixels*r.taps, cacheLine) }

// placeTaps finds the taps of the pixels from the first on. One in the padding, or past the window's end, repeats the nearest.
func (r *recoder) placeTaps(taps []int, first int) {
	row, column := first/r.Out[1], first%r.Out[1]
	nearest := func(axis, out, tap int) int {
		at, _ := r.Source(axis, out, tap)
		return min(max(at, 0), r.In[axis]-1)
	}
	for ; len(taps) > 0; taps = taps[r.taps:] {
		for down := range r.Size[0] {
			for across := range r.Size[1] {
				taps[down*r.Size[1]+across] = (nearest(0, row, down)*r.In[1] + nearest(1, column, across)) * r.pixelBytes
			}
		}
		taps[r.taps-1] = taps[r.Taps()-1]
		if column++; column == r.Out[1] {
			row, column = row+1, 0
		}
	}
}

func (r *recoder) convert(call *backend.Call, _, worker, task int) {
	pixels, first, firstImage := r.Out[0]*r.Out[1], task%r.bands*r.bandPixels, task/r.bands*r.images
	args := recoding{
		pixels: min(r.bandPixels, pixels-first), pixelBytes: 4 * r.Channels, blockBytes: r.In[0] * r.In[1] * r.pixelBytes,
		scale: float32(call.Scalars[0]), zero: float32(call.Scalars[1]) + float32(r.zero), flip: r.flip,
	}
	codes := call.Args[op.RecodingCodes]
	if r.taps > 0 {
		taps := backend.Slice[int](call.Workspace.Add(worker*r.tapBytes()), args.pixels*r.taps)
		r.placeTaps(taps, first)
		args.taps, args.tapPairs = &taps[0], r.taps/2
	} else {
		codes = codes.Add(first * r.pixelBytes)
	}
	whole, rest := r.Channels/op.Lanes, r.Channels%op.Lanes
	for image := firstImage; image < min(firstImage+r.images, r.N); image++ {
		floats := call.Args[op.RecodingFloats].Add((image*pixels + first) * args.pixelBytes)
		own := codes.Add(image * op.CeilDiv(r.Channels, op.Lanes) * args.blockBytes)
		if whole > 0 {
			args.floats, args.codes, args.blocks = floats.Host(), own.Host(), whole
			r.convertBlocks(args, op.Lanes)
		}
		if rest > 0 {
			args.floats, args.codes, args.blocks = floats.Add(4*op.Lanes*whole).Host(), own.Add(whole*args.blockBytes).Host(), 1
			r.convertBlocks(args, rest)
		}
	}
}

// convertBlocks converts blocks that each have so many channels.
func (r *recoder) convertBlocks(p recoding, channels int) {
	if eights := p; r.eights != nil && p.pixels >= 8 {
		eights.blocks, p.pixels = p.pixels/8, p.pixels%8
		if r.eights(eights); p.pixels == 0 {
			return
		}
		p.floats, p.codes = unsafe.Add(p.floats, 8*eights.blocks*p.pixelBytes), unsafe.Add(p.codes, 8*eights.blocks*r.pixelBytes)
	}
	if r.kernel != nil && (r.takesPartBlocks || channels == op.Lanes) {
		p.lanes = (*[op.Lanes]int32)(firstLanes[op.Lanes-channels:])
		r.kernel(p)
		return
	}
	for pixel := range p.pixels {
		taps := []int{pixel * r.pixelBytes}
		if r.taps > 0 {
			taps = unsafe.Slice(p.taps, p.pixels*r.taps)[pixel*r.taps:][:r.taps]
		}
		for block := range p.blocks {
			floats := unsafe.Slice((*float32)(unsafe.Add(p.floats, pixel*p.pixelBytes+4*op.Lanes*block)), channels)
			if codes := unsafe.Add(p.codes, block*p.blockBytes); r.ToCodes {
				r.storeBlock(unsafe.Add(codes, taps[0]), r.round(&p, floats))
			} else {
				r.widenGreatest(&p, floats, codes, taps)
			}
		}
	}
}

// A block has as many bytes as each of its codes has bits.
func (r *recoder) bits() int { return r.pixelBytes }

func (r *recoder) loadBlock(at unsafe.Pointer) uint64 {
	if r.Code == op.CodeUint4 {
		return uint64(binary.LittleEndian.Uint32((*[4]byte)(at)[:]))
	}
	return binary.LittleEndian.Uint64((*[8]byte)(at)[:]) ^ (r.flip<<32 | r.flip)
}

func (r *recoder) storeBlock(at unsafe.Pointer, codes uint64) {
	if r.Code == op.CodeUint4 {
		binary.LittleEndian.PutUint32((*[4]byte)(at)[:], uint32(codes))
	} else {
		binary.LittleEndian.PutUint64((*[8]byte)(at)[:], codes^(r.flip<<32|r.flip))
	}
}

// round returns a block's codes.
func (r *recoder) round(p *recoding, floats []float32) (codes uint64) {
	const rounder = 3 << 22 // Its sum with a small number has that, rounded, in the low bits.
	var values [op.Lanes]float32
	copy(values[:], floats)
	low, high := -p.zero, float32(int(1)<<r.bits()-1)-p.zero
	for lane, x := range &values {
		steps := min(max(x/p.scale, low), high)
		if math.IsNaN(float64(x)) {
			steps = 0
		}
		codes |= uint64(math.Float32bits(steps+rounder)-math.Float32bits(rounder)+uint32(p.zero)) << (r.bits() * lane)
	}
	return codes
}

func (r *recoder) widenGreatest(p *recoding, floats []float32, codes unsafe.Pointer, taps []int) {
	var greatest [op.Lanes]uint64
	for _, tap := range taps {
		block := r.loadBlock(unsafe.Add(codes, tap))
		for lane := range floats {
			greatest[lane], block = max(greatest[lane], block&(1<<r.bits()-1)), block>>r.bits()
		}
	}
	for lane := range floats {
		floats[lane] = (float32(int32(greatest[lane])) - p.zero) * p.scale
	}
}
