package main

import (
	"fmt"
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
	"github.com/tenon/tenon/internal/vector"
)

const (
	// scoresRow is the bytes between the rows of a block of float32 scores.
	scoresRow = 256
	// keysAtOnce is how many exponentials are interleaved, to hide their long chains.
	keysAtOnce = 4
)

// A weigher writes the AVX2 kernel for attention's weighing type.
type weigher struct {
	*vec.Unit
	constants          Mem
	offsets            map[float32]int
	scale, peak, total Register
	scores, ahead      Register
}

func emitWeigh() {
	u := vec.Float32AVX2
	w := &weigher{Unit: u, offsets: map[float32]int{}, scale: u.Registers[13], peak: u.Registers[14], total: u.Registers[15]}
	w.constants = GLOBL("weighConstants", RODATA|NOPTR)
	u.Kernel("weigh", "weighing")
	w.scores, w.ahead = vec.LoadArg("scores"), vec.LoadArg("ahead")
	peaks, totals := vec.LoadArg("peaks"), vec.LoadArg("totals")
	w.Broadcast(vec.Arg("scale"), w.scale)
	vec.Repeat("vector", vec.LoadArg("vectors"), func() {
		w.Move(Mem{Base: peaks}, w.peak)
		w.Move(Mem{Base: totals}, w.total)
		w.eachKey("raise", w.raise)
		w.Move(w.peak, Mem{Base: peaks})
		w.eachKey("weigh", w.weigh)
		w.Move(w.total, Mem{Base: totals})
		for _, pointer := range []Register{w.scores, peaks, totals} {
			ADDQ(U8(w.Bytes), pointer)
		}
	})
	vec.End()
}

// constant returns a vector in memory that has v in each lane.
func (w *weigher) constant(v float64) Mem {
	offset, known := w.offsets[float32(v)]
	if !known {
		offset = len(w.offsets) * w.Bytes
		w.offsets[float32(v)] = offset
		bits := uint64(math.Float32bits(float32(v)))
		for at := 0; at < w.Bytes; at += 8 {
			DATA(offset+at, U64(bits<<32|bits))
		}
	}
	return w.constants.Offset(offset)
}

// eachKey emits a loop over one vector of each key's scores. It takes several keys at a time, and then the rest singly.
func (w *weigher) eachKey(name string, body func(scores []Mem)) {
	at, left := GP64(), vec.LoadArg("keys")
	MOVQ(w.scores, at)
	for _, count := range []int{keysAtOnce, 1} {
		label, scores := fmt.Sprint(name, count), make([]Mem, count)
		for i := range scores {
			scores[i] = Mem{Base: at, Disp: i * scoresRow}
		}
		CMPQ(left, U8(count))
		JLT(LabelRef(label + "_done"))
		Label(label)
		body(scores)
		ADDQ(U32(count*scoresRow), at)
		SUBQ(U8(count), left)
		CMPQ(left, U8(count))
		JGE(LabelRef(label))
		Label(label + "_done")
	}
}

// raise moves the peak up to the highest score. It passes over a NaN, as a maximum with one gives its first operand here.
func (w *weigher) raise(scores []Mem) {
	for i, score := range scores {
		w.Mul(score, w.scale, w.Registers[i])
		w.Max(w.peak, w.Registers[i], w.Registers[i])
	}
	w.fold(w.Max, w.Registers[:len(scores)])
	w.Move(w.Registers[0], w.peak)
}

// fold combines a power of two of registers into the first.
func (w *weigher) fold(combine func(...Op), values []Register) {
	for n := len(values) / 2; n > 0; n /= 2 {
		for i := range n {
			combine(values[i+n], values[i], values[i])
		}
	}
}

// weigh replaces each score by exp(score − peak), as 2ⁿ·eʳ. At the lowest argument, n is −127, whose power has the bits of 0.
func (w *weigher) weigh(scores []Mem) {
	const lowest, rounder = -88, 0x1.8p23 + 127
	x, power, sum, shared := w.Registers[:4], w.Registers[4:8], w.Registers[8:12], w.Registers[12]
	each := func(step func(i int)) {
		for i := range scores {
			step(i)
		}
	}
	with := func(v float64, step func(i int)) {
		w.Move(w.constant(v), shared)
		each(step)
	}
	each(func(i int) { w.Mul(scores[i], w.scale, x[i]) })
	each(func(i int) { w.Sub(w.peak, x[i], x[i]) })
	with(lowest, func(i int) { w.Max(x[i], shared, x[i]) })
	each(func(i int) { w.Move(w.constant(rounder), power[i]) })
	with(math.Log2E, func(i int) { w.MulAdd(shared, x[i], power[i]) })
	with(rounder, func(i int) { w.Sub(shared, power[i], sum[i]) })
	high := float64(float32(math.Ln2))
	for _, part := range []float64{high, math.Ln2 - high} {
		with(part, func(i int) { w.MulSub(shared, sum[i], x[i]) })
	}
	terms := vector.ExpTerms()
	each(func(i int) { w.Move(w.constant(terms[len(terms)-1]), sum[i]) })
	for term := len(terms) - 2; term >= 0; term-- {
		with(terms[term], func(i int) { VFMADD213PS(shared, x[i], sum[i]) })
	}
	each(func(i int) { VPSLLD(U8(23), power[i], power[i]) })
	each(func(i int) { w.Mul(power[i], sum[i], sum[i]) })
	each(func(i int) { w.Move(sum[i], scores[i]) })
	w.fold(w.Add, sum[:len(scores)])
	w.Add(sum[0], w.total, w.total)
	if len(scores) == keysAtOnce {
		for line := range 4 {
			PREFETCHT1(Mem{Base: w.ahead, Disp: 64 * line})
		}
		ADDQ(vec.Arg("aheadStep"), w.ahead)
	}
}
