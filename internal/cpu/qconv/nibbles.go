package qconv

import (
	"encoding/binary"
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// planNibbles converts in one pass. A task has some pixels of an image, or several small images.
func planNibbles(k kernelSet, d op.Nibbles) *backend.Plan {
	const taskBlocks = 2048
	blocks, whole := op.CeilDiv(d.Channels, op.Lanes), d.Channels/op.Lanes
	kernel, portable := k.fromNibbles, fromNibblesPortably
	if d.ToCodes {
		kernel, portable = k.toNibbles, toNibblesPortably
	}
	if kernel == nil {
		whole = 0
	}
	all, taskPixels := d.N*d.Pixels, op.CeilDiv(taskBlocks, blocks)
	task := func(call *backend.Call, _, _, task int) {
		args := recoding{pixelBytes: 4 * d.Channels, blockBytes: 4 * d.Pixels, blocks: whole, scale: float32(call.Scalars[0]), zero: float32(call.Scalars[1])}
		for at, end := task*taskPixels, min((task+1)*taskPixels, all); at < end; at += args.pixels {
			image, pixel := at/d.Pixels, at%d.Pixels
			args.pixels = min(end-at, d.Pixels-pixel)
			args.floats, args.codes = call.Args[op.NibblesFloats].Add(at*args.pixelBytes).Host(), call.Args[op.NibblesCodes].Add(image*blocks*args.blockBytes+4*pixel).Host()
			if whole > 0 {
				kernel(args)
			}
			for block := whole; block < blocks; block++ {
				portable(args, block, min(d.Channels-block*op.Lanes, op.Lanes))
			}
		}
	}
	return &backend.Plan{Run: func(s backend.Stream, call *backend.Call) error {
		host.For(s, op.CeilDiv(all, taskPixels), task, call, 0)
		return nil
	}}
}

// block returns the floats of some channels of one block of a pixel, and the codes of that block.
func (p *recoding) block(pixel, block, channels int) ([]float32, *[4]byte) {
	return unsafe.Slice((*float32)(unsafe.Add(p.floats, pixel*p.pixelBytes+4*op.Lanes*block)), channels), (*[4]byte)(unsafe.Add(p.codes, block*p.blockBytes+4*pixel))
}

func toNibblesPortably(p recoding, block, channels int) {
	const rounder = 3 << 22 // Its sum with a small number has that, rounded, in the low bits.
	zero := uint32(p.zero)
	padding := zero * 0x11111111 << (4 * channels)
	for pixel := range p.pixels {
		floats, codes := p.block(pixel, block, channels)
		word := padding
		for lane, x := range floats {
			steps := x / p.scale
			if !(steps > -16 && steps < 16) {
				steps = beyondCodes(steps)
			}
			word |= uint32(min(max(int32(math.Float32bits(steps+rounder)-math.Float32bits(rounder)+zero), 0), 15)) << (4 * lane)
		}
		binary.LittleEndian.PutUint32(codes[:], word)
	}
}

// beyondCodes returns a small number that gets the same code as a large one, or as NaN.
func beyondCodes(steps float32) float32 {
	switch {
	case steps > 0:
		return 16
	case steps < 0:
		return -16
	}
	return 0
}

func fromNibblesPortably(p recoding, block, channels int) {
	for pixel := range p.pixels {
		floats, codes := p.block(pixel, block, channels)
		word := binary.LittleEndian.Uint32(codes[:])
		for lane := range floats {
			floats[lane], word = (float32(word&15)-p.zero)*p.scale, word>>4
		}
	}
}
