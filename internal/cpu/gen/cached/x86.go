package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

// x86 is the target for AVX2 and AVX-512.
type x86 struct{ *vec.Unit }

var (
	general = []Register{1: RAX, RBX, RCX, RDX, RSI, RDI, R8, R9, R10, R11, R12, R13}
	loops   int // in the current kernel
)

func (a address) memory() Mem {
	if a.index != 0 {
		return Mem{Base: general[a.base], Index: general[a.index], Scale: 1}
	}
	return Mem{Base: general[a.base], Disp: a.offset}
}

func (t x86) v(i int) Register     { return t.Registers[i] }
func (t x86) vectorBytes() int     { return t.Bytes }
func (t x86) vectorRegisters() int { return len(t.Registers) }

func (t x86) kernel(name, argument string, body func()) {
	loops = 0
	TEXT(name+t.Suffix[len("Float32"):], 0, "func(p "+argument+")")
	body()
	vec.End()
}

func (x86) get(r int, field string)      { MOVQ(vec.Arg(field), general[r]) }
func (x86) addField(r int, field string) { ADDQ(vec.Arg(field), general[r]) }
func (x86) set(r, number int)            { MOVQ(U32(number), general[r]) }
func (x86) copyGeneral(to, from int)     { MOVQ(general[from], general[to]) }
func (x86) advance(r, number int)        { ADDQ(U8(number), general[r]) }
func (x86) prefetch(r, offset int)       { PREFETCHT0(at(r, offset).memory()) }

func (x86) repeat(count int, body func()) {
	loops++
	vec.Repeat(fmt.Sprint("loop", loops), general[count], body)
}

func (t x86) load(v int, from address)       { t.Move(from.memory(), t.v(v)) }
func (t x86) widen(v int, from address)      { VCVTPH2PS(from.memory(), t.v(v)) }
func (t x86) broadcast(v int, from address)  { t.Broadcast(from.memory(), t.v(v)) }
func (t x86) loadFactor(v int, from address) { t.broadcast(v, from) }
func (t x86) store(v int, to address)        { t.Move(t.v(v), to.memory()) }
func (t x86) zero(v int)                     { t.Zero(t.v(v)) }
func (t x86) add(v, a, b int)                { t.Add(t.v(b), t.v(a), t.v(v)) }
func (t x86) sub(v, a, b int)                { t.Sub(t.v(b), t.v(a), t.v(v)) }
func (t x86) mul(v, a, b int)                { t.Mul(t.v(b), t.v(a), t.v(v)) }
func (t x86) raise(v, floor int)             { t.Max(t.v(v), t.v(floor), t.v(v)) }
func (t x86) mulAdd(v, a, b int)             { t.MulAdd(t.v(b), t.v(a), t.v(v)) }
func (t x86) mulAddFactor(v, a, factor int)  { t.mulAdd(v, a, factor) }
func (t x86) horner(v, x, c int)             { VFMADD213PS(t.v(c), t.v(x), t.v(v)) }
func (t x86) move(v, from int)               { VMOVAPS(t.v(from), t.v(v)) }
func (t x86) toExponent(v int)               { VPSLLD(U8(23), t.v(v), t.v(v)) }
func (t x86) swapPairs(v, from int)          { VPERMILPS(U8(0xb1), t.v(from), t.v(v)) }

func (t x86) loadTwice(v, from int) {
	VPMOVZXDQ(at(from, 0).memory(), t.v(v))
	VMOVSLDUP(t.v(v), t.v(v))
}

func (t x86) spreadMax(v, spare int) {
	x, other := t.v(v), t.v(spare)
	if t.Wide() {
		VSHUFF32X4(U8(0x4e), x, x, other)
		t.raise(v, spare)
		VSHUFF32X4(U8(0xb1), x, x, other)
	} else {
		VPERM2F128(U8(1), x, x, other)
	}
	t.raise(v, spare)
	for _, order := range []U8{0x4e, 0xb1} {
		VPERMILPS(order, x, other)
		t.raise(v, spare)
	}
}

func (t x86) foldTwo(a, b, spare int) {
	VUNPCKLPS(t.v(b), t.v(a), t.v(spare))
	VUNPCKHPS(t.v(b), t.v(a), t.v(a))
	t.add(a, a, spare)
}

func (t x86) storeSums(ab, cd, spare int, to address) {
	sums, other := t.v(ab), t.v(spare)
	VUNPCKLPD(t.v(cd), sums, other)
	VUNPCKHPD(t.v(cd), sums, sums)
	t.add(ab, ab, spare)
	if t.Wide() {
		VSHUFF32X4(U8(0x4e), sums, sums, other)
		t.add(ab, ab, spare)
		VEXTRACTF32X4(U8(1), sums, vec.Low(other))
	} else {
		VEXTRACTF128(U8(1), sums, vec.Low(other))
	}
	t.Add(vec.Low(other), vec.Low(sums), vec.Low(sums))
	t.Move(vec.Low(sums), to.memory())
}
