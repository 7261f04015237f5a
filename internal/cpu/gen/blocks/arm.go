package main

import (
	"encoding/binary"

	"github.com/tenon/tenon/internal/cpu/gen/neon"
)

// arm is the target for NEON.
type arm struct {
	*neon.File
	level
	loops int
}

const (
	// The target keeps the last two vector registers, for operands in memory and for steps of several instructions.
	firstARMScratch, secondARMScratch = 30, 31
	// These are general registers.
	firstARMCounter, armTemporary = 12, 11
)

var armMnemonics = [...]string{
	and: "and.16b", or: "orr.16b", lookUp: "tbl.16b", addBytes: "add.16b", addFloats: "fadd.4s", multiply: "fmul.4s",
	multiplyAdd: "fmla.4s", dotQuads: "sdot.4s", bytesLeft: "shl.16b", bytesRight: "ushr.16b", lanesLeft: "shl.4s", lanesRight: "ushr.4s",
}

func armPointer(p pointer) int { return 1 + int(p) }

func (t *arm) function(name string, body func()) { t.Kernel(name, "arguments", body) }

func (t *arm) get(to pointer, field string)           { t.Get(armPointer(to), field) }
func (t *arm) copyPointer(to, from pointer)           { t.Go("MOVD R%d, R%d", armPointer(from), armPointer(to)) }
func (t *arm) advance(p pointer, bytes int)           { t.Advance(bytes, armPointer(p)) }
func (t *arm) advanceByField(p pointer, field string) { t.AddField(armPointer(p), field) }

func (t *arm) repeat(times any, body func()) {
	counter := firstARMCounter + t.loops
	if field, ok := times.(string); ok {
		t.Get(counter, field)
	} else {
		t.Set(counter, times.(int))
	}
	t.loops++
	t.Repeat(counter, body)
	t.loops--
}

func (t *arm) prefetch(at operand, nearest bool) {
	if nearest {
		t.Do("prfm first", armPointer(at.base), at.offset)
	} else {
		t.Do("prfm second", armPointer(at.base), at.offset)
	}
}

func (t *arm) load(to int, from operand) {
	if from.kind == isRegister {
		t.Move(to, from.register)
	} else {
		t.Do("ldr.q", to, armPointer(from.base), from.offset)
	}
}

func (t *arm) store(to operand, from int) { t.Do("str.q", from, armPointer(to.base), to.offset) }

func (t *arm) loadHalves(to int, from operand) {
	t.Do("ldr.d", to, armPointer(from.base), from.offset)
	t.Do("fcvtl.4s", to, to)
}

func (t *arm) loadBytes(to int, from operand) {
	t.Do("ldr.s", to, armPointer(from.base), from.offset)
	t.Do("sxtl.8h", to, to)
	t.Do("sxtl.4s", to, to)
}

func (t *arm) loadConstant(to int, pattern string) {
	if len(pattern) == 4 {
		t.Splat(to, binary.LittleEndian.Uint32([]byte(pattern)), armTemporary)
		return
	}
	for half := range 2 {
		t.Set(armTemporary, int(binary.LittleEndian.Uint64([]byte(pattern[8*half:]))))
		t.Do("ins.d", to, half, armTemporary)
	}
}

func (t *arm) loadField(to int, field string) {
	t.Go("MOVWU %s, R%d", t.Field(field), armTemporary)
	t.Do("dup.4s", to, armTemporary)
}

func (t *arm) constant(pattern string) operand {
	t.loadConstant(secondARMScratch, pattern)
	return register(secondARMScratch)
}

func (t *arm) broadcast(to int, from operand) {
	t.Do("dup.4s lane", to, t.element(to, from, onlyElement).register, 0)
}

func (t *arm) element(v int, from operand, index int) operand {
	if index == onlyElement {
		t.Do("ldr.s", v, armPointer(from.base), from.offset)
	} else if index%4 == 0 {
		t.Do("ldr.q", v, armPointer(from.base), from.offset+4*index)
	}
	return operand{kind: isLane, register: v, offset: max(index, 0) % 4}
}

func (t *arm) zero(v int)    { t.Zero(v) }
func (t *arm) toFloat(v int) { t.Do("scvtf.4s", v, v) }

// inRegister returns the register that has an operand, which it loads if it is in memory.
func (t *arm) inRegister(o operand) int {
	if o.kind != isMemory {
		return o.register
	}
	t.load(firstARMScratch, o)
	return firstARMScratch
}

func (t *arm) do(op operation, to, a int, b operand) {
	switch {
	case op == dotQuads && !t.hasDots:
		// Two products fit an int16, as no code of A is −128.
		const low, high = firstARMScratch, secondARMScratch
		t.Do("dup.4s lane", high, b.register, b.offset)
		t.Do("smull.8h", low, a, high)
		t.Do("smull2.8h", high, a, high)
		t.Do("addp.8h", low, low, high)
		t.Do("sadalp.4s", to, low)
	case op == scaleAdd:
		t.do(multiply, to, to, register(a))
		t.do(addFloats, to, to, b)
	case b.kind == isLane:
		t.Do(armMnemonics[op]+" lane", to, a, b.register, b.offset)
	default:
		t.Do(armMnemonics[op], to, a, t.inRegister(b))
	}
}

func (t *arm) shift(op operation, to int, from operand, bits int) {
	t.Do(armMnemonics[op], to, t.inRegister(from), bits)
}
