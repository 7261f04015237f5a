package jit

import "github.com/tenon/tenon/internal/vector"

// inRegister returns the register of a location, or loads it into spare.
func (a *arm) inRegister(l location, spare int) int {
	switch l.kind {
	case inRegister:
		return l.index
	case inSlot:
		a.do("ldr.q", spare, armFrame, l.index*armBytes)
	default:
		a.loadLanes(spare, func(int) uint64 { return l.bits })
	}
	return spare
}

// put copies a register to a location.
func (a *arm) put(dst location, from int) {
	if dst.kind == inSlot {
		a.do("str.q", from, armFrame, dst.index*armBytes)
	} else if dst.index != from {
		a.do("orr.16b", dst.index, from, from)
	}
}

// into has emit write the register of dst, or scratch on the way to it.
func (a *arm) into(dst location, emit func(result int)) {
	result := armScratch
	if dst.kind == inRegister {
		result = dst.index
	}
	emit(result)
	a.put(dst, result)
}

func (a *arm) number(v float64) location {
	return location{kind: inConstants, bits: a.loop.BitsOf(v)}
}

func (a *arm) move(dst, src location) {
	if dst != src {
		a.into(dst, func(result int) { a.put(location{index: result}, a.inRegister(src, result)) })
	}
}

var (
	armBitwise  = map[vector.Op]string{vector.And: "and.16b", vector.Or: "orr.16b", vector.Xor: "eor.16b"}
	armIntegers = map[vector.Op]string{vector.Add: "add", vector.Sub: "sub", vector.AddBits: "add", vector.ShiftLeft: "shl", vector.ShiftRight: "ushr"}
	armFloats   = map[vector.Op]string{
		vector.Add: "fadd", vector.Sub: "fsub", vector.Mul: "fmul", vector.Div: "fdiv", vector.Sqrt: "fsqrt", vector.Trunc: "frintz",
	}
)

func (a *arm) name(o vector.Op) string {
	if name, ok := armBitwise[o]; ok {
		return name
	}
	if name, ok := armFloats[o]; ok && a.loop.Lane.IsFloat() {
		return name + a.shape
	}
	return armIntegers[o] + a.shape
}

func (a *arm) compute(o vector.Op, imm uint64, dst location, args ...location) {
	switch o {
	case vector.Max: // FMAX and FMAXNM both treat NaN in another way.
		a.choose(dst, args[1], vector.Less, args[0], args[0], args[1])
	case vector.Min:
		a.choose(dst, args[0], vector.Less, args[1], args[0], args[1])
	case vector.Select:
		a.choose(dst, args[0], vector.Condition(imm), args[1], args[2], args[3])
	case vector.Within:
		a.do("dup"+a.shape, armScratch, armLeft)
		a.loadLanes(armSecond, func(i int) uint64 { return uint64(i) })
		a.do("cmhi"+a.shape, armScratch, armScratch, armSecond)
		a.blend(dst, args[0], args[1])
	case vector.MulAdd:
		a.mulAdd(dst, args[0], args[1], args[2])
	default:
		a.into(dst, func(result int) {
			switch first := a.inRegister(args[0], armSecond); {
			case o == vector.ShiftLeft || o == vector.ShiftRight:
				a.do(a.name(o), result, first, int(imm))
			case len(args) == 1:
				a.do(a.name(o), result, first)
			case o == vector.Mul && !a.loop.Lane.IsFloat():
				a.multiplyIntegers(result, first, a.inRegister(args[1], armThird))
			default:
				a.do(a.name(o), result, first, a.inRegister(args[1], armThird))
			}
		})
	}
}

// multiplyIntegers takes a lane at a time, as NEON has no product of 64 bits.
func (a *arm) multiplyIntegers(result, x, y int) {
	for lane := range a.lanes() {
		a.do("umov.d", armWord, x, lane)
		a.do("umov.d", armShift, y, lane)
		a.do("mul", armWord, armWord, armShift)
		a.do("ins.d", result, lane, armWord)
	}
}

// mulAdd works around FMLA's adding to its result, which must not overwrite a factor first.
func (a *arm) mulAdd(dst, x, y, addend location) {
	sum := dst
	if dst.kind != inRegister || dst != addend && (dst == x || dst == y) {
		sum = location{index: armScratch}
	}
	a.move(sum, addend)
	a.do("fmla"+a.shape, sum.index, a.inRegister(x, armSecond), a.inRegister(y, armThird))
	a.put(dst, sum.index)
}

// armComparisons is by lane type. Each takes the condition's arguments in reverse.
var armComparisons = [...][4]string{
	vector.Less:      {"fcmgt", "fcmgt", "cmgt", "cmhi"},
	vector.LessEqual: {"fcmge", "fcmge", "cmge", "cmhs"},
	vector.Equal:     {"fcmeq", "fcmeq", "cmeq", "cmeq"},
}

// compare leaves a mask in armScratch, and keeps armThird. It cannot test NotEqual.
func (a *arm) compare(x location, cond vector.Condition, y location) {
	a.do(armComparisons[cond][a.loop.Lane]+a.shape, armScratch, a.inRegister(y, armScratch), a.inRegister(x, armSecond))
}

func (a *arm) choose(dst, x location, cond vector.Condition, y, yes, no location) {
	if cond == vector.NotEqual {
		cond, yes, no = vector.Equal, no, yes
	}
	a.compare(x, cond, y)
	a.blend(dst, yes, no)
}

// blend takes its mask from armScratch.
func (a *arm) blend(dst, yes, no location) {
	a.do("bsl.16b", armScratch, a.inRegister(yes, armSecond), a.inRegister(no, armThird))
	a.put(dst, armScratch)
}

func (a *arm) swap(dst, src location, distance int) {
	a.into(dst, func(result int) {
		if from := a.inRegister(src, armSecond); distance*a.loop.Lane.Size() == 8 {
			a.do("ext.16b", result, from, from, 8)
		} else {
			a.do("rev64.4s", result, from)
		}
	})
}

func (a *arm) scalar(dst location, index int) {
	a.do("movz", armWord, 8*index)
	a.do("add", armAddress, armScalars, armWord)
	a.into(dst, func(result int) {
		a.do("ld1r.2d", result, armAddress)
		if a.loop.Lane == vector.Float32 {
			a.do("fcvtn.2d", result, result)
			a.do("zip1.2d", result, result, result)
		}
	})
}
