package jit

import (
	"fmt"
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/vector"
)

// What the general registers hold. rax and rcx are scratch.
const (
	blockRegister   = rdi
	scalarsRegister = rsi // until the first row
	columnRegister  = rsi
	frameRegister   = rdx
	leftRegister    = r8 // the columns from this one on
	addressRegister = r9
)

var pointerRegisters = []int{rbx, 10, 11, 12, 13, 14, 15}

// The frame: pointers that found no register, then a slot for each of these, then the allocator's.
const (
	rowsLeftAt  = op.MaxOperands * 8
	tailBytesAt = rowsLeftAt + slotBytes
	tailMasksAt = tailBytesAt + slotBytes
	slotsAt     = tailMasksAt + slotBytes
)

// The mask registers of AVX-512.
const (
	tailMask    = 1
	scratchMask = 2
)

// x86 is the target for AVX2 and AVX-512. The last two vector registers are its scratch.
type x86 struct {
	assembler
	loop            *Loop
	bytes           int // in a vector
	scratch, second int
	suffix          string // of float instructions
	pointers        [op.MaxOperands]operand
}

func newX86(isa host.ISA, l *Loop) *x86 {
	x := &x86{loop: l, bytes: 32, scratch: 14, second: 15, suffix: "pd"}
	if isa >= host.AVX512 {
		x.evex, x.bytes, x.scratch, x.second = true, 64, 30, 31
	}
	if l.Lane == vector.Float32 {
		x.suffix = "ps"
	}
	free := pointerRegisters
	for _, single := range []bool{false, true} {
		for i, o := range l.Operands {
			if o.Type == op.Invalid || o.Single != single {
				continue
			}
			if x.pointers[i] = memoryAt(frameRegister, 8*i); len(free) > 0 {
				x.pointers[i], free = register(free[0]), free[1:]
			}
		}
	}
	return x
}

func (x *x86) lanes() int     { return x.bytes / x.loop.Lane.Size() }
func (x *x86) registers() int { return x.scratch }
func (x *x86) slots() int     { return (frameBytes - slotsAt) / slotBytes }

func (x *x86) check() error {
	if !x.evex && !x.loop.Lane.IsFloat() {
		return fmt.Errorf("needs %v for integer arithmetic", host.AVX512)
	}
	for i, o := range x.loop.Operands {
		if o.Type != op.Invalid && !x.converts(o.Type, x.loop.stores(i)) {
			return fmt.Errorf("has no instruction between %v and the compute type", o.Type)
		}
	}
	return nil
}

// converts reports whether the lanes can be loaded from a type, or stored as it.
func (x *x86) converts(t op.DType, store bool) bool {
	lane := x.loop.Lane
	switch {
	case t == op.Bit:
		return x.lanes() >= 8
	case !lane.IsFloat():
		return !t.IsFloat()
	case t.Size() > lane.Size():
		return false
	case t == op.Int64 || t == op.Uint64:
		return x.evex && !store
	case t == op.Uint32:
		return x.evex || store
	default:
		return t != op.BFloat16 || lane == vector.Float32 || !store
	}
}

func blockField(offset uintptr, index int) operand {
	return memoryAt(blockRegister, int(offset)+8*index)
}

var (
	rowsField = blockField(unsafe.Offsetof(Block{}.Rows), 0)
	colsField = blockField(unsafe.Offsetof(Block{}.Cols), 0)
	rowsLeft  = memoryAt(frameRegister, rowsLeftAt)
)

func (x *x86) moveGeneral(dst, src operand) {
	if !dst.memory {
		x.general("mov", src, dst.base)
		return
	}
	x.general("mov", src, rax)
	x.general("mov to", dst, rax)
}

func (x *x86) function(body func()) []byte {
	for i, o := range x.loop.Operands {
		if o.Type != op.Invalid {
			x.moveGeneral(x.pointers[i], blockField(unsafe.Offsetof(Block{}.Ptr), i))
		}
	}
	x.moveGeneral(rowsLeft, rowsField)
	x.makeTailMasks()
	body()
	return x.finish()
}

func (x *x86) eachRow(body func()) {
	top := len(x.code)
	x.general("mov number", register(columnRegister), 0)
	x.general("mov", colsField, leftRegister)
	body()
	x.general("sub number", rowsLeft, 1)
	x.skip(ifZero, func() {
		for i, o := range x.loop.Operands {
			if step, p := blockField(unsafe.Offsetof(Block{}.RowBytes), i), x.pointers[i]; p.memory {
				x.general("mov", step, rax)
				x.general("add to", p, rax)
			} else if o.Type != op.Invalid {
				x.general("add", step, p.base)
			}
		}
		x.jumpAlways(top)
	})
}

func (x *x86) while(n int, before, body, after func()) {
	step := n * x.lanes()
	x.general("cmp number", register(leftRegister), step)
	x.skip(ifBelow, func() {
		before()
		top := len(x.code)
		body()
		x.general("add number", register(columnRegister), step)
		x.general("sub number", register(leftRegister), step)
		x.general("cmp number", register(leftRegister), step)
		x.jumpBack(ifNotBelow, top)
		after()
	})
}

func (x *x86) ifTail(body func()) {
	x.general("cmp number", register(leftRegister), 0)
	x.skip(ifZero, body)
}

func (x *x86) ifAnyLess(pairs [][2]location, body func()) {
	x.general("mov number", register(rcx), 0)
	for _, pair := range pairs {
		x.maskToRAX(x.compare(pair[0], vector.Less, pair[1]))
		x.general("add", register(rax), rcx)
	}
	x.skip(ifZero, body)
}

// makeTailMasks sets the mask of the lanes in a row's last, partial vector. AVX2
// has one in the frame for elements of 4 bytes, and one for those of 8.
func (x *x86) makeTailMasks() {
	x.general("mov", colsField, rcx)
	x.general("and number", register(rcx), x.lanes()-1)
	if x.evex {
		x.general("mov number", register(rax), -1)
		x.encode(instruction{name: "bzhi", reg: rax, rm: register(rax), with: rcx})
		x.encode(instruction{name: "kmovw", reg: tailMask, rm: register(rax)})
		return
	}
	x.broadcastGeneral(x.scratch, rcx)
	for _, size := range []int{4, 8} {
		numbers := make([]byte, x.bytes)
		for at := 0; at < x.bytes; at += 4 {
			numbers[at] = byte(at / size)
		}
		x.three("vpcmpgtd", x.second, x.scratch, x.constant(numbers...))
		x.two("vmovups to", x.bytes, x.second, x.tailMaskOf(size))
	}
}

func (x *x86) tailMaskOf(size int) operand {
	return memoryAt(frameRegister, tailMasksAt+size/8*x.bytes)
}

func (x *x86) broadcastGeneral(dst, src int) {
	x.two("vmovd", 16, dst, register(src))
	x.two("vpbroadcastd", x.bytes, dst, register(dst))
}
