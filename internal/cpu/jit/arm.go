package jit

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/a64"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/vector"
)

// What the general registers hold. The first three come from call.
const (
	armBlock = iota
	armScalars
	armFrame
	armColumn
	armLeft // the columns from this one on
	armRowsLeft
	armAddress // the rest are scratch
	armWord
	armShift
	armByte = 26
)

// armPointers leaves out x18, which is the system's, and those from x27 on, which are Go's.
var armPointers = [op.MaxOperands]int{9, 10, 11, 12, 13, 14, 15, 16, 17, 19, 20, 21, 22, 23, 24, 25}

// The last vector registers are scratch.
const (
	armScratch = 29 + iota
	armSecond
	armThird
)

const armBytes = 16 // in a vector

// arm is the target for NEON. The pointer of each dense operand moves along its row.
type arm struct {
	armAssembler
	loop  *Loop
	shape string // of the lanes
}

func newARM(l *Loop) *arm { return &arm{loop: l, shape: a64.Shape(l.Lane.Size())} }

func (a *arm) lanes() int     { return armBytes / a.loop.Lane.Size() }
func (a *arm) registers() int { return armScratch }
func (a *arm) slots() int     { return frameBytes / slotBytes }

func (a *arm) check() error {
	for i, o := range a.loop.Operands {
		if o.Type != op.Invalid && !a.converts(o.Type, a.loop.stores(i)) {
			return fmt.Errorf("has no instruction between %v and the compute type", o.Type)
		}
	}
	return nil
}

// converts reports whether the lanes can be loaded from a type, or stored as it.
func (a *arm) converts(t op.DType, store bool) bool {
	lane := a.loop.Lane
	switch {
	case t == op.Bit:
		return true
	case !lane.IsFloat():
		return !t.IsFloat()
	case t.Size() > lane.Size():
		return false
	case t == op.Int64 || t == op.Uint64:
		return !store
	default:
		return t != op.BFloat16 || lane == vector.Float32 || !store
	}
}

func (a *arm) field(to int, offset uintptr, index int) {
	a.do("ldr", to, armBlock, int(offset)+8*index)
}

// eachOperand visits the operands, with the bytes that their pointers move for each column.
func (a *arm) eachOperand(visit func(i, pointer, bytes int)) {
	for i, o := range a.loop.Operands {
		if o.Type == op.Bit || o.Type != op.Invalid && o.Single {
			visit(i, armPointers[i], 0)
		} else if o.Type != op.Invalid {
			visit(i, armPointers[i], o.Type.Size())
		}
	}
}

func (a *arm) function(body func()) []byte {
	a.eachOperand(func(i, pointer, _ int) { a.field(pointer, unsafe.Offsetof(Block{}.Ptr), i) })
	a.field(armRowsLeft, unsafe.Offsetof(Block{}.Rows), 0)
	body()
	return a.finish()
}

func (a *arm) eachRow(body func()) {
	top := len(a.code)
	a.do("movz", armColumn, 0)
	a.field(armLeft, unsafe.Offsetof(Block{}.Cols), 0)
	body()
	for i, o := range a.loop.Operands {
		if o.Type == op.Bit && a.loop.stores(i) {
			a.clearSpareBits(i)
		}
	}
	a.do("subs number", armRowsLeft, armRowsLeft, 1)
	a.skip("b.eq", func() {
		a.eachOperand(func(i, pointer, bytes int) {
			a.field(armWord, unsafe.Offsetof(Block{}.RowBytes), i)
			a.do("add", pointer, pointer, armWord)
			if bytes > 0 {
				a.do("sub scaled", pointer, pointer, armColumn, bits.TrailingZeros(uint(bytes)))
			}
		})
		a.jumpBack("b.al", top)
	})
}

func (a *arm) while(n int, before, body, after func()) {
	step := n * a.lanes()
	a.do("cmp", armLeft, step)
	a.skip("b.lo", func() {
		before()
		top := len(a.code)
		body()
		a.eachOperand(func(_, pointer, bytes int) {
			if bytes > 0 {
				a.do("add number", pointer, pointer, step*bytes)
			}
		})
		a.do("add number", armColumn, armColumn, step)
		a.do("sub number", armLeft, armLeft, step)
		a.do("cmp", armLeft, step)
		a.jumpBack("b.hs", top)
		after()
	})
}

func (a *arm) ifTail(body func()) {
	a.do("cmp", armLeft, 0)
	a.skip("b.eq", body)
}

func (a *arm) ifAnyLess(pairs [][2]location, body func()) {
	a.do("movi.16b", armThird, 0)
	for _, pair := range pairs {
		a.compare(pair[0], vector.Less, pair[1])
		a.do("orr.16b", armThird, armThird, armScratch)
	}
	a.do("umaxp.4s", armThird, armThird, armThird)
	a.do("umov.d", armWord, armThird, 0)
	a.do("cmp", armWord, 0)
	a.skip("b.eq", body)
}

// loadLanes loads a constant, given the bits of each lane.
func (a *arm) loadLanes(to int, lane func(i int) uint64) {
	var bytes []byte
	for i := range a.lanes() {
		bytes = append(bytes, binary.LittleEndian.AppendUint64(nil, lane(i))[:a.loop.Lane.Size()]...)
	}
	a.loadConstant(to, [armBytes]byte(bytes))
}
