package jit

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// The general registers that are named; the others are r10 to r15.
const (
	rax = iota
	rcx
	rdx
	rbx
	rsp
	_
	rsi
	rdi
	r8
	r9
)

// An operand is a register, or memory at base + index·scale + offset.
type operand struct {
	memory             bool
	base, index, scale int // base is also the register; no index has a scale of 0
	offset             int
}

// constantPool is the base of memory among the constants.
const constantPool = -1

func register(r int) operand { return operand{base: r} }

func memoryAt(base, offset int) operand { return operand{memory: true, base: base, offset: offset} }

// An instruction has a VEX or an EVEX prefix.
type instruction struct {
	name      string
	bytes     int // of its widest vector; 0 for one on general and mask registers
	reg, with int // with is the second of three operands
	rm        operand
	imm       int
	mask      int // a mask register, or 0 for none
	zeroing   bool
}

// An assembler encodes x86-64 instructions, and lays constants out after them.
type assembler struct {
	evex      bool
	code      []byte
	constants [][slotBytes]byte
	// uses has the position of each displacement that counts from the first constant.
	uses []int
}

func (a *assembler) emit(bytes ...byte) { a.code = append(a.code, bytes...) }

func (a *assembler) emit32(v int) { a.code = binary.LittleEndian.AppendUint32(a.code, uint32(v)) }

func (a *assembler) add32(at, v int) {
	binary.LittleEndian.PutUint32(a.code[at:], binary.LittleEndian.Uint32(a.code[at:])+uint32(v))
}

func bit(v, n int) byte { return byte(v >> n & 1) }

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// encode emits a vector instruction.
func (a *assembler) encode(in instruction) {
	o, ok := opcodes[in.name]
	evex := a.evex && o.form&onlyVEX == 0
	if !ok || !evex && o.form&onlyEVEX != 0 {
		panic("jit: no encoding for " + in.name)
	}
	if o.form&shiftsLeft != 0 {
		in.reg, in.with = 6, in.reg
	} else if o.form&shiftsRight != 0 {
		in.reg, in.with = 2, in.reg
	}
	length := byte(bits.Len(uint(in.bytes / 32)))
	x, b := in.rm.extensions()
	first := (bit(in.reg, 3)<<2|x<<1|b)<<5 ^ 0xE0 | o.page
	second := flag(o.form&wide != 0 || evex && o.form&wideInEVEX != 0)<<7 | byte(^in.with&15)<<3 | o.prefix
	if evex {
		third := flag(in.zeroing)<<7 | length<<5 | bit(^in.with, 4)<<3 | byte(in.mask)
		a.emit(0x62, first|bit(^in.reg, 4)<<4, second|4, third, o.code)
	} else {
		a.emit(0xC4, first, second|length<<2, o.code)
	}
	a.modRM(in.reg, in.rm, !evex, int(flag(o.form&immediate != 0)))
	if o.form&immediate != 0 {
		a.emit(byte(in.imm))
	}
}

// extensions returns the high bits of the operand's register numbers.
func (o operand) extensions() (x, b byte) {
	switch {
	case !o.memory:
		return bit(o.base, 4), bit(o.base, 3)
	case o.base == constantPool:
		return 0, 0
	default:
		return bit(o.index, 3), bit(o.base, 3)
	}
}

// modRM emits the bytes that name the operands. EVEX scales a short offset by a
// size that depends on the instruction, so it gets none.
func (a *assembler) modRM(reg int, o operand, shortOffset bool, immediateBytes int) {
	field, base := byte(reg&7)<<3, byte(o.base&7)
	if !o.memory {
		a.emit(0xC0 | field | base)
		return
	}
	if o.base == constantPool {
		a.emit(field | 5)
		a.uses = append(a.uses, len(a.code))
		a.emit32(o.offset - (len(a.code) + 4 + immediateBytes))
		return
	}
	mod := byte(2)
	if o.offset == 0 && base != 5 {
		mod = 0
	} else if o.offset == 0 || shortOffset && o.offset == int(int8(o.offset)) {
		mod = 1
	}
	switch {
	case o.scale > 0:
		a.emit(mod<<6|field|4, byte(bits.TrailingZeros(uint(o.scale)))<<6|byte(o.index&7)<<3|base)
	case base == rsp:
		a.emit(mod<<6|field|4, 0x24)
	default:
		a.emit(mod<<6 | field | base)
	}
	switch mod {
	case 1:
		a.emit(byte(o.offset))
	case 2:
		a.emit32(o.offset)
	}
}

// general emits an instruction on general registers. The argument is its
// register or its immediate, whichever it has.
func (a *assembler) general(name string, o operand, argument int) {
	g, reg := generalOpcodes[name], argument
	if g.digit != takesRegister {
		reg = g.digit
	}
	if g.bits == 16 {
		a.emit(0x66)
	}
	x, b := o.extensions()
	a.emit(0x40 | flag(g.bits == 64)<<3 | bit(reg, 3)<<2 | x<<1 | b)
	a.emit(g.code...)
	a.modRM(reg, o, true, g.immediate)
	switch g.immediate {
	case 1:
		a.emit(byte(argument))
	case 4:
		a.emit32(argument)
	}
}

// The conditions of a jump.
const (
	ifBelow    = 0x2
	ifNotBelow = 0x3
	ifZero     = 0x4
	ifNotZero  = 0x5
)

// jumpBack emits a jump to an earlier position.
func (a *assembler) jumpBack(condition byte, to int) {
	a.emit(0x0F, 0x80|condition)
	a.emit32(to - (len(a.code) + 4))
}

func (a *assembler) jumpAlways(to int) {
	a.emit(0xE9)
	a.emit32(to - (len(a.code) + 4))
}

// skip emits body, and a jump over it.
func (a *assembler) skip(condition byte, body func()) {
	a.emit(0x0F, 0x80|condition, 0, 0, 0, 0)
	from := len(a.code)
	body()
	a.add32(from-4, len(a.code)-from)
}

// constant returns memory that holds a pattern, repeated to fill a vector.
func (a *assembler) constant(pattern ...byte) operand {
	var c [slotBytes]byte
	for i := range c {
		c[i] = pattern[i%len(pattern)]
	}
	if !slices.Contains(a.constants, c) {
		a.constants = append(a.constants, c)
	}
	return memoryAt(constantPool, slices.Index(a.constants, c)*slotBytes)
}

// finish ends the function, and returns it with its constants.
func (a *assembler) finish() []byte {
	const ret, trap = 0xC3, 0xCC
	for a.emit(ret); len(a.code)%slotBytes != 0; {
		a.emit(trap)
	}
	for _, at := range a.uses {
		a.add32(at, len(a.code))
	}
	for _, c := range a.constants {
		a.emit(c[:]...)
	}
	return a.code
}
