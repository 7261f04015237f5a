//go:build !noasm

package matmul

import (
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// Processors with AVX2 alone have 256 or 512 KiB of L2; those with AVX-512, 1 MiB or more.
var (
	unitAVX2   = &vectorUnit{vectorBytes: 32, depth: 384, floatDepth: 768, trickles: true, blockBytes: 192 << 10, masks: true, copyPanel: copyPanelAVX2}
	unitAVX512 = &vectorUnit{vectorBytes: 64, depth: 512, floatDepth: 1024, trickles: true, blockBytes: 384 << 10, masks: true, copyPanel: copyPanelAVX512}
)

// The formats. A mover's vector is 32 bytes of its output.
var (
	formatF32  = copied[float32](copier(4))
	formatF64  = copied[float64](copier(8))
	widenedF16 = widened(widenFloat16, mover{widenF16AVX2, 8, 1})
	// Without BF16 instructions, and in dot products.
	widenedBF16 = widened(widenBFloat16, mover{widenBF16AVX2, 8, 1})
	pairedBF16  = copied[uint16](mover{weavePairsAVX2, 8, 1})
	pairedI8    = &format{size: 1, packed: 2, convert: cast[int8, int16], along: mover{widenI8AVX2, 16, 1}, across: mover{weaveI8PairsAVX2, 8, 1}}
	pairedU8    = &format{size: 1, packed: 2, convert: cast[uint8, int16], along: mover{widenU8AVX2, 16, 1}, across: mover{weaveU8PairsAVX2, 8, 1}}
	quads       = copied[uint8](mover{weaveQuadsAVX2, 8, 1})
	offsetQuads = &format{size: 1, packed: 1, convert: flipSign, along: mover{flipBytesAVX2, 32, 1}, across: mover{weaveFlippedQuadsAVX2, 8, 1}}
)

func copier(size int) mover { return mover{copyBytesAVX2, 32 / size, size} }

func byLevel[T any](isa host.ISA, avx2, avx512 T) T {
	if isa == host.AVX2 {
		return avx2
	}
	return avx512
}

var onesBF16, offsets = repeated(op.ToBFloat16(1)), repeated(uint8(128))

func vectorKernels(isa host.ISA, a op.DType) *kernelSet {
	k := &kernelSet{
		name: "words", sum: op.Float32, word: 4, group: 1, a: wideFormat(a), b: wideFormat(a), ones: onesF32,
		vectorUnit: byLevel(isa, unitAVX2, unitAVX512),
		tiles:      byLevel(isa, tilesF32AVX2, tilesF32AVX512),
		transpose:  byLevel(isa, transpose32AVX2, transpose32AVX512),
	}
	if a == op.Float32 {
		k.panelRows = byLevel(isa, panelRowsF32AVX2, panelRowsF32AVX512)
	}
	switch {
	case a == op.Float64:
		k.panelRows = byLevel(isa, panelRowsF64AVX2, panelRowsF64AVX512)
		k.sum, k.word, k.ones = op.Float64, 8, onesF64
		k.tiles, k.transpose = byLevel(isa, tilesF64AVX2, tilesF64AVX512), byLevel(isa, transpose64AVX2, transpose64AVX512)
	case a == op.BFloat16 && isa >= host.AVX512BF16:
		k.name, k.group, k.a, k.b, k.tiles, k.ones = "pairs", 2, pairedBF16, pairedBF16, tilesBF16AVX512, onesBF16
		k.panelRows = panelRowsBF16AVX512
	case !a.IsFloat() && isa >= host.AVX512VNNI:
		k.name, k.sum, k.group, k.a, k.b, k.tiles, k.ones = "quads", op.Int32, 4, quads, quads, tilesU8AVX512, offsets
		if a == op.Int8 { // The instruction takes one operand unsigned.
			k.name, k.a, k.offset = "quads-offset", offsetQuads, true
		}
	case !a.IsFloat():
		k.name, k.sum, k.group, k.b, k.tiles = "pairs", op.Int32, 2, pairedI8, byLevel(isa, tilesI16AVX2, tilesI16AVX512)
	}
	return k
}

func vectorDots(isa host.ISA, a, b op.DType) *dotSet {
	return &dotSet{a: wideFormat(a), kernels: [...][][]func(*dots){
		op.Float32:  byLevel(isa, dotsF32AVX2, dotsF32AVX512),
		op.Float64:  byLevel(isa, dotsF64AVX2, dotsF64AVX512),
		op.Float16:  byLevel(isa, dotsF16AVX2, dotsF16AVX512),
		op.BFloat16: byLevel(isa, dotsBF16AVX2, dotsBF16AVX512),
		op.Int8:     byLevel(isa, dotsI8AVX2, dotsI8AVX512),
		op.Uint8:    byLevel(isa, dotsU8AVX2, dotsU8AVX512),
	}[b]}
}

func vectorAxpys(isa host.ISA, a, b op.DType) *axpySet {
	if isa == host.Generic {
		return nil
	}
	set := &axpySet{a: wideFormat(a), kernels: [...][][]func(*axpys){
		op.Float32:  byLevel(isa, axpysF32AVX2, axpysF32AVX512),
		op.Float64:  byLevel(isa, axpysF64AVX2, axpysF64AVX512),
		op.Float16:  byLevel(isa, axpysF16AVX2, axpysF16AVX512),
		op.BFloat16: byLevel(isa, axpysBF16AVX2, axpysBF16AVX512),
		op.Int8:     byLevel(isa, axpysI8AVX2, axpysI8AVX512),
		op.Uint8:    byLevel(isa, axpysU8AVX2, axpysU8AVX512),
	}[b]}
	if !a.IsFloat() {
		set.a = portableKernels[a].a
	}
	return set
}
