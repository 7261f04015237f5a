package jit

import (
	"errors"
	"slices"

	"github.com/tenon/tenon/internal/vector"
)

// A column says which elements of a row a load or a store takes.
type column struct {
	vectors int  // past the loop's position
	tail    bool // only those before the end of the row
}

// A target encodes for one kind of CPU. Any location may be in memory, and a
// result may share the location of any argument.
type target interface {
	// check returns what the target lacks for its loop, if anything.
	check() error
	lanes() int
	// The allocator may use this many registers and slots.
	registers() int
	slots() int

	// function wraps all the code, and returns it with its constants, or nil if it is too long.
	function(body func()) []byte
	eachRow(body func())
	// while repeats body as long as the row has n whole vectors left. It runs before
	// and after only if it runs body.
	while(n int, before, body, after func())
	ifTail(body func())
	// ifAnyLess runs body if some lane of a pair's first is less than that of its second.
	ifAnyLess(pairs [][2]location, body func())

	move(dst, src location)
	compute(o vector.Op, imm uint64, dst location, args ...location)
	// swap exchanges lanes that are a power of two apart.
	swap(dst, src location, distance int)
	scalar(dst location, index int)
	load(dst location, operand int, at column)
	store(operand int, src location, at column)
	storeLane(operand int, src location)
	prefetch(operand int, at column)
}

type generator struct {
	*allocation
	target
}

func generate(t target, l *Loop) ([]byte, error) {
	if err := t.check(); err != nil {
		return nil, err
	}
	g := generator{allocate(l, t.registers()), t}
	if g.allocation.slots > t.slots() {
		return nil, errors.New("needs fewer values to be live at once")
	}
	code := t.function(func() {
		g.instructions(perCall, 1, false)
		t.eachRow(g.row)
	})
	if code == nil {
		return nil, errors.New("needs a shorter program")
	}
	return code, nil
}

func (g generator) row() {
	g.instructions(perRow, 1, false)
	g.startFolds(0, 1)
	if g.unroll > 1 {
		g.while(g.unroll, func() { g.startFolds(1, g.unroll) }, func() { g.vectors(g.unroll, false) }, g.joinFolds)
	}
	g.while(1, func() {}, func() { g.vectors(1, false) }, func() {})
	g.ifTail(func() { g.vectors(1, true) })
	for i, out := range g.folds {
		sum, other := g.soFar(i, 0), g.at(out.Value, 0)
		for distance := g.lanes() / 2; distance > 0; distance /= 2 {
			g.swap(other, sum, distance)
			g.fold(out.Fold, sum, other)
		}
		g.storeLane(out.Operand, sum)
	}
}

// instructions emits a level's instructions, with those of several copies in turn.
func (g generator) instructions(at level, copies int, tail bool) {
	emit := func(values []vector.Value) {
		for _, v := range values {
			for unrolled := range copies {
				g.instruction(v, column{unrolled, tail})
			}
		}
	}
	rest := g.order[at]
	for _, d := range g.Detours {
		first, _ := slices.BinarySearch(rest, d.First)
		end, _ := slices.BinarySearch(rest, d.End)
		if at != perVector || first == end {
			continue
		}
		emit(rest[:first])
		pairs := make([][2]location, copies)
		for i := range pairs {
			pairs[i] = [2]location{g.at(d.Limit, i), g.at(d.Size, i)}
		}
		g.ifAnyLess(pairs, func() { emit(rest[first:end]) })
		rest = rest[end:]
	}
	emit(rest)
}

func (g generator) instruction(v vector.Value, at column) {
	in, dst := g.Code[v], g.at(v, at.vectors)
	var args []location
	for _, arg := range g.args(v) {
		args = append(args, g.at(arg, at.vectors))
	}
	switch {
	case in.Op == vector.Input:
		g.load(dst, int(in.Imm), at)
	case in.Op == vector.Scalar:
		g.scalar(dst, int(in.Imm))
	case in.Op == vector.Const:
		g.move(dst, location{kind: inConstants, bits: in.Imm})
	case in.Op == vector.Within && !at.tail:
		g.move(dst, args[0])
	default:
		g.compute(in.Op, in.Imm, dst, args...)
	}
}

func (g generator) vectors(copies int, tail bool) {
	for i, o := range g.Operands {
		for unrolled := 0; o.Prefetch && unrolled < copies; unrolled++ {
			g.prefetch(i, column{unrolled, tail})
		}
	}
	g.instructions(perVector, copies, tail)
	for _, out := range g.Outputs {
		for unrolled := 0; out.Fold == nil && unrolled < copies; unrolled++ {
			g.store(out.Operand, g.at(out.Value, unrolled), column{unrolled, tail})
		}
	}
	for i, out := range g.folds {
		for unrolled := range copies {
			g.fold(out.Fold, g.soFar(i, unrolled), g.at(out.Value, unrolled))
		}
	}
}

func (g generator) startFolds(from, to int) {
	for i, out := range g.folds {
		for unrolled := from; unrolled < to; unrolled++ {
			g.move(g.soFar(i, unrolled), g.at(g.Code[out.Value].Args[1], 0))
		}
	}
}

func (g generator) joinFolds() {
	for i, out := range g.folds {
		for n := g.unroll; n > 1; n = (n + 1) / 2 {
			for j := range n / 2 {
				g.fold(out.Fold, g.soFar(i, j), g.soFar(i, n-1-j))
			}
		}
	}
}

func (g generator) fold(f *Fold, soFar, x location) {
	g.compute(f.Op, 0, soFar, x, soFar)
	if f.NaNWins {
		g.compute(vector.Select, uint64(vector.NotEqual), soFar, x, x, x, soFar)
	}
}
