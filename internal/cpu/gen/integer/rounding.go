package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

const roundedChannels = 128 // as in args.go

// A rounder writes a kernel that rounds one vector of channels from each of four pixels at a time, as those pack into one vector of bytes.
type rounder struct {
	*vec.Unit
	values                    []Register
	high, low, offset, order  Register
	spare                     []Register
	sums, y, other, channel   Register
	sumRow, yRow, sumRow3, y3 Register // strides between pixels, and three times those
	factors, terms            Mem      // each channel's, on the stack
	constants                 Mem
}

func writeRounders() {
	// Packing works within each 128 bits, so the words of 64 bytes, or of 32, are put in order afterwards. Two numbers for shuffleTable follow.
	constants := GLOBL("roundingConstants", RODATA|NOPTR)
	for i, word := range []int{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15, 0, 4, 1, 5, 2, 6, 3, 7, 0x7f7f7f7f, 0x10101010} {
		DATA(4*i, U32(word))
	}
	for _, u := range []*vec.Unit{avx2, avx512} {
		v := u.Registers
		r := rounder{
			Unit: u, values: v[:4], high: v[4], low: v[5], offset: v[6], order: v[7], spare: v[8:], constants: constants,
			sums: RSI, y: RDI, other: RDX, channel: RCX, sumRow: R8, yRow: R9, sumRow3: R10, y3: R11,
		}
		suffix, order := "AVX512", constants
		if !u.Wide() {
			suffix, order = "AVX2", constants.Offset(64)
		}
		plain := r.prepareChannels
		r.write("round"+suffix, order, plain, r.scale, r.addOffset)
		r.write("roundSum"+suffix, order, func() { plain(); r.loadRule("innerLow", "innerHigh", "own", "theirs", "shift") }, r.addOther, r.addOffset)
		r.write("divide"+suffix, order, func() { report(1); r.loadRule("factor", "own") }, r.divide, r.addOffset)
		r.write("lookUp"+suffix, order, plain, r.scale, r.shuffleTable)
		if u.Wide() {
			r.write("lookUpVBMI", order, func() { plain(); r.loadTable() }, r.scale, r.permuteTable)
		}
	}
}

func rule(name string) Mem { return vec.Arg("roundingRule", name) }

// either emits one of two stretches of code, by a flag of the rule.
func either(flag string, set, unset func()) {
	CMPB(rule(flag), U8(0))
	JEQ(LabelRef(flag + "_unset"))
	set()
	JMP(LabelRef(flag + "_done"))
	Label(flag + "_unset")
	unset()
	Label(flag + "_done")
}

func pixelAt(pixel int, first, stride, thrice Register) Mem {
	return [...]Mem{{Base: first}, {Base: first, Index: stride, Scale: 1}, {Base: first, Index: stride, Scale: 2}, {Base: first, Index: thrice, Scale: 1}}[pixel]
}

// write emits a kernel. Its parts run once at the start, to compute the values, and on their packed bytes.
func (r *rounder) write(name string, order Mem, prepare, compute, onBytes func()) {
	TEXT(name, 0, "func(p rounding) bool")
	prepare()
	r.Broadcast(rule("high"), r.high)
	r.Broadcast(rule("low"), r.low)
	r.Broadcast(rule("offset"), r.offset)
	r.Move(order, r.order)
	r.eachVector(func() {
		for i, v := range r.values {
			r.Move(pixelAt(i, r.sums, r.sumRow, r.sumRow3), v)
		}
		compute()
		r.pack()
		onBytes()
		r.store()
	})
	vec.End()
}

func (r *rounder) scale() {
	either("floatSums", func() {}, func() { r.each(func(v Register) { VCVTDQ2PS(v, v) }) })
	r.Move(r.terms, r.spare[0])
	r.each(func(v Register) { r.Add(r.spare[0], v, v) })
	r.Move(r.factors, r.spare[0])
	r.each(func(v Register) { r.Mul(r.spare[0], v, v) })
}

// divide multiplies by the reciprocal, and corrects that quotient by its exact remainder. It is several times as fast as a division.
func (r *rounder) divide() {
	quotient, reciprocal, divisor := r.spare[0], r.spare[1], r.spare[2]
	r.each(func(v Register) {
		r.Mul(reciprocal, v, quotient)
		r.MulSub(divisor, quotient, v)
		VFMADD213PS(quotient, reciprocal, v)
	})
}

