package jit

import (
	"bytes"
	"strconv"

	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/vector"
)

// sizeLetters names element sizes as mnemonics do.
var sizeLetters = [...]string{1: "b", 2: "w", 4: "d", 8: "q"}

// pointer returns a register with the address of an operand's row.
func (x *x86) pointer(i int) int {
	if !x.pointers[i].memory {
		return x.pointers[i].base
	}
	x.general("mov", x.pointers[i], addressRegister)
	return addressRegister
}

func (x *x86) address(i int, at column) operand {
	size := x.loop.Operands[i].Type.Size()
	return operand{memory: true, base: x.pointer(i), index: columnRegister, scale: size, offset: at.vectors * x.lanes() * size}
}

func (x *x86) prefetch(i int, at column) {
	if o := x.loop.Operands[i]; at.vectors*x.lanes()*o.Type.Size()%cacheLine == 0 {
		line, name := x.address(i, at), "prefetcht0"
		if line.offset += o.Ahead; o.Ahead == 0 {
			name = "prefetcht1" // It is for a later call, so the second cache will do.
		} else if o.ForWriting {
			name = "prefetchw"
		}
		x.general(name, line, 0)
	}
}

func (x *x86) load(dst location, i int, at column) {
	o := x.loop.Operands[i]
	x.into(dst, func(result int) {
		size, src := o.Type.Size(), register(result)
		switch packed := max(size*x.lanes(), 16); {
		case o.Type == op.Bit:
			x.loadBits(result, i, at)
			return
		case o.Single:
			x.two("vpbroadcast"+sizeLetters[size], packed, result, memoryAt(x.pointer(i), 0))
		case !at.tail:
			src = x.address(i, at)
		case x.evex:
			x.encode(instruction{name: "vmovdqu" + strconv.Itoa(8*size), bytes: packed, reg: result, rm: x.address(i, at), mask: tailMask, zeroing: true})
		case size >= 4:
			x.encode(instruction{name: "vmaskmovps", bytes: packed, reg: result, with: x.loadTailMask(size, x.second), rm: x.address(i, at)})
		default:
			src = tailBytes
			x.copyTail(i, false)
		}
		x.widen(result, src, o.Type)
	})
}

// widen converts packed elements to lanes.
func (x *x86) widen(result int, src operand, t op.DType) {
	lane, words := x.loop.Lane, 4*x.lanes()
	step := func(name string, bytes int) {
		x.two(name, bytes, result, src)
		src = register(result)
	}
	extend := "vpmovzx" + sizeLetters[t.Size()]
	if t == op.Int8 || t == op.Int16 || t == op.Int32 {
		extend = "vpmovsx" + sizeLetters[t.Size()]
	}
	switch {
	case !lane.IsFloat() && t.Size() < 8:
		step(extend+"q", x.bytes)
	case !lane.IsFloat():
	case t == op.Float16:
		step("vcvtph2ps", words)
	case t == op.BFloat16:
		step(extend+"d", words)
		x.twoAnd("vpslld", words, result, src, 16)
	case t.Size() < 4:
		step(extend+"d", words)
		step("vcvtdq2"+x.suffix, x.bytes)
	case !t.IsFloat():
		step("vcvt"+map[op.DType]string{op.Int32: "dq", op.Uint32: "udq", op.Int64: "qq", op.Uint64: "uqq"}[t]+"2"+x.suffix, x.bytes)
	}
	if lane == vector.Float64 && t.IsFloat() && t != op.Float64 {
		step("vcvtps2pd", x.bytes)
	}
	if src != register(result) {
		step("vmovups", x.bytes)
	}
}

// narrow converts lanes to packed elements, and returns their register.
func (x *x86) narrow(src int, t op.DType) int {
	lane, words := x.loop.Lane, 4*x.lanes()
	step := func(name string) {
		x.two(name, x.bytes, x.scratch, register(src))
		src = x.scratch
	}
	if !lane.IsFloat() {
		return x.pack(src, 8, t.Size())
	}
	if !t.IsFloat() {
		step("vcvtt" + x.suffix + "2dq")
	} else if t.Size() < lane.Size() && lane == vector.Float64 {
		step("vcvtpd2ps")
	}
	if t == op.Float16 {
		const toNearest = 0
		x.twoAnd("vcvtps2ph", words, src, register(x.scratch), toNearest)
		return x.scratch
	}
	return x.pack(src, 4, t.Size())
}

// pack keeps the low bytes of each element.
func (x *x86) pack(src, from, to int) int {
	width := from * x.lanes()
	if to >= from {
		return src
	}
	if x.evex {
		x.two("vpmov"+sizeLetters[from]+sizeLetters[to], width, src, register(x.scratch))
		return x.scratch
	}
	order := bytes.Repeat([]byte{0x80}, 16)
	for i := range 16 / from * to {
		order[i] = byte(i/to*from + i%to)
	}
	x.encode(instruction{name: "vpshufb", bytes: width, reg: x.scratch, with: src, rm: x.constant(order...)})
	if width == 32 {
		x.twoAnd("vextractf128", width, x.scratch, register(x.second), 1)
		join := [...]string{1: "vpunpckldq", 2: "vpunpcklqdq"}[to]
		x.encode(instruction{name: join, bytes: 16, reg: x.scratch, with: x.scratch, rm: register(x.second)})
	}
	return x.scratch
}

