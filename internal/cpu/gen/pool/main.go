// Command pool writes the assembly of package pool: float32 kernels with an
// argmax of bytes, and maxima of bytes, each for at least one vector of channels.
package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

//go:generate go run . -out ../../pool/generated_amd64.s -stubs ../../pool/generated_amd64.go -pkg pool

// Predicates of VCMPPS.
const (
	lessOrEqual    = U8(0x12)
	notLessOrEqual = U8(0x16) // true for a NaN
	ordered        = U8(0x07)
)

func main() {
	vec.Begin("../../pool/args.go")
	for _, u := range []*vec.Unit{vec.Float32AVX512, vec.Float32AVX2} {
		newKernel(u, "maximum").maximum()
		newKernel(u, "route").route()
		newKernel(u, "average").average()
	}
	maximumOfBytes("maximumUint8", VPMAXUB)
	maximumOfBytes("maximumInt8", VPMAXSB)
	Generate()
}

func maximumOfBytes(name string, larger func(...Op)) {
	TEXT(name, 0, "func(p strip)")
	k := &kernel{Unit: vec.Float32AVX2, lanes: 32, src: vec.LoadArg("src"), dst: vec.LoadArg("dst")}
	best, nothing := k.take(), func() {}
	k.walkElements(func(at Register) { k.Move(bytes(k.src, at), best) }, func(at Register) { larger(bytes(k.src, at), best, best) },
		nothing, func(at Register) { k.Move(best, bytes(k.dst, at)) })
}

// A kernel is the walk over a strip that all kinds of pooling share.
type kernel struct {
	*vec.Unit
	lanes, taken     int
	src, dst, argmax Register
	tap              Register // its number, in each lane
}

func newKernel(u *vec.Unit, name string) *kernel {
	u.Kernel(name, "strip")
	return &kernel{Unit: u, lanes: u.Lanes(), src: vec.LoadArg("src"), dst: vec.LoadArg("dst"), argmax: vec.LoadArg("argmax")}
}

func (k *kernel) take() Register {
	k.taken++
	return k.Registers[k.taken-1]
}

func (k *kernel) splatArg(path ...string) Register {
	r := k.take()
	k.Splat(vec.LoadArg(path...), r)
	return r
}

func floats(base, at Register) Mem { return Mem{Base: base, Index: at, Scale: 4} }
func bytes(base, at Register) Mem  { return Mem{Base: base, Index: at, Scale: 1} }

func sum(a, b Register) Register {
	r := GP64()
	LEAQ(Mem{Base: a, Index: b, Scale: 1}, r)
	return r
}

// walk is walkElements that keeps the tap's number.
func (k *kernel) walk(start func(), visit func(at Register), endRow func(), finish func(at Register)) {
	first, rowStep, colStep := k.splatArg("firstTap"), k.splatArg("rows", "tapStep"), k.splatArg("cols", "tapStep")
	rowTap := k.take()
	k.tap = k.take()
	k.walkElements(func(Register) {
		k.Move(first, rowTap)
		k.Move(first, k.tap)
		start()
	}, func(at Register) {
		visit(at)
		VPADDD(colStep, k.tap, k.tap)
	}, func() {
		endRow()
		VPADDD(rowStep, rowTap, rowTap)
		k.Move(rowTap, k.tap)
	}, finish)
}

// walkElements emits the loops over pixels, vectors and taps. Its callbacks get the
// element of the source or the result. The last vector of a pixel ends with the
// channels, and so may repeat some: that needs no mask, and is harmless.
func (k *kernel) walkElements(start, visit func(at Register), endRow func(), finish func(at Register)) {
	from, to, channel, last := GP64(), GP64(), GP64(), vec.LoadArg("channels")
	XORQ(from, from)
	XORQ(to, to)
	SUBQ(U8(k.lanes), last)
	vec.Repeat("pixel", vec.LoadArg("pixels"), func() {
		MOVQ(I32(-k.lanes), channel)
		Label("vector")
		ADDQ(U8(k.lanes), channel)
		CMPQ(channel, last)
		CMOVQGT(last, channel)
		row, at := sum(from, channel), GP64()
		start(row)
		vec.Repeat("row", vec.LoadArg("rows", "count"), func() {
			MOVQ(row, at)
			vec.Repeat("tap", vec.LoadArg("cols", "count"), func() {
				visit(at)
				ADDQ(vec.Arg("cols", "srcStep"), at)
			})
			endRow()
			ADDQ(vec.Arg("rows", "srcStep"), row)
		})
		finish(sum(to, channel))
		CMPQ(channel, last)
		JLT(LabelRef("vector"))
		ADDQ(vec.Arg("srcStep"), from)
		ADDQ(vec.Arg("dstStep"), to)
	})
	vec.End()
}

