// Command qconv writes the assembly of package qconv.
package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

//go:generate go run . -out ../../qconv/generated_amd64.s -stubs ../../qconv/generated_amd64.go -pkg qconv

// These mirror args.go.
const groupPixels, chunkPixels, blockBytes = 6, 24, 32

func main() {
	vec.Begin("../../qconv/args.go")
	for vectors := 1; vectors <= 4; vectors++ {
		product{vec.Float32AVX512, vectors, true}.write("VNNI")
		product{vec.Float32AVX512, vectors, false}.write("AVX512")
		if vectors <= 2 {
			product{vec.Float32AVX2, vectors, false}.write("AVX2")
			product{vec.Float32AVX2, vectors, false}.writeRuns()
		}
	}
	widen("widenNibbles", 4)
	widen("widenBytes", 8)
	for _, bits := range []int{4, 8} {
		requantize(fmt.Sprint("requantize", bits), bits, false)
		requantize(fmt.Sprint("requantize", bits, "Residual"), bits, true)
		toCodes(bits)
		eightsToCodes(bits)
		toFloats(bits)
		poolToFloats(bits)
	}
	Generate()
	writeNEON("../../qconv")
}

// A product keeps the sums of a group of pixels, by some vectors of channels, in registers.
type product struct {
	*vec.Unit
	vectors int
	vnni    bool
}

func (k product) sum(pixel, vector int) Register { return k.Registers[pixel*k.vectors+vector] }

// spare returns the i-th register that holds no sum.
func (k product) spare(i int) Register { return k.Registers[groupPixels*k.vectors+i] }

func (k product) write(isa string) {
	TEXT(fmt.Sprint("multiply", isa, "x", k.vectors), NOSPLIT, "func(p product)")
	if !k.vnni {
		splatConstant(k.Unit, 0x00010001, k.spare(2))
	}
	places, sums := vec.LoadArg("places"), vec.LoadArg("sums")
	vec.Repeat("group", vec.LoadArg("groups"), func() {
		var pixels [groupPixels]Register
		start := vec.LoadArg("start")
		for i := range pixels {
			pixels[i] = GP64()
			MOVLQZX(Mem{Base: places, Disp: 4 * i}, pixels[i])
			ADDQ(vec.Arg("patch"), pixels[i])
			for v := range k.vectors {
				k.Move(Mem{Base: start, Disp: v * k.Bytes}, k.sum(i, v))
			}
		}
		weights, steps, step := vec.LoadArg("weights"), vec.LoadArg("steps"), GP64()
		Label("step")
		MOVLQZX(Mem{Base: steps}, step)
		k.step(pixels, step, weights)
		ADDQ(U32(k.vectors*k.Bytes), weights)
		ADDQ(U8(4), steps)
		CMPQ(steps, vec.Arg("lastStep"))
		JLS(LabelRef("step"))
		k.store(sums)
		ADDQ(U8(4*groupPixels), places)
		ADDQ(U32(groupPixels*blockBytes), sums)
	})
	vec.End()
}

// step adds four channels of one tap.
func (k product) step(pixels [groupPixels]Register, step, weights Register) {
	filter := make([]Op, k.vectors)
	for v := range filter {
		if filter[v] = (Mem{Base: weights, Disp: v * k.Bytes}); k.Wide() {
			k.Move(filter[v], k.spare(3+v))
			filter[v] = k.spare(3 + v)
		}
	}
	x, pairs, ones := k.spare(0), k.spare(1), k.spare(2)
	for i, pixel := range pixels {
		VPBROADCASTD(Mem{Base: pixel, Index: step, Scale: 1}, x)
		for v, w := range filter {
			if k.vnni {
				VPDPBUSD(w, x, k.sum(i, v))
				continue
			}
			VPMADDUBSW(w, x, pairs)
			VPMADDWD(ones, pairs, pairs)
			VPADDD(pairs, k.sum(i, v), k.sum(i, v))
		}
	}
}

