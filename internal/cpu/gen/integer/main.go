// Command integer writes the assembly of package integer.
package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

//go:generate go run . -out ../../integer/generated_amd64.s -stubs ../../integer/generated_amd64.go -pkg integer

// These mirror args.go.
const groupPixels, fewPixels, sumPitch = 6, 2, 320

var avx2, avx512 = vec.Float32AVX2, vec.Float32AVX512

func main() {
	vec.Begin("../../integer/args.go")
	declareOnes()
	for _, pixels := range []int{groupPixels, fewPixels} {
		for vectors := 1; vectors <= 4; vectors++ {
			narrow, wide := newBlock(avx2, pixels, vectors), newBlock(avx512, pixels, vectors)
			wide.inRegisters("multiplyVNNI", wide.dotStep)
			wide.inRuns("multiplyAVX512")
			if vectors <= 2 {
				narrow.inRuns("multiplyAVX2")
				short, words := newBlock(avx2, min(pixels, shortRunPixels), vectors), newBlock(avx2, pixels, vectors)
				short.resumes, words.widened = true, true
				short.inRegisters("multiplySingly", short.twoSteps(false))
				short.inRegisters("multiplyInPairs", short.twoSteps(true))
				words.inRegisters("multiplyWords", words.wordStep)
				narrow.inRegisters("slideAVX2", narrow.floatStep)
				wide.inRegisters("slideAVX512", wide.floatStep)
			}
		}
	}
	for vectors := 3; vectors <= 4; vectors++ {
		wide := newBlock(avx512, 2*fewPixels, vectors)
		wide.inRegisters("multiplyVNNI", wide.dotStep)
	}
	writePicking()
	newBlock(avx2, groupPixels, 1).correct("correctAVX2")
	newBlock(avx512, groupPixels, 1).correct("correctAVX512")
	flipBytes()
	widenBytes()
	shiftSums()
	splitBytes()
	restoreOutliers()
	writeRounders()
	writeWinograd()
	Generate()
	writeNEON("../../integer")
}

// A block is the sums of a group of pixels by some vectors of channels.
type block struct {
	*vec.Unit
	vectors int
	windows []Register // of each pixel
	step    Register   // the offset in them
	resumes bool       // Without a start, it adds to the sums.
	reorder func()     // If not nil, it comes before the sums are stored.
	widened bool       // The patch has two bytes for each that the places count.
}

func newBlock(u *vec.Unit, pixels, vectors int) *block {
	return &block{Unit: u, vectors: vectors, windows: []Register{R8, R9, R10, R11, R12, R13}[:pixels], step: RAX}
}

// The other general registers.
var weights, steps, ahead, sums, runEnd, pitch = RSI, RDI, RBX, RDX, RCX, R14

func (b *block) sum(pixel, vector int) Register { return b.Registers[pixel*b.vectors+vector] }

// spare returns the i-th register that holds no sum. The weights start at the third.
func (b *block) spare(i int) Register { return b.Registers[groupPixels*b.vectors+i] }

func (b *block) each(visit func(sum Register, stored Mem, vector int)) {
	for pixel := range b.windows {
		for v := range b.vectors {
			visit(b.sum(pixel, v), Mem{Base: sums, Disp: pixel*sumPitch + v*b.Bytes}, v)
		}
	}
}

// eachGroup finds the windows of each group in turn. It counts the groups down in the argument.
func (b *block) eachGroup(body func()) {
	MOVQ(vec.Arg("sums"), sums)
	Label("group")
	MOVQ(vec.Arg("places"), b.step)
	for i, window := range b.windows {
		MOVLQZX(Mem{Base: b.step, Disp: 4 * i}, window)
		if b.widened {
			ADDQ(window, window)
		}
		ADDQ(vec.Arg("patch"), window)
	}
	MOVQ(vec.Arg("weights"), weights)
	body()
	ADDQ(U8(4*len(b.windows)), vec.Arg("places"))
	ADDQ(U32(len(b.windows)*sumPitch), sums)
	DECQ(vec.Arg("groups"))
	JNZ(LabelRef("group"))
	vec.End()
}

func (b *block) begin(name string) {
	TEXT(fmt.Sprint(name, "x", len(b.windows), "x", b.vectors), NOSPLIT, "func(p product)")
	MOVQ(vec.Arg("pitch"), pitch)
	MOVQ(vec.Arg("weights"), ahead)
	ADDQ(vec.Arg("ahead"), ahead)
}

// take loads the next step's weights, and calls multiply with the inputs of each pixel.
func (b *block) take(multiply func(pixel int, inputs Mem)) {
	MOVLQZX(Mem{Base: steps}, b.step)
	for v := range b.vectors {
		b.Move(Mem{Base: weights, Disp: v * b.Bytes}, b.spare(2+v))
	}
	for i, window := range b.windows {
		multiply(i, Mem{Base: window, Index: b.step, Scale: 1})
	}
	ADDQ(pitch, weights)
	ADDQ(U8(4), steps)
}

func (b *block) prefetch() {
	PREFETCHT1(Mem{Base: ahead})
	ADDQ(vec.Arg("aheadStep"), ahead)
}

