// Package amx multiplies matrices of bfloat16 or bytes on Intel's matrix unit, for the families that have algorithms for it.
//
// The unit has eight tiles of 16 rows by 64 bytes. A line is a row of A or a column of B, a strip is 16 lines, and a
// step is 64 bytes along K. A tile of A has one step of a line in each row. A tile of B is the transpose of
// that, in 32-bit words. A [Unit] multiplies operands that lie so, and a [Product] adds the blocking and the threads.
//
// Below the level host.AMX, portable Go does the unit's work, slowly. That lets any processor test all but the kernels.
package amx

import (
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

const (
	// Side is the lines in a strip, and the rows of a tile.
	Side = 16
	// StepBytes is the size of a tile's row.
	StepBytes = 64

	tileBytes = Side * StepBytes
	wordBytes = 4
)

// From returns the operand from a line on, which must start a strip, and from a step on.
func (t Tiles) From(line, step int) Tiles {
	t.First = unsafe.Add(t.First, line/Side*t.Strip+step*t.Step)
	return t
}

// InRows places an A whose rows are so many bytes apart.
func InRows(first unsafe.Pointer, row int) Tiles { return Tiles{first, row, StepBytes, Side * row} }

// From returns the sums from a row and a column on. Nil sums stay nil.
func (s Sums) From(row, column int) Sums {
	if s.First != nil {
		s.First = unsafe.Add(s.First, row*s.Row+column*wordBytes)
	}
	return s
}

// part returns one of so many nearly equal runs of the region's rows.
func (r Region) part(i, parts int) Region {
	first := i * r.Rows / parts
	r.First, r.Rows = r.First+uintptr(first*r.Row), (i+1)*r.Rows/parts-first
	return r
}

// spreadOver returns a fetcher that covers the region in at most so many steps, if it has no more rows than that.
func (r Region) spreadOver(steps int) fetcher {
	const mostPerStep = 12 * StepBytes // More would only fill the queue of misses, and stall the tiles' loads.
	if r.Rows == 0 {
		return fetcher{}
	}
	return fetcher{Region: r, done: 0, perStep: min(op.CeilDiv(r.Bytes, max(steps/r.Rows, 1)), mostPerStep)}
}

// kernels has those for runs across and for runs down, each for blocks of 1×1, 1×2, 2×1 and 2×2 tiles.
type kernels [2][4]func(run)

// A Unit multiplies an A of one type by B, which has bfloat16 if A has, and otherwise int8.
type Unit struct{ kernels *kernels }

// NewUnit returns the unit for an A of bfloat16, int8 or uint8.
func NewUnit(isa host.ISA, a op.DType) Unit {
	if isa == host.AMX {
		return Unit{hardwareKernels(a)}
	}
	return Unit{portableKernels(a)}
}

// A Job sets To to From + A·B, where a nil From stands for zeros. It reads and writes whole tiles. Lines past the
// last may hold anything, as they only reach sums past the last. Both operands must have zeros past the end of K.
//
// With bfloat16, subnormal inputs and sums count as zero.
type Job struct {
	A, B                 Tiles
	From, To             Sums
	Rows, Columns, Steps int // Each is positive.
	// Down keeps two strips of B in the L1 cache while all of A passes. Otherwise it is the other way round.
	Down bool
	// Ahead is prefetched into the L2 cache meanwhile.
	Ahead [2]Region
}

// Multiply does a job. Go cannot pre-empt it within a pair of strips.
func (u Unit) Multiply(j *Job) {
	const pair = 2 * Side
	r := run{steps: j.Steps, bNext: 2 * j.B.Strip, sumsNext: pair * wordBytes, fromNext: pair * wordBytes}
	held, passing, way := op.CeilDiv(j.Rows, Side), op.CeilDiv(j.Columns, Side), 0
	if j.Down {
		held, passing, way = passing, held, 1
		r.aNext, r.bNext, r.sumsNext, r.fromNext = 2*j.A.Strip, 0, pair*j.To.Row, pair*j.From.Row
	}
	runs := op.CeilDiv(held, 2)
	for i := range runs {
		for done := 0; done < passing; {
			rows, columns, row, column := min(held-2*i, 2), min(passing-done, 2), i*pair, done*Side
			r.blocks, r.ahead = (passing-done)/columns, [2]fetcher{}
			for f := 0; f < len(r.ahead) && done == 0; f++ {
				r.ahead[f] = j.Ahead[f].part(i, runs).spreadOver(r.blocks * r.steps)
			}
			if done += r.blocks * columns; j.Down {
				rows, columns, row, column = columns, rows, column, row
			}
			r.a, r.b, r.from, r.to = j.A.From(row, 0), j.B.From(column, 0), j.From.From(row, column), j.To.From(row, column)
			u.kernels[way][2*(rows-1)+columns-1](r)
		}
	}
}
