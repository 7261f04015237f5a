package main

import (
	"fmt"

	"github.com/tenon/tenon/internal/cpu/a64"
	"github.com/tenon/tenon/internal/cpu/gen/neon"
)

// A neonTile is a kernel for a strip. It leaves all prefetching to the hardware.
type neonTile struct {
	*neon.File
	neon.Block
	math neonArithmetic
}

// The general registers of a tile.
const (
	tileFlags = 1 + iota
	tileLastLanes
	tileColumn // in bytes of sums
	tileB
	tileBStep
	tileBOffset
	tileAStep
	tileAlong // in the rows of A
	tileSteps
	tileCount
	tileStride
	tileAddress
	tileEdge // walks the lanes of a ragged vector
)

func (t neonTile) write() {
	t.Go("MOVWU %s, R%d", t.Field("flags"), tileFlags)
	t.Get(tileColumn, "column")
	t.Get(tileBOffset, "bOffset")
	t.Get(tileBStep, "bStep")
	t.Get(tileAStep, "aStep")
	t.Get(tileCount, "tiles")
	t.Set(tileLastLanes, t.math.Lanes())
	t.when("ragged", func() { t.Get(tileLastLanes, "lastLanes") })
	t.Get(tileStride, "aRow")
	t.File.Rows(t.aRows(), "a", tileStride)
	t.Repeat(tileCount, func() {
		t.accumulate()
		t.finish()
		t.AddField(tileBOffset, "bPanel")
		t.Advance(t.Vectors*neon.Bytes, tileColumn)
	})
	t.Go("MOVD R%d, %s", tileColumn, t.Field("column"))
	t.Go("MOVD R%d, %s", tileBOffset, t.Field("bOffset"))
}

func (t neonTile) aRows() []int { return neon.RowRegisters(t.Block.Rows) }

func (t neonTile) when(flag string, body func()) {
	t.Go("TST $const_%s, R%d", flag, tileFlags)
	t.Skip("BEQ", body)
}

func (t neonTile) accumulate() {
	t.Clear(t.Block)
	t.Get(tileB, "b")
	t.Add(tileB, tileB, tileBOffset)
	t.Get(tileSteps, "steps")
	t.Set(tileAlong, 0)
	if t.math.alpha != "" {
		t.when("ragged", func() { t.singleSteps(true) })
	}
	// Where A's words are adjacent, one load serves a step for each lane.
	t.Go("CMP $%d, R%d", t.math.Size, tileAStep)
	t.Skip("BNE", func() {
		t.While(tileSteps, t.math.Lanes(), func() {
			t.loadA("ldr.q")
			for lane := range t.math.Lanes() {
				t.step(lane, false)
			}
			t.Advance(neon.Bytes, tileAlong)
		})
	})
	t.singleSteps(false)
}

// singleSteps takes all the steps that are left.
func (t neonTile) singleSteps(ragged bool) {
	t.IfSet(tileSteps, func() {
		t.Repeat(tileSteps, func() {
			t.loadA(t.math.Load())
			t.step(0, ragged)
			t.Add(tileAlong, tileAlong, tileAStep)
		})
	})
}

func (t neonTile) loadA(load string) {
	for i, row := range t.aRows() {
		t.Do(load+" indexed", i, row, tileAlong)
	}
}

func (t neonTile) step(lane int, ragged bool) {
	for vector := range t.Vectors {
		if ragged && vector == t.Vectors-1 {
			t.moveLanes("ld", t.Spare(vector), tileB)
		} else {
			t.Do("ldr.q", t.Spare(vector), tileB, vector*neon.Bytes)
		}
		t.math.multiply(t, vector, t.Spare(vector), lane)
	}
	t.Add(tileB, tileB, tileBStep)
}

// moveLanes loads ("ld") or stores ("st") the ragged last vector of a row, as NEON has no masks.
func (t neonTile) moveLanes(direction string, v, row int) {
	width, done := a64.Width(t.math.Size), t.NewLabel()
	t.Go("ADD $%d, R%d, R%d", (t.Vectors-1)*neon.Bytes, row, tileEdge)
	t.Do(direction+"r"+width+" advancing", v, tileEdge, t.math.Size)
	for lane := 1; lane < t.math.Lanes()-1; lane++ {
		t.Go("TBZ $%d, R%d, %s", 2-lane, tileLastLanes, done) // Bit 1 says two lanes or three, and then bit 0 three.
		t.Do(direction+"1"+width+" advancing", v, lane, tileEdge)
	}
	t.Label(done)
}

// eachPlace visits the sums, with a function that moves a vector to or from their place in a matrix.
func (t neonTile) eachPlace(matrix string, visit func(sum int, move func(direction string, v int))) {
	t.Get(tileAddress, matrix)
	t.Add(tileAddress, tileAddress, tileColumn)
	t.Get(tileStride, matrix+"Row")
	t.Each(func(sum, row, vector int) {
		if row > 0 && vector == 0 {
			t.Add(tileAddress, tileAddress, tileStride)
		}
		visit(sum, func(direction string, v int) {
			whole := func() { t.Do(direction+"r.q", v, tileAddress, vector*neon.Bytes) }
			if vector < t.Vectors-1 {
				whole()
				return
			}
			wholeBit, done := map[int]int{2: 1, 4: 2}[t.math.Lanes()], t.NewLabel()
			t.Skip(fmt.Sprintf("TBNZ $%d, R%d,", wholeBit, tileLastLanes), func() {
				t.moveLanes(direction, v, tileAddress)
				t.Go("B %s", done)
			})
			whole()
			t.Label(done)
		})
	})
}

// finish takes the sums through the epilogue in the order of the flags, and stores them.
func (t neonTile) finish() {
	operand := t.Spare(0)
	add := func(flag, matrix string) {
		t.when(flag, func() {
			t.eachPlace(matrix, func(sum int, move func(string, int)) {
				move("ld", operand)
				t.Do(t.math.Plus, sum, sum, operand)
			})
		})
	}
	if t.math.name == "Quads" {
		t.when("removeOffset", t.removeOffset)
	}
	add("addPartial", "partial")
	if t.math.alpha != "" {
		t.when("scale", func() {
			t.Go("ADD $strip_%s, R0, R%d", t.math.alpha, tileAddress)
			t.Do("ld1r"+t.math.Shape(), operand, tileAddress)
			t.Each(func(sum, _, _ int) { t.Do("fmul"+t.math.Shape(), sum, sum, operand) })
		})
	}
	add("addBias", "bias")
	add("addResidual", "residual")
	t.when("rectify", func() { t.Rectify(t.Block, t.math.Number) })
	add("addOld", "c")
	t.eachPlace("c", func(sum int, move func(string, int)) { move("st", sum) })
}

func (t neonTile) removeOffset() {
	t.Get(tileAddress, "offsets")
	t.Add(tileAddress, tileAddress, tileBOffset)
	t.Each(func(sum, row, vector int) {
		if row == 0 {
			t.Do("ldr.q", vector, tileAddress, vector*neon.Bytes)
		}
		t.Do("sub.4s", sum, sum, vector)
	})
}
