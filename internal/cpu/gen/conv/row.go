package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

// rowPixels is conv's slidePixels, and the other constants lay out its rowBlock.
const (
	rowPixels = 8

	blockSrc, blockDst, blockInputs, blockOutputs, blockBytes = 0, 8, 16, 24, 32
)

// A depthwiseRow is a kernel for conv's type of that name, for one width of window and one stride.
type depthwiseRow struct {
	*vec.Unit
	width, stride  int
	block, channel Register
}

func emitDepthwiseRow(u *vec.Unit, width, stride int) {
	u.Kernel(fmt.Sprintf("row%dStride%d", width, stride), "depthwiseRow")
	r := depthwiseRow{u, width, stride, vec.LoadArg("blocks"), GP64()}
	vec.Repeat("block", vec.LoadArg("count"), func() {
		CMPQ(r.field(blockInputs), U32(1<<r.inputs()-1))
		JNE(LabelRef("clipped"))
		r.vectors("whole", false)
		JMP(LabelRef("next"))
		Label("clipped")
		r.vectors("clipped", true)
		Label("next")
		ADDQ(U8(blockBytes), r.block)
	})
	vec.End()
}

func (r depthwiseRow) inputs() int { return (rowPixels-1)*r.stride + r.width }

func (r depthwiseRow) field(offset int) Mem { return Mem{Base: r.block, Disp: offset} }

// at returns a pointer argument plus the current channel and an offset in the block.
func (r depthwiseRow) at(offset int, path ...string) Register {
	p := vec.LoadArg(path...)
	ADDQ(r.channel, p)
	ADDQ(r.field(offset), p)
	return p
}

// vectors covers the channels of a block. The last vector ends with them, and so may repeat some.
func (r depthwiseRow) vectors(label string, clipped bool) {
	MOVQ(I32(-r.Bytes), r.channel)
	Label(label + "_vector")
	ADDQ(U8(r.Bytes), r.channel)
	CMPQ(r.channel, vec.Arg("lastVector"))
	CMOVQGT(vec.Arg("lastVector"), r.channel)

	startSums(r.Unit, label, r.Registers[:rowPixels], r.channel)
	r.accumulate(label, clipped)
	r.finish(label, clipped)

	CMPQ(r.channel, vec.Arg("lastVector"))
	JLT(LabelRef(label + "_vector"))
}

// walk visits some addresses that lie a step apart. It changes base.
func walk(base, step Register, count int, visit func(i int, at Mem)) {
	address := strided(step, min(count, 4))
	for i := range count {
		if i > 0 && i%4 == 0 {
			LEAQ(Mem{Base: base, Index: step, Scale: 4}, base)
		}
		visit(i, address(base, i%4))
	}
}

// accumulate holds a row of the window in registers, and loads each input once for all the sums that it enters.
func (r depthwiseRow) accumulate(label string, clipped bool) {
	weights, input := r.Registers[rowPixels:][:r.width], r.Registers[rowPixels+r.width]
	src, filter, rows := r.at(blockSrc, "src"), vec.LoadArg("filter"), vec.LoadArg("rows")
	srcStep, filterStep, present := vec.LoadArg("srcStep"), vec.LoadArg("filterStep"), GP64()
	ADDQ(r.channel, filter)
	if clipped {
		MOVQ(r.field(blockInputs), present)
	}
	vec.SkipIfNil(label+"_summed", rows, func() {
		vec.Repeat(label+"_row", rows, func() {
			for _, weight := range weights {
				r.Move(Mem{Base: filter}, weight)
				ADDQ(filterStep, filter)
			}
			base := GP64()
			MOVQ(src, base)
			walk(base, srcStep, r.inputs(), func(i int, at Mem) {
				absent := fmt.Sprint(label, "_absent", i)
				if clipped {
					TESTL(U32(1<<i), present.As32())
					JZ(LabelRef(absent))
				}
				r.Move(at, input)
				for tap, weight := range weights {
					if first := i - tap; first >= 0 && first%r.stride == 0 && first/r.stride < rowPixels {
						r.MulAdd(input, weight, r.Registers[first/r.stride])
					}
				}
				if clipped {
					Label(absent)
				}
			})
			ADDQ(vec.Arg("srcRow"), src)
		})
	})
}

func (r depthwiseRow) finish(label string, clipped bool) {
	sums, zero, step := r.Registers[:rowPixels], r.Registers[rowPixels], vec.LoadArg("dstStep")
	eachOutput := func(end string, base Register, visit func(sum Register, at Mem)) {
		walk(base, step, rowPixels, func(i int, at Mem) {
			if clipped && i > 0 {
				CMPQ(r.field(blockOutputs), U8(i))
				JEQ(LabelRef(end))
			}
			visit(sums[i], at)
		})
	}
	vec.SkipIfNil(label+"_added", vec.LoadArg("finish", "addend"), func() {
		eachOutput(label+"_added", r.at(blockDst, "finish", "addend"), func(sum Register, at Mem) { r.Add(at, sum, sum) })
	})
	vec.SkipUnless(label+"_store", vec.Arg("finish", "relu"), func() {
		r.Zero(zero)
		for _, sum := range sums {
			r.ReLU(sum, zero)
		}
	})
	eachOutput(label+"_stored", r.at(blockDst, "dst"), func(sum Register, at Mem) { r.Move(sum, at) })
	Label(label + "_stored")
}
