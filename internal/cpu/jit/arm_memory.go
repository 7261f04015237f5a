package jit

import (
	"github.com/tenon/tenon/internal/cpu/a64"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/vector"
)

func (a *arm) prefetch(i int, at column) {
	const farthest = 4095 * 8
	o, name := a.loop.Operands[i], "prfm first"
	if o.Ahead == 0 {
		name = "prfm second" // It is for a later call, so the second cache will do.
	}
	if offset := at.vectors * a.lanes() * o.Type.Size(); offset%cacheLine == 0 && !o.ForWriting {
		a.do(name, armPointers[i], min(offset+o.Ahead, farthest)&^7)
	}
}

// transfer loads ("ld") or stores ("st") packed elements. NEON has no masks, so a tail goes a lane at a time.
func (a *arm) transfer(direction string, v, i int, at column) {
	size := a.loop.Operands[i].Type.Size()
	if packed := size * a.lanes(); !at.tail {
		a.do(direction+"r"+a64.Width(packed), v, armPointers[i], at.vectors*packed)
		return
	}
	a.do("add number", armAddress, armPointers[i], 0)
	a.do(direction+"r"+a64.Width(size)+" advancing", v, armAddress, size)
	for lane := 1; lane < a.lanes()-1; lane++ {
		a.do("cmp", armLeft, lane+1)
		a.skip("b.lo", func() { a.do(direction+"1"+a64.Width(size)+" advancing", v, lane, armAddress) })
	}
}

func (a *arm) load(dst location, i int, at column) {
	o := a.loop.Operands[i]
	a.into(dst, func(result int) {
		switch {
		case o.Type == op.Bit:
			a.loadBits(result, i, at)
			return
		case o.Single:
			a.do("ld1r"+a64.Shape(o.Type.Size()), result, armPointers[i])
		default:
			a.transfer("ld", result, i, at)
		}
		a.widen(result, o.Type)
	})
}

// widen converts packed elements to lanes.
func (a *arm) widen(v int, t op.DType) {
	extend, convert := "uxtl", "ucvtf"
	if t == op.Int8 || t == op.Int16 || t == op.Int32 || t == op.Int64 {
		extend, convert = "sxtl", "scvtf"
	} else if t.IsFloat() {
		extend = "fcvtl"
	}
	for size := 2 * t.Size(); size <= a.loop.Lane.Size(); size *= 2 {
		if t == op.BFloat16 && size == 4 {
			a.do("shll.4s", v, v)
		} else {
			a.do(extend+a64.Shape(size), v, v)
		}
	}
	if a.loop.Lane.IsFloat() && !t.IsFloat() {
		a.do(convert+a.shape, v, v)
	}
}

// narrow converts lanes to packed elements, and returns their register.
func (a *arm) narrow(v int, t op.DType) int {
	step := func(name string) {
		a.do(name, armScratch, v)
		v = armScratch
	}
	halve := "xtn"
	if t.IsFloat() && t != op.BFloat16 {
		halve = "fcvtn"
	} else if !t.IsFloat() && a.loop.Lane.IsFloat() {
		step("fcvtzs" + a.shape)
	}
	for size := a.loop.Lane.Size(); size > t.Size(); size /= 2 {
		step(halve + a64.Shape(size))
	}
	return v
}

// store goes through the cache even in a streaming loop.
func (a *arm) store(i int, src location, at column) {
	if t := a.loop.Operands[i].Type; t == op.Bit {
		a.storeBits(i, src, at)
	} else {
		a.transfer("st", a.narrow(a.inRegister(src, armScratch), t), i, at)
	}
}

func (a *arm) storeLane(i int, src location) {
	a.do("str"+a64.Width(a.loop.Lane.Size()), a.inRegister(src, armScratch), armPointers[i], 0)
}

// findBit takes a column in armShift. It leaves the address of its byte in
// armAddress, and its place there in armShift, with the flags set by that.
func (a *arm) findBit(i int) {
	a.do("add shifted", armAddress, armPointers[i], armShift, 3)
	a.do("ands seven", armShift, armShift)
}

func (a *arm) findBits(i int, at column) {
	a.do("add number", armShift, armColumn, at.vectors*a.lanes())
	a.findBit(i)
}

func laneBit(lane int) uint64 { return 1 << lane }

func (a *arm) loadBits(result, i int, at column) {
	a.findBits(i, at)
	a.do("ldrb", armWord, armAddress)
	a.do("lsr", armWord, armWord, armShift)
	a.do("dup"+a.shape, result, armWord)
	a.loadLanes(armSecond, laneBit)
	a.do("cmtst"+a.shape, result, result, armSecond)
	a.do("and.16b", result, result, a.inRegister(a.number(1), armSecond))
}

// storeBits keeps the rest of the byte, which the loop may yet read as an input.
func (a *arm) storeBits(i int, src location, at column) {
	a.compare(src, vector.Equal, a.number(0))
	a.loadLanes(armSecond, laneBit)
	a.do("bic.16b", armScratch, armSecond, armScratch)
	for parts := a.lanes(); parts > 1; parts /= 2 {
		a.do("addp"+a.shape, armScratch, armScratch, armScratch)
	}
	a.findBits(i, at)
	a.do("movz", armWord, 1<<a.lanes()-1)
	a.clearBits()
	a.do("umov.d", armWord, armScratch, 0)
	a.do("lsl", armWord, armWord, armShift)
	a.do("orr", armByte, armByte, armWord)
	a.do("strb", armByte, armAddress)
}

// clearBits loads the byte that findBit found into armByte, less the bits of armWord from that place on.
func (a *arm) clearBits() {
	a.do("lsl", armWord, armWord, armShift)
	a.do("ldrb", armByte, armAddress)
	a.do("bic", armByte, armByte, armWord)
}

// clearSpareBits clears what lies past the end of a row in its last byte.
func (a *arm) clearSpareBits(i int) {
	a.do("add", armShift, armColumn, armLeft)
	a.findBit(i)
	a.skip("b.eq", func() {
		a.do("movz", armWord, 0xff)
		a.clearBits()
		a.do("strb", armByte, armAddress)
	})
}
