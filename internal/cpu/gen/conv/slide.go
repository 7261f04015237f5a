package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

// A slide is the part of a kernel for conv's strip type that sums one vector of
// channels for a number of pixels at once.
type slide struct {
	*vec.Unit
	pixels            int
	from, to, channel Register // offsets in bytes
}

func emitSlide(u *vec.Unit) {
	u.Kernel("slide", "strip")
	s := slide{Unit: u, from: GP64(), to: GP64(), channel: GP64()}
	left := vec.LoadArg("pixels")
	XORQ(s.from, s.from)
	XORQ(s.to, s.to)
	for s.pixels = 8; s.pixels >= 1; s.pixels /= 2 {
		Label(s.label(""))
		CMPQ(left, U8(s.pixels))
		JLT(LabelRef(s.label("_done")))
		s.vectors()
		s.advance(s.from, "srcStep")
		s.advance(s.to, "dstStep")
		SUBQ(U8(s.pixels), left)
		JMP(LabelRef(s.label("")))
		Label(s.label("_done"))
	}
	vec.End()
}

func (s slide) label(suffix string) string { return fmt.Sprint("pixels", s.pixels, suffix) }

func (s slide) advance(offset Register, step string) {
	LEAQ(Mem{Base: offset, Index: vec.LoadArg(step), Scale: uint8(s.pixels)}, offset)
}

// at returns a pointer argument plus the current channel and an offset, which may be nil.
func (s slide) at(offset Register, path ...string) Register {
	p := vec.LoadArg(path...)
	ADDQ(s.channel, p)
	if offset != nil {
		ADDQ(offset, p)
	}
	return p
}

// eachPixel returns a function that visits the sums, with their addresses from a base.
func (s slide) eachPixel(stepName string) func(base Register, visit func(sum Register, at Mem)) {
	step := vec.LoadArg(stepName)
	address := strided(step, min(s.pixels, 4))
	return func(base Register, visit func(Register, Mem)) {
		for i, sum := range s.Registers[:s.pixels] {
			if i == 4 {
				next := GP64()
				LEAQ(Mem{Base: base, Index: step, Scale: 4}, next)
				base = next
			}
			visit(sum, address(base, i%4))
		}
	}
}

// vectors covers the channels. The last vector ends with them, and so may repeat some.
func (s slide) vectors() {
	MOVQ(I32(-s.Bytes), s.channel)
	Label(s.label("_vector"))
	ADDQ(U8(s.Bytes), s.channel)
	CMPQ(s.channel, vec.Arg("lastVector"))
	CMOVQGT(vec.Arg("lastVector"), s.channel)

	startSums(s.Unit, s.label(""), s.Registers[:s.pixels], s.channel)
	s.accumulate()
	s.finish()

	CMPQ(s.channel, vec.Arg("lastVector"))
	JLT(LabelRef(s.label("_vector")))
}

// startSums sets the sums of some pixels to the bias at a channel.
func startSums(u *vec.Unit, label string, sums []Register, channel Register) {
	bias := vec.LoadArg("finish", "bias")
	u.Zero(sums[0])
	vec.SkipIfNil(label+"_biased", bias, func() { u.Move(Mem{Base: bias, Index: channel, Scale: 1}, sums[0]) })
	for _, sum := range sums[1:] {
		u.Move(sums[0], sum)
	}
}

func (s slide) accumulate() {
	src, filter, weight := s.at(s.from, "src"), s.at(nil, "filter"), s.Registers[s.pixels]
	each, rows := s.eachPixel("srcStep"), vec.LoadArg("rows", "count")
	vec.SkipIfNil(s.label("_summed"), rows, func() {
		vec.Repeat(s.label("_row"), rows, func() {
			vec.Repeat(s.label("_tap"), vec.LoadArg("cols", "count"), func() {
				s.Move(Mem{Base: filter}, weight)
				each(src, func(sum Register, at Mem) { s.MulAdd(at, weight, sum) })
				ADDQ(vec.Arg("cols", "srcStep"), src)
				ADDQ(vec.Arg("cols", "filterStep"), filter)
			})
			ADDQ(vec.Arg("rows", "srcStep"), src)
			ADDQ(vec.Arg("rows", "filterStep"), filter)
		})
	})
}

func (s slide) finish() {
	each, zero := s.eachPixel("dstStep"), s.Registers[s.pixels]
	vec.SkipIfNil(s.label("_added"), vec.LoadArg("finish", "addend"), func() {
		each(s.at(s.to, "finish", "addend"), func(sum Register, at Mem) { s.Add(at, sum, sum) })
	})
	vec.SkipUnless(s.label("_store"), vec.Arg("finish", "relu"), func() {
		s.Zero(zero)
		for _, sum := range s.Registers[:s.pixels] {
			s.ReLU(sum, zero)
		}
	})
	each(s.at(s.to, "dst"), func(sum Register, at Mem) { s.Move(sum, at) })
}
