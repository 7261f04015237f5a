//go:build !noasm

package matmul

import (
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// These sizes are AVX2's, for a core with 256 KiB of L2 or more. They have not been timed.
var unitNEON = &vectorUnit{vectorBytes: 16, depth: 384, blockBytes: 192 << 10}

// The formats.
var (
	formatF32   = copied[float32](copier(4))
	formatF64   = copied[float64](copier(8))
	widenedF16  = widened(widenFloat16, mover{widenF16, 4, 1})
	widenedBF16 = widened(widenBFloat16, mover{widenBF16, 4, 1})
	pairedI8    = &format{size: 1, packed: 2, convert: cast[int8, int16], along: mover{widenI8, 8, 1}, across: mover{weaveI8Pairs, 8, 1}}
	pairedU8    = &format{size: 1, packed: 2, convert: cast[uint8, int16], along: mover{widenU8, 8, 1}, across: mover{weaveU8Pairs, 8, 1}}
	quads       = copied[uint8](mover{weaveQuads, 8, 1})
	offsetQuads = &format{size: 1, packed: 1, convert: flipSign, along: mover{flipBytes, 16, 1}, across: mover{weaveFlippedQuads, 8, 1}}
)

func copier(size int) mover { return mover{copyBytes, 16 / size, size} }

var offsets = repeated(int8(-128))

func vectorKernels(isa host.ISA, a op.DType) *kernelSet {
	k := &kernelSet{
		name: "words", sum: op.Float32, word: 4, group: 1, a: wideFormat(a), b: wideFormat(a), ones: onesF32,
		vectorUnit: unitNEON, tiles: tilesF32, transpose: transpose32,
	}
	switch {
	case a == op.Float64:
		k.sum, k.word, k.ones, k.tiles, k.transpose = op.Float64, 8, onesF64, tilesF64, transpose64
	case !a.IsFloat() && isa == host.NEONDot:
		k.name, k.sum, k.group, k.a, k.b, k.tiles, k.ones = "quads", op.Int32, 4, quads, quads, tilesQuads, offsets
		if a == op.Uint8 { // The instruction takes both operands signed.
			k.name, k.a, k.offset = "quads-offset", offsetQuads, true
		}
	case !a.IsFloat():
		k.name, k.sum, k.group, k.b, k.tiles = "pairs", op.Int32, 2, pairedI8, tilesPairs
	}
	return k
}

func vectorDots(_ host.ISA, a, b op.DType) *dotSet {
	return &dotSet{a: wideFormat(a), kernels: [...][][]func(*dots){
		op.Float32: dotsF32, op.Float64: dotsF64, op.Float16: dotsF16, op.BFloat16: dotsBF16, op.Int8: dotsI8, op.Uint8: dotsU8,
	}[b]}
}

func vectorAxpys(isa host.ISA, a, b op.DType) *axpySet {
	if isa == host.Generic {
		return nil
	}
	set := &axpySet{a: wideFormat(a), kernels: [...][][]func(*axpys){
		op.Float32: axpysF32, op.Float64: axpysF64, op.Float16: axpysF16, op.BFloat16: axpysBF16, op.Int8: axpysI8, op.Uint8: axpysU8,
	}[b]}
	if !a.IsFloat() {
		set.a = portableKernels[a].a
	}
	return set
}