// choose copies from into to, in the lanes of a mask.
func (k *kernel) choose(mask, from, to Register) {
	if k.Wide() {
		k.Move(from, mask, to)
	} else {
		VBLENDVPS(mask, from, to, to)
	}
}

func (k *kernel) mask() Register {
	if k.Wide() {
		return K()
	}
	return k.take()
}

func (k *kernel) maximum() {
	best, winner, value, lowest, zero := k.take(), k.take(), k.take(), k.take(), k.take()
	noTap, wins, open := k.splatArg("noTap"), k.mask(), k.mask()
	bits := GP64()
	MOVL(U32(math.Float32bits(float32(math.Inf(-1)))), bits.As32())
	k.Splat(bits, lowest)
	k.Zero(zero)
	k.walk(func() {
		k.Move(lowest, best)
		k.Move(k.tap, winner)
	}, func(at Register) {
		k.Move(floats(k.src, at), value)
		VCMPPS(ordered, best, best, open)
		if k.Wide() {
			VCMPPS(notLessOrEqual, best, value, open, wins)
		} else {
			VCMPPS(notLessOrEqual, best, value, wins)
			VANDPS(open, wins, wins)
		}
		k.choose(wins, value, best)
		k.choose(wins, k.tap, winner)
	}, func() {}, func(at Register) {
		k.Move(best, floats(k.dst, at))
		vec.SkipIfNil("stored", k.argmax, func() {
			vec.SkipUnless("record", vec.Arg("afterReLU"), func() {
				VCMPPS(lessOrEqual, zero, best, wins)
				k.choose(wins, noTap, winner)
			})
			k.storeBytes(winner, value, bytes(k.argmax, at))
		})
	})
}

func (k *kernel) storeBytes(words, scratch Register, to Mem) {
	if k.Wide() {
		VPMOVDB(words, vec.Low(scratch))
		VMOVDQU(vec.Low(scratch), to)
		return
	}
	packed := vec.Low(scratch)
	VEXTRACTI128(U8(1), words, packed)
	VPACKUSDW(packed, vec.Low(words), packed)
	VPACKUSWB(packed, packed, packed)
	VMOVQ(packed, to)
}

func (k *kernel) route() {
	total, winner, won := k.take(), k.take(), k.mask()
	k.walk(func() { k.Zero(total) }, func(at Register) {
		VPMOVZXBD(bytes(k.argmax, at), winner)
		VPCMPEQD(k.tap, winner, won)
		if k.Wide() {
			k.Add(floats(k.src, at), total, won, total)
		} else {
			VANDPS(floats(k.src, at), won, won)
			k.Add(won, total, total)
		}
	}, func() {}, func(at Register) { k.Move(total, floats(k.dst, at)) })
}

// average sums each row apart, which keeps a large window accurate.
func (k *kernel) average() {
	total, row, divisor := k.take(), k.take(), k.take()
	VMOVSD(vec.Arg("divisor"), vec.Low(divisor))
	VCVTSD2SS(vec.Low(divisor), vec.Low(divisor), vec.Low(divisor))
	k.Broadcast(vec.Low(divisor), divisor)
	k.Zero(row)
	k.walk(func() { k.Zero(total) }, func(at Register) { k.Add(floats(k.src, at), row, row) }, func() {
		k.Add(row, total, total)
		k.Zero(row)
	}, func(at Register) {
		k.Div(divisor, total, total)
		k.Move(total, floats(k.dst, at))
	})
}
