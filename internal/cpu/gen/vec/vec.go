// Package vec lets one generator write a kernel for AVX2 and AVX-512, in
// float32 and float64, with its arguments in a struct.
package vec

import (
	"fmt"
	"log"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// A Unit is an instruction set with an element type. Its instructions take
// their operands in the assembler's order.
type Unit struct {
	Suffix    string // of a kernel's name
	Bytes     int    // in a vector
	Size      int    // bytes in an element
	Registers []Register

	Move, Broadcast, Add, Sub, Mul, Div, Max, MulAdd, MulSub func(...Op)
}

// The units. MulSub subtracts the product from its last operand.
var (
	Float32AVX2   = newUnit(32, 4)
	Float32AVX512 = newUnit(64, 4)
	Float64AVX2   = newUnit(32, 8)
	Float64AVX512 = newUnit(64, 8)
)

func newUnit(bytes, size int) *Unit {
	u := &Unit{
		Move: VMOVUPS, Broadcast: VBROADCASTSS, Add: VADDPS, Sub: VSUBPS, Mul: VMULPS, Div: VDIVPS, Max: VMAXPS,
		MulAdd: VFMADD231PS, MulSub: VFNMADD231PS,
	}
	if size == 8 {
		u = &Unit{
			Move: VMOVUPD, Broadcast: VBROADCASTSD, Add: VADDPD, Sub: VSUBPD, Mul: VMULPD, Div: VDIVPD, Max: VMAXPD,
			MulAdd: VFMADD231PD, MulSub: VFNMADD231PD,
		}
	}
	u.Bytes, u.Size = bytes, size
	isa, spec, count := "AVX2", S256, 16
	if u.Wide() {
		isa, spec, count = "AVX512", S512, 32
	}
	u.Suffix = fmt.Sprint("Float", 8*size, isa)
	for i := range count {
		u.Registers = append(u.Registers, LookupPhysical(KindVector, Index(i), spec))
	}
	return u
}

// Wide reports whether the unit is AVX-512.
func (u *Unit) Wide() bool { return u.Bytes == 64 }

// Lanes is the number of elements in a vector.
func (u *Unit) Lanes() int { return u.Bytes / u.Size }

// Low returns the first 128 bits of a vector register.
func Low(r Register) Register { return LookupPhysical(KindVector, r.(Physical).PhysicalIndex(), S128) }

// Zero clears a register.
func (u *Unit) Zero(r Register) { VXORPS(Low(r), Low(r), Low(r)) }

// ReLU clamps r below at zero, and keeps a NaN.
func (u *Unit) ReLU(r, zero Register) { u.Max(r, zero, r) }

// Splat fills a register with the low 32 bits of a general one.
func (u *Unit) Splat(from GPVirtual, r Register) {
	if u.Wide() {
		VPBROADCASTD(from.As32(), r)
		return
	}
	VMOVD(from.As32(), Low(r))
	VPBROADCASTD(Low(r), r)
}

// Begin starts the file. The kernels' argument types are those of a Go file that imports nothing but unsafe.
func Begin(argumentsFile string) {
	Package(argumentsFile)
	ConstraintExpr("!noasm")
}

// Kernel starts a function that takes one struct by value, so that nothing
// escapes when it is called through a table.
func (u *Unit) Kernel(name, argumentType string) {
	TEXT(name+u.Suffix, 0, "func(p "+argumentType+")")
}

// End ends a kernel.
func End() {
	VZEROUPPER()
	RET()
}

// Arg is the address of a field of the kernel's argument.
func Arg(path ...string) Mem {
	field := Param("p")
	for _, name := range path {
		field = field.Field(name)
	}
	basic, err := field.Resolve()
	if err != nil {
		log.Fatal(err)
	}
	return basic.Addr
}

// LoadArg returns a new register that holds a 64-bit field of the kernel's argument.
func LoadArg(path ...string) GPVirtual {
	r := GP64()
	MOVQ(Arg(path...), r)
	return r
}

// SkipUnless emits body so that it runs only if a boolean field of the argument is set.
func SkipUnless(label string, flag Mem, body func()) {
	CMPB(flag, U8(0))
	JEQ(LabelRef(label))
	body()
	Label(label)
}

// SkipIfNil emits body so that it runs only if a register is not zero.
func SkipIfNil(label string, pointer Register, body func()) {
	TESTQ(pointer, pointer)
	JZ(LabelRef(label))
	body()
	Label(label)
}

// Repeat emits a loop that counts a positive register down to zero.
func Repeat(label string, count Register, body func()) {
	Label(label)
	body()
	DECQ(count)
	JNZ(LabelRef(label))
}