func report(success int) {
	result, _ := ReturnIndex(0).Resolve()
	MOVB(U8(success), result.Addr)
}

func (r *rounder) each(do func(v Register)) {
	for _, v := range r.values {
		do(v)
	}
}

func (r *rounder) nextChannels(label string) {
	ADDQ(U8(r.Lanes()), r.channel)
	CMPQ(r.channel, vec.Arg("channels"))
	JLT(LabelRef(label))
}

// prepareChannels restates each channel's work as (sum + term) · factor, and ends the kernel unless those are all finite.
func (r *rounder) prepareChannels() {
	r.factors, r.terms = AllocLocal(4*roundedChannels).Idx(r.channel, 4), AllocLocal(4*roundedChannels).Idx(r.channel, 4)
	scale, term, factor, zeros, pointer := r.values[0], r.values[1], r.values[2], r.values[3], RAX
	at := Mem{Base: pointer, Index: r.channel, Scale: 4}
	r.Broadcast(rule("factor"), factor)
	r.Zero(zeros)
	XORQ(r.channel, r.channel)
	Label("prepare")
	MOVQ(vec.Arg("scale"), pointer)
	either("oneScale", func() { r.Broadcast(Mem{Base: pointer}, scale) }, func() { r.Move(at, scale) })
	r.Zero(term)
	MOVQ(vec.Arg("bias"), pointer)
	vec.SkipIfNil("unbiased", pointer, func() {
		r.Move(at, term)
		either("floatBias", func() { r.Div(scale, term, term) }, func() { VCVTDQ2PS(term, term) })
	})
	r.Mul(factor, scale, scale)
	r.Move(scale, r.factors)
	r.Move(term, r.terms)
	for _, v := range []Register{scale, term} {
		r.Sub(v, v, v)
		VORPS(v, zeros, zeros)
	}
	r.nextChannels("prepare")
	if r.Wide() {
		VPTESTMD(zeros, zeros, K1)
		KORTESTW(K1, K1)
	} else {
		VPTEST(zeros, zeros)
	}
	JEQ(LabelRef("finite"))
	report(0)
	vec.End()
	Label("finite")
	report(1)
}

// eachVector repeats body over the block. The last few pixels go one at a time, with strides of 0.
func (r *rounder) eachVector(body func()) {
	taken, first, firstSums := R12, R13, R14
	XORQ(first, first)
	MOVQ(vec.Arg("sums"), firstSums)
	Label("pixels")
	MOVQ(U32(4), taken)
	MOVQ(vec.Arg("sumRow"), r.sumRow)
	MOVQ(vec.Arg("yRow"), r.yRow)
	CMPQ(taken, vec.Arg("pixels"))
	JLE(LabelRef("strides"))
	MOVQ(U32(1), taken)
	XORQ(r.sumRow, r.sumRow)
	XORQ(r.yRow, r.yRow)
	Label("strides")
	LEAQ(Mem{Base: r.sumRow, Index: r.sumRow, Scale: 2}, r.sumRow3)
	LEAQ(Mem{Base: r.yRow, Index: r.yRow, Scale: 2}, r.y3)
	MOVQ(firstSums, r.sums)
	MOVQ(vec.Arg("y"), r.y)
	MOVQ(vec.Arg("other"), r.other)
	ADDQ(first, r.y)
	ADDQ(first, r.other)
	XORQ(r.channel, r.channel)
	Label("vector")
	body()
	ADDQ(U8(r.Bytes), r.sums)
	ADDQ(U8(r.Lanes()), r.y)
	ADDQ(U8(r.Lanes()), r.other)
	r.nextChannels("vector")
	for i, at := range []Register{first, firstSums} {
		MOVQ(vec.Arg([]string{"yRow", "sumRow"}[i]), RAX)
		IMULQ(taken, RAX)
		ADDQ(RAX, at)
	}
	SUBQ(taken, vec.Arg("pixels"))
	JNZ(LabelRef("pixels"))
}

// loadRule fills the spare registers after the first.
func (r *rounder) loadRule(names ...string) {
	for i, name := range names {
		r.Broadcast(rule(name), r.spare[1+i])
	}
}