func (b *block) dotStep() {
	const stepsAhead = 8 // A tile is often larger than the first cache.
	b.take(func(pixel int, inputs Mem) {
		VPBROADCASTD(inputs, b.spare(0))
		for v := range b.vectors {
			VPDPBUSD(b.spare(2+v), b.spare(0), b.sum(pixel, v))
		}
	})
	for v := range b.vectors {
		PREFETCHT0(Mem{Base: weights, Index: pitch, Scale: stepsAhead, Disp: v * b.Bytes})
	}
	b.prefetch()
}

func (b *block) floatStep() {
	b.take(func(pixel int, inputs Mem) {
		for v := range b.vectors {
			b.MulAdd(inputs.Offset(v*b.Bytes), b.spare(2+v), b.sum(pixel, v))
		}
	})
}

// inRegisters writes a kernel whose sums stay in registers.
func (b *block) inRegisters(name string, step func()) {
	b.begin(name)
	b.eachGroup(func() {
		MOVQ(vec.Arg("start"), steps)
		if b.resumes {
			vec.SkipIfNil("resume", steps, func() { JMP(LabelRef("start")) })
			b.each(func(sum Register, stored Mem, _ int) { b.Move(stored, sum) })
			JMP(LabelRef("started"))
			Label("start")
		}
		b.each(func(sum Register, _ Mem, v int) { b.Move(Mem{Base: steps, Disp: v * b.Bytes}, sum) })
		Label("started")
		MOVQ(vec.Arg("steps"), steps)
		Label("step")
		step()
		CMPQ(steps, vec.Arg("lastStep"))
		JLS(LabelRef("step"))
		if b.reorder != nil {
			b.reorder()
		}
		b.each(func(sum Register, stored Mem, _ int) { b.Move(sum, stored) })
	})
}

// inRuns writes a kernel that adds up each run of steps in registers of int16, and then adds those to the sums in memory.
func (b *block) inRuns(name string) {
	b.begin(name)
	x, other := b.spare(0), b.spare(1)
	ones := AllocLocal(8)
	MOVL(U32(0x00010001), ones)
	b.eachGroup(func() {
		MOVQ(vec.Arg("start"), steps)
		vec.SkipIfNil("started", steps, func() {
			for v := range b.vectors {
				b.Move(Mem{Base: steps, Disp: v * b.Bytes}, b.spare(2+v))
			}
			b.each(func(_ Register, stored Mem, v int) { b.Move(b.spare(2+v), stored) })
		})
		MOVQ(vec.Arg("steps"), steps)
		Label("run")
		MOVQ(vec.Arg("run"), runEnd)
		LEAQ(Mem{Base: steps, Index: runEnd, Scale: 1, Disp: -4}, runEnd)
		CMPQ(runEnd, vec.Arg("lastStep"))
		CMOVQHI(vec.Arg("lastStep"), runEnd)
		b.take(func(pixel int, inputs Mem) {
			VPBROADCASTD(inputs, x)
			for v := range b.vectors {
				VPMADDUBSW(b.spare(2+v), x, b.sum(pixel, v))
			}
		})
		b.prefetch()
		CMPQ(steps, runEnd)
		JHI(LabelRef("widen"))
		Label("step")
		b.take(func(pixel int, inputs Mem) {
			VPBROADCASTD(inputs, x)
			for v := range b.vectors {
				VPMADDUBSW(b.spare(2+v), x, other)
				VPADDW(other, b.sum(pixel, v), b.sum(pixel, v))
			}
		})
		b.prefetch()
		CMPQ(steps, runEnd)
		JLS(LabelRef("step"))
		Label("widen")
		VPBROADCASTD(ones, other)
		b.each(func(sum Register, stored Mem, _ int) {
			VPMADDWD(other, sum, sum)
			VPADDD(stored, sum, sum)
			b.Move(sum, stored)
		})
		CMPQ(steps, vec.Arg("lastStep"))
		JLS(LabelRef("run"))
	})
}

func (b *block) correct(name string) {
	TEXT(name, NOSPLIT, "func(p correction)")
	x, ones, filter, indices, left := b.spare(0), b.spare(1), b.spare(2), RBX, RCX
	splatConstant(b.Unit, 0x00010001, ones)
	MOVQ(vec.Arg("steps"), steps)
	b.eachGroup(func() {
		b.each(func(sum Register, stored Mem, _ int) { b.Move(stored, sum) })
		MOVQ(vec.Arg("indices"), indices)
		MOVQ(vec.Arg("count"), left)
		vec.Repeat("step", left, func() {
			MOVLQZX(Mem{Base: indices}, b.step)
			MOVLQZX(Mem{Base: steps, Index: b.step, Scale: 4}, b.step)
			b.Move(Mem{Base: weights}, filter)
			for i, window := range b.windows {
				VPBROADCASTD(Mem{Base: window, Index: b.step, Scale: 1}, x)
				VPMADDUBSW(filter, x, x)
				VPMADDWD(ones, x, x)
				VPADDD(x, b.sum(i, 0), b.sum(i, 0))
			}
			ADDQ(U8(b.Bytes), weights)
			ADDQ(U8(4), indices)
		})
		b.each(func(sum Register, stored Mem, _ int) { b.Move(sum, stored) })
	})
}

func splatConstant(u *vec.Unit, bits uint32, to Register) {
	r := GP64()
	MOVL(U32(bits), r.As32())
	u.Splat(r, to)
}
