package main

import "github.com/tenon/tenon/internal/cpu/gen/neon"

// arm is the target for NEON. It keeps the last vector register, and a general one, for itself.
type arm struct{ *neon.File }

const ownVector, ownGeneral = 31, 13

func (arm) vectorBytes() int     { return neon.Bytes }
func (arm) vectorRegisters() int { return ownVector }

func (t arm) kernel(name, argument string, body func()) { t.Kernel(name+"NEON", argument, body) }

func (t arm) get(r int, field string)       { t.Get(r, field) }
func (t arm) addField(r int, field string)  { t.AddField(r, field) }
func (t arm) set(r, number int)             { t.Set(r, number) }
func (t arm) copyGeneral(to, from int)      { t.Go("MOVD R%d, R%d", from, to) }
func (t arm) advance(r, number int)         { t.Advance(number, r) }
func (t arm) repeat(count int, body func()) { t.Repeat(count, body) }
func (t arm) prefetch(r, offset int)        { t.Do("prfm first", r, offset) }

func (t arm) access(name string, v int, a address) {
	if a.index != 0 {
		t.Do(name+" indexed", v, a.base, a.index)
	} else {
		t.Do(name, v, a.base, a.offset)
	}
}

func (t arm) load(v int, from address)       { t.access("ldr.q", v, from) }
func (t arm) loadFactor(v int, from address) { t.access("ldr.s", v, from) }
func (t arm) store(v int, to address)        { t.access("str.q", v, to) }
func (t arm) zero(v int)                     { t.Zero(v) }
func (t arm) add(v, a, b int)                { t.Do("fadd.4s", v, a, b) }
func (t arm) sub(v, a, b int)                { t.Do("fsub.4s", v, a, b) }
func (t arm) mul(v, a, b int)                { t.Do("fmul.4s", v, a, b) }
func (t arm) raise(v, floor int)             { t.Do("fmax.4s", v, v, floor) }
func (t arm) mulAdd(v, a, b int)             { t.Do("fmla.4s", v, a, b) }
func (t arm) mulAddFactor(v, a, factor int)  { t.Do("fmla.4s lane", v, a, factor, 0) }
func (t arm) move(v, from int)               { t.Move(v, from) }
func (t arm) toExponent(v int)               { t.Do("shl.4s", v, v, 23) }
func (t arm) swapPairs(v, from int)          { t.Do("rev64.4s", v, from) }
func (t arm) foldTwo(a, b, _ int)            { t.Do("faddp.4s", a, a, b) }

func (t arm) widen(v int, from address) {
	t.access("ldr.d", v, from)
	t.Do("fcvtl.4s", v, v)
}

func (t arm) loadTwice(v, from int) {
	t.Do("ldr.d", v, from, 0)
	t.Do("zip1.4s", v, v, v)
}

func (t arm) broadcast(v int, from address) {
	t.Do("add number", ownGeneral, from.base, from.offset)
	t.Do("ld1r.4s", v, ownGeneral)
}

func (t arm) horner(v, x, c int) {
	t.Move(ownVector, c)
	t.mulAdd(ownVector, v, x)
	t.Move(v, ownVector)
}

func (t arm) spreadMax(v, spare int) {
	t.Do("ext.16b", spare, v, v, 8)
	t.raise(v, spare)
	t.swapPairs(spare, v)
	t.raise(v, spare)
}

func (t arm) storeSums(ab, cd, spare int, to address) {
	t.foldTwo(ab, cd, spare)
	t.store(ab, to)
}