func (x *x86) store(i int, src location, at column) {
	t := x.loop.Operands[i].Type
	if t == op.Bit {
		x.storeBits(i, src, at)
		return
	}
	from, size := x.narrow(x.inRegister(src, x.scratch), t), t.Size()
	switch packed := size * x.lanes(); {
	case at.tail && x.evex:
		x.encode(instruction{name: "vmovdqu" + strconv.Itoa(8*size) + " to", bytes: max(packed, 16), reg: from, rm: x.address(i, at), mask: tailMask})
	case at.tail && size >= 4:
		x.encode(instruction{name: "vmaskmovps to", bytes: packed, reg: from, with: x.loadTailMask(size, x.second), rm: x.address(i, at)})
	case at.tail:
		x.two("vmovups to", 16, from, tailBytes)
		x.copyTail(i, true)
	case packed < 16:
		x.storeLow(from, packed, x.address(i, at))
	case x.loop.Streaming:
		x.two("vmovntps", packed, from, x.address(i, at))
	default:
		x.two("vmovups to", packed, from, x.address(i, at))
	}
}

func (x *x86) storeLow(src, bytes int, dst operand) {
	x.two(map[int]string{4: "vmovss", 8: "vmovsd"}[bytes], 16, src, dst)
}

func (x *x86) storeLane(i int, src location) {
	x.storeLow(x.inRegister(src, x.scratch), x.loop.Lane.Size(), memoryAt(x.pointer(i), 0))
}

var tailBytes = memoryAt(frameRegister, tailBytesAt)

// copyTail moves the end of a row to or from the frame one element at a time, as
// AVX2 cannot mask elements of one or two bytes.
func (x *x86) copyTail(i int, store bool) {
	size := x.loop.Operands[i].Type.Size()
	x.general("lea", x.address(i, column{}), addressRegister)
	from := operand{memory: true, base: addressRegister, index: rcx, scale: size, offset: -size}
	to := operand{memory: true, base: frameRegister, index: rcx, scale: size, offset: tailBytesAt - size}
	if store {
		from, to = to, from
	}
	x.general("mov", register(leftRegister), rcx)
	top := len(x.code)
	x.general("movzx "+sizeWords[size], from, rax)
	x.general("mov "+sizeWords[size]+"-to", to, rax)
	x.general("sub number", register(rcx), 1)
	x.jumpBack(ifNotZero, top)
}

var sizeWords = [...]string{1: "byte", 2: "word"}

// bitAddress returns the byte of a mask with a vector's first bit, or with the row's last.
func (x *x86) bitAddress(i int, at column, last bool) operand {
	if last {
		x.general("lea", operand{memory: true, base: columnRegister, index: leftRegister, scale: 1, offset: -1}, rcx)
	} else {
		x.general("mov", register(columnRegister), rcx)
	}
	x.general("shr", register(rcx), 3)
	return operand{memory: true, base: x.pointer(i), index: rcx, scale: 1, offset: at.vectors * x.lanes() / 8}
}

// A tail of 16 lanes has one byte of a mask or two. It takes the row's last byte
// as the second, which is harmless where that is also the first.
func (x *x86) loadBits(result, i int, at column) {
	if at.tail && x.lanes() == 16 {
		x.general("movzx byte", x.bitAddress(i, at, true), rax)
		x.general("shl", register(rax), 8)
		x.general("mov byte", x.bitAddress(i, at, false), rax)
	} else {
		x.general("movzx "+sizeWords[x.lanes()/8], x.bitAddress(i, at, false), rax)
	}
	one := x.operand(x.number(1))
	if x.evex {
		x.encode(instruction{name: "kmovw", reg: scratchMask, rm: register(rax)})
		x.encode(instruction{name: "vmovdqu" + strconv.Itoa(8*x.loop.Lane.Size()), bytes: x.bytes, reg: result, rm: one, mask: scratchMask, zeroing: true})
		return
	}
	laneBits := make([]byte, x.bytes)
	for lane := range x.lanes() {
		laneBits[4*lane] = 1 << lane
	}
	x.broadcastGeneral(result, rax)
	x.three("vandps", result, result, x.constant(laneBits...))
	x.three("vpcmpeqd", result, result, x.constant(laneBits...))
	x.three("vandps", result, result, one)
}

// maskToRAX takes what compare returned.
func (x *x86) maskToRAX(mask int) {
	if x.evex {
		x.encode(instruction{name: "kmovw to", reg: rax, rm: register(mask)})
	} else {
		x.two("vmovmskps", x.bytes, rax, register(mask))
	}
}

func (x *x86) storeBits(i int, src location, at column) {
	x.maskToRAX(x.compare(src, vector.NotEqual, x.number(0)))
	if at.tail {
		x.encode(instruction{name: "bzhi", reg: rax, rm: register(rax), with: leftRegister})
	}
	if !at.tail || x.lanes() == 8 {
		x.general("mov "+sizeWords[x.lanes()/8]+"-to", x.bitAddress(i, at, false), rax)
		return
	}
	x.general("ror", register(rax), 8)
	x.general("mov byte-to", x.bitAddress(i, at, true), rax)
	x.general("shr", register(rax), 56)
	x.general("mov byte-to", x.bitAddress(i, at, false), rax)
}
