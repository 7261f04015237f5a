package jit

import (
	"encoding/binary"

	"github.com/tenon/tenon/internal/vector"
)

func (x *x86) two(name string, bytes, reg int, rm operand) {
	x.encode(instruction{name: name, bytes: max(bytes, 16), reg: reg, rm: rm})
}

func (x *x86) three(name string, dst, with int, rm operand) {
	x.encode(instruction{name: name, bytes: x.bytes, reg: dst, with: with, rm: rm})
}

func (x *x86) twoAnd(name string, bytes, reg int, rm operand, imm int) {
	x.encode(instruction{name: name, bytes: bytes, reg: reg, rm: rm, imm: imm})
}

func (x *x86) operand(l location) operand {
	switch l.kind {
	case inRegister:
		return register(l.index)
	case inSlot:
		return memoryAt(frameRegister, slotsAt+l.index*slotBytes)
	default:
		return x.constant(binary.LittleEndian.AppendUint64(nil, l.bits)[:x.loop.Lane.Size()]...)
	}
}

func (x *x86) number(v float64) location {
	return location{kind: inConstants, bits: x.loop.BitsOf(v)}
}

// inRegister returns the register of a location, or loads it into spare.
func (x *x86) inRegister(l location, spare int) int {
	if l.kind == inRegister {
		return l.index
	}
	x.two("vmovups", x.bytes, spare, x.operand(l))
	return spare
}

// into has emit write the register of dst, or scratch on the way to it.
func (x *x86) into(dst location, emit func(result int)) {
	if dst.kind == inRegister {
		emit(dst.index)
		return
	}
	emit(x.scratch)
	x.two("vmovups to", x.bytes, x.scratch, x.operand(dst))
}

func (x *x86) move(dst, src location) {
	if dst != src {
		x.into(dst, func(result int) { x.two("vmovups", x.bytes, result, x.operand(src)) })
	}
}

var floatNames = map[vector.Op]string{
	vector.Add: "vadd", vector.Sub: "vsub", vector.Mul: "vmul", vector.Div: "vdiv", vector.Max: "vmax", vector.Min: "vmin",
	vector.Sqrt: "vsqrt", vector.Scale: "vscalef", vector.And: "vand", vector.Or: "vor", vector.Xor: "vxor",
}

// integerNames is by lane type. It is empty where the float instruction serves.
var integerNames = map[vector.Op][4]string{
	vector.Add:        {"", "", "vpaddq", "vpaddq"},
	vector.Sub:        {"", "", "vpsubq", "vpsubq"},
	vector.Mul:        {"", "", "vpmullq", "vpmullq"},
	vector.Max:        {"", "", "vpmaxsq", "vpmaxuq"},
	vector.Min:        {"", "", "vpminsq", "vpminuq"},
	vector.Select:     {"vcmpps", "vcmppd", "vpcmpq", "vpcmpuq"},
	vector.AddBits:    {"vpaddd", "vpaddq", "vpaddq", "vpaddq"},
	vector.ShiftLeft:  {"vpslld", "vpsllq", "vpsllq", "vpsllq"},
	vector.ShiftRight: {"vpsrld", "vpsrlq", "vpsrlq", "vpsrlq"},
}

func (x *x86) name(o vector.Op) string {
	if name := integerNames[o][x.loop.Lane]; name != "" {
		return name
	}
	return floatNames[o] + x.suffix
}

func (x *x86) compute(o vector.Op, imm uint64, dst location, args ...location) {
	x.into(dst, func(result int) {
		switch o {
		case vector.Sqrt:
			x.two(x.name(o), x.bytes, result, x.operand(args[0]))
		case vector.Trunc:
			const towardsZeroQuietly = 0xB
			name := map[bool]string{false: "vround", true: "vrndscale"}[x.evex]
			x.twoAnd(name+x.suffix, x.bytes, result, x.operand(args[0]), towardsZeroQuietly)
		case vector.ShiftLeft, vector.ShiftRight:
			x.twoAnd(x.name(o), x.bytes, result, register(x.inRegister(args[0], x.scratch)), int(imm))
		case vector.MulAdd:
			x.mulAdd(result, args[0], args[1], args[2])
		case vector.Select:
			x.blend(result, x.compare(args[0], vector.Condition(imm), args[1]), args[2], args[3])
		case vector.Within:
			x.blend(result, x.loadTailMask(x.loop.Lane.Size(), x.scratch), args[0], args[1])
		default:
			x.three(x.name(o), result, x.inRegister(args[0], x.scratch), x.operand(args[1]))
		}
	})
}

// mulAdd works around the result's being one of the arguments on x86.
func (x *x86) mulAdd(result int, a, b, c location) {
	here := location{kind: inRegister, index: result}
	if b == here || a != here && a.kind != inRegister {
		a, b = b, a
	}
	if a == here {
		x.three("vfmadd213"+x.suffix, result, x.inRegister(b, x.second), x.operand(c))
		return
	}
	x.move(here, c)
	x.three("vfmadd231"+x.suffix, result, x.inRegister(a, x.second), x.operand(b))
}

var predicates = [...]int{vector.Equal: 0, vector.Less: 1, vector.LessEqual: 2, vector.NotEqual: 4}

// compare returns the register that it leaves the mask in.
func (x *x86) compare(a location, cond vector.Condition, b location) (mask int) {
	if mask = x.scratch; x.evex {
		mask = scratchMask
	}
	with := x.inRegister(a, x.scratch)
	x.encode(instruction{name: x.name(vector.Select), bytes: x.bytes, reg: mask, with: with, rm: x.operand(b), imm: predicates[cond]})
	return mask
}

func (x *x86) blend(result, mask int, yes, no location) {
	in := instruction{name: "vblendvps", bytes: x.bytes, reg: result, with: x.inRegister(no, x.second), rm: x.operand(yes), imm: mask << 4}
	if x.evex {
		in.name, in.mask = "vblendm"+x.suffix, mask
	}
	x.encode(in)
}

// loadTailMask returns the register with the tail's mask, which on AVX2 is spare.
func (x *x86) loadTailMask(size, spare int) int {
	if x.evex {
		return tailMask
	}
	x.two("vmovups", x.bytes, spare, x.tailMaskOf(size))
	return spare
}

func (x *x86) swap(dst, src location, distance int) {
	const halves, neighbours = 0x4E, 0xB1
	x.into(dst, func(result int) {
		from := x.inRegister(src, x.scratch)
		in := instruction{name: "vpermilps", bytes: x.bytes, reg: result, rm: register(from), imm: neighbours}
		switch bytes := distance * x.loop.Lane.Size(); {
		case bytes == 8:
			in.imm = halves
		case bytes == 16 && !x.evex:
			in.name, in.with, in.imm = "vperm2f128", from, 1
		case bytes == 16:
			in.name, in.with = "vshuff64x2", from
		case bytes == 32:
			in.name, in.with, in.imm = "vshuff64x2", from, halves
		}
		x.encode(in)
	})
}

func (x *x86) scalar(dst location, index int) {
	x.into(dst, func(result int) {
		x.two("vpbroadcastq", x.bytes, result, memoryAt(scalarsRegister, 8*index))
		if x.loop.Lane == vector.Float32 {
			x.two("vcvtpd2ps", 16, result, register(result))
			x.two("vpbroadcastd", x.bytes, result, register(result))
		}
	})
}