func (r *rounder) addOther() {
	const toNearestQuietly = 8
	x, low, high, own, theirs, shift := r.spare[0], r.spare[1], r.spare[2], r.spare[3], r.spare[4], r.spare[5]
	r.scale()
	vec.SkipUnless("rounded", rule("roundsTwice"), func() {
		r.each(func(v Register) {
			r.Max(low, v, v)
			VMINPS(high, v, v)
			if r.Wide() {
				VRNDSCALEPS(U8(toNearestQuietly), v, v)
			} else {
				VROUNDPS(U8(toNearestQuietly), v, v)
			}
		})
	})
	add := func(widen func(...Op)) func() {
		return func() {
			for i, v := range r.values {
				widen(pixelAt(i, r.other, r.yRow, r.y3), x)
				VCVTDQ2PS(x, x)
				VFMADD213PS(shift, theirs, x)
				VFMADD213PS(x, own, v)
			}
		}
	}
	either("signedOthers", add(VPMOVSXBD), add(VPMOVZXBD))
}

// pack leaves the bytes in the first value. Its saturation is the clamp from below.
func (r *rounder) pack() {
	v := r.values
	r.each(func(v Register) {
		VMINPS(r.high, v, v)
		VCVTPS2DQ(v, v)
	})
	for _, i := range []int{0, 2} {
		VPACKSSDW(v[i+1], v[i], v[i])
		VPSUBSW(r.low, v[i], v[i])
	}
	VPACKUSWB(v[2], v[0], v[0])
	VPERMD(v[0], r.order, v[0])
}

func (r *rounder) addOffset() { VPADDB(r.offset, r.values[0], r.values[0]) }

func (r *rounder) store() {
	bytes, at := r.values[0], func(pixel int) Mem { return pixelAt(pixel, r.y, r.yRow, r.y3) }
	if r.Wide() {
		VMOVDQU(vec.Low(bytes), at(0))
		for pixel := 1; pixel < 4; pixel++ {
			VEXTRACTI32X4(U8(pixel), bytes, at(pixel))
		}
		return
	}
	VEXTRACTI128(U8(1), bytes, vec.Low(r.values[1]))
	for half, v := range r.values[:2] {
		VMOVQ(vec.Low(v), at(2*half))
		VMOVHPS(vec.Low(v), at(2*half+1))
	}
}

// shuffleTable looks each byte up in both halves of the table, 16 entries at a time. An index that has become negative
// picks 0, so the results for all the rows up to its own are joined by XOR, which arrangeTable has prepared for.
func (r *rounder) shuffleTable() {
	bytes, index, halves, row, sixteen := r.values[0], r.values[1], r.values[2:], r.spare[0], r.spare[1]
	broadcast := VBROADCASTI128
	if r.Wide() {
		broadcast = func(from, to Op) { VBROADCASTI32X4(from, to) }
	}
	MOVQ(rule("table"), RAX)
	r.Broadcast(r.constants.Offset(96), index)
	r.Broadcast(r.constants.Offset(100), sixteen)
	VANDPS(bytes, index, index)
	for i := range 8 {
		for half, found := range halves {
			if broadcast(Mem{Base: RAX, Disp: 128*half + 16*i}, row); i == 0 {
				VPSHUFB(index, row, found)
			} else {
				VPSHUFB(index, row, row)
				VXORPS(row, found, found)
			}
		}
		if i < 7 {
			VPSUBB(sixteen, index, index)
		}
	}
	r.chooseHalf(halves[0], halves[1])
}

// chooseHalf replaces each byte by that of one of two vectors, as its top bit says.
func (r *rounder) chooseHalf(first, second Register) {
	if bytes := r.values[0]; r.Wide() {
		VPMOVB2M(bytes, K1)
		VPBLENDMB(second, first, K1, bytes)
	} else {
		VPBLENDVB(bytes, second, first, bytes)
	}
}

func (r *rounder) loadTable() {
	MOVQ(rule("table"), RAX)
	for i, quarter := range r.spare[1:5] {
		r.Move(Mem{Base: RAX, Disp: 64 * i}, quarter)
	}
}

func (r *rounder) permuteTable() {
	for half, found := range r.values[2:] {
		r.Move(r.values[0], found)
		VPERMI2B(r.spare[2+2*half], r.spare[1+2*half], found)
	}
	r.chooseHalf(r.values[2], r.values[3])
}