func (k product) store(sums Register) {
	at := func(block, pixel int) Mem { return Mem{Base: sums, Disp: (block*chunkPixels + pixel) * blockBytes} }
	for v := range k.vectors {
		for i := 0; i < groupPixels; i += 2 {
			a, b := k.sum(i, v), k.sum(i+1, v)
			if !k.Wide() {
				k.Move(a, at(v, i))
				k.Move(b, at(v, i+1))
				continue
			}
			for half, lanes := range []U8{0x44, 0xee} { // A vector holds two blocks.
				VSHUFI64X2(lanes, b, a, k.spare(half))
				k.Move(k.spare(half), at(2*v+half, i))
			}
		}
	}
}

func splatConstant(u *vec.Unit, bits uint32, to Register) {
	r := GP64()
	MOVL(U32(bits), r.As32())
	u.Splat(r, to)
}

// writeRuns writes a kernel for nibbles by nibbles. Their products are so small that a long run of steps adds up in int16.
func (k product) writeRuns() {
	const runSteps = 72 // Each adds up to 2·15·15.
	TEXT(fmt.Sprint("multiplyNibblesx", k.vectors), NOSPLIT, "func(p product)")
	x, pairs, sums := k.spare(0), k.spare(1), vec.LoadArg("sums")
	each := func(visit func(sum Register, stored Mem, vector int)) {
		for i := range groupPixels * k.vectors {
			pixel, v := i/k.vectors, i%k.vectors
			visit(k.sum(pixel, v), Mem{Base: sums, Disp: (v*chunkPixels + pixel) * blockBytes}, v)
		}
	}
	Label("group")
	var pixels [groupPixels]Register
	places := vec.LoadArg("places")
	for i := range pixels {
		pixels[i] = GP64()
		MOVLQZX(Mem{Base: places, Disp: 4 * i}, pixels[i])
		ADDQ(vec.Arg("patch"), pixels[i])
	}
	start := vec.LoadArg("start")
	for v := range k.vectors {
		k.Move(Mem{Base: start, Disp: v * k.Bytes}, k.spare(2+v))
	}
	each(func(_ Register, stored Mem, v int) { k.Move(k.spare(2+v), stored) })
	weights, steps, step, runEnd := vec.LoadArg("weights"), vec.LoadArg("steps"), GP64(), GP64()
	Label("run")
	LEAQ(Mem{Base: steps, Disp: 4 * (runSteps - 1)}, runEnd)
	CMPQ(runEnd, vec.Arg("lastStep"))
	CMOVQHI(vec.Arg("lastStep"), runEnd)
	each(func(sum Register, _ Mem, _ int) { k.Zero(sum) })
	Label("step")
	MOVLQZX(Mem{Base: steps}, step)
	for v := range k.vectors {
		k.Move(Mem{Base: weights, Disp: v * k.Bytes}, k.spare(2+v))
	}
	for i, pixel := range pixels {
		VPBROADCASTD(Mem{Base: pixel, Index: step, Scale: 1}, x)
		for v := range k.vectors {
			VPMADDUBSW(k.spare(2+v), x, pairs)
			VPADDW(pairs, k.sum(i, v), k.sum(i, v))
		}
	}
	ADDQ(U8(k.vectors*k.Bytes), weights)
	ADDQ(U8(4), steps)
	CMPQ(steps, runEnd)
	JLS(LabelRef("step"))
	VPCMPEQW(x, x, x)
	VPSRLW(U8(15), x, x)
	each(func(sum Register, stored Mem, _ int) {
		VPMADDWD(x, sum, sum)
		VPADDD(stored, sum, sum)
		k.Move(sum, stored)
	})
	CMPQ(steps, vec.Arg("lastStep"))
	JLS(LabelRef("run"))
	ADDQ(U8(4*groupPixels), vec.Arg("places"))
	ADDQ(U32(groupPixels*blockBytes), sums)
	DECQ(vec.Arg("groups"))
	JNZ(LabelRef("group"))
	vec.End()
}
