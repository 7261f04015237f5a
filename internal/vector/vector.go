// Package vector is a small set of vector instructions that every CPU has, and
// the elementary functions written in them. A row of expr's table gives its CPU
// code in these terms, and a CPU needs only an encoder for them.
package vector

import "math"

// A Lane is the type of each element of a vector.
type Lane uint8

// The lane types.
const (
	Float32 Lane = iota
	Float64
	Int64
	Uint64
)

// IsFloat reports whether the lanes hold floats.
func (l Lane) IsFloat() bool { return l <= Float64 }

// Size is the number of bytes in a lane.
func (l Lane) Size() int {
	if l == Float32 {
		return 4
	}
	return 8
}

// An Op is an instruction on the arguments a, b, c and d. Those after Min and
// before And are for floats alone.
type Op uint8

// The instructions.
const (
	Input  Op = iota // of operand Imm
	Scalar           // number Imm
	Const            // with the bits Imm
	Add
	Sub
	Mul
	Max // a if a > b, else b
	Min // a if a < b, else b
	Div
	MulAdd // a·b + c, rounded once
	Sqrt
	Trunc
	Scale // a·2^b, for a whole b
	And
	Or
	Xor
	AddBits    // as integers
	ShiftLeft  // by Imm bits
	ShiftRight // by Imm bits, bringing in zeros
	Select     // c if a and b meet the condition Imm, else d
	Within     // a in the lanes before the end of the row, and b past it
)

// Arity is the number of arguments.
func (o Op) Arity() int {
	switch o {
	case Input, Scalar, Const:
		return 0
	case Sqrt, Trunc, ShiftLeft, ShiftRight:
		return 1
	case MulAdd:
		return 3
	case Select:
		return 4
	default:
		return 2
	}
}

// A Condition compares two lanes. NaN meets only NotEqual.
type Condition uint8

// The conditions.
const (
	Less Condition = iota
	LessEqual
	Equal
	NotEqual
)

// A Value is the position of the instruction that gives it.
type Value int

// An Instr is one instruction.
type Instr struct {
	Op   Op
	Args [4]Value
	Imm  uint64
}

// A Builder collects instructions, without repeats. Some may end up unused.
type Builder struct {
	Lane    Lane
	Code    []Instr
	Detours []Detour

	hasScale bool
	known    map[Instr]Value
	angles   map[Value]angle
	spans    map[Value]span
	rounded  map[Value]Value // the small argument of each result of Round that has one
}

// A Detour is a stretch of Code, from First up to End, whose values matter only
// in the lanes where Limit < Size. That is rare, so it pays to jump over it.
type Detour struct {
	First, End  Value
	Limit, Size Value
}

// detour adds instructions whose results the caller takes only through If(limit, Less, size, …).
func (b *Builder) detour(limit, size Value, emit func()) {
	first := Value(len(b.Code))
	emit()
	b.Detours = append(b.Detours, Detour{first, Value(len(b.Code)), limit, size})
	for _, in := range b.Code[first:] {
		if in.Op != Const {
			delete(b.known, in)
		}
	}
}

// NewBuilder returns a builder for a CPU with or without the Scale instruction.
func NewBuilder(lane Lane, hasScale bool) *Builder {
	return &Builder{Lane: lane, hasScale: hasScale, known: map[Instr]Value{}, angles: map[Value]angle{}, spans: map[Value]span{}, rounded: map[Value]Value{}}
}

// Emit adds an instruction with an immediate.
func (b *Builder) Emit(op Op, imm uint64, args ...Value) Value {
	if op == Add {
		if sum, ok := b.addToRounded(args[0], args[1]); ok {
			return sum
		}
	}
	in := Instr{Op: op, Imm: imm}
	copy(in.Args[:], args)
	v, ok := b.known[in]
	if !ok {
		v = Value(len(b.Code))
		b.Code, b.known[in] = append(b.Code, in), v
	}
	return v
}

// Do adds an instruction.
func (b *Builder) Do(op Op, args ...Value) Value { return b.Emit(op, 0, args...) }

// Bits is a constant, given by its bits.
func (b *Builder) Bits(bits uint64) Value { return b.Emit(Const, bits) }

// Const is a constant, rounded to the lane type. Integer lanes must be able to hold it.
func (b *Builder) Const(v float64) Value { return b.Bits(b.BitsOf(v)) }

// BitsOf returns the bits of a number in the lane type.
func (b *Builder) BitsOf(v float64) uint64 {
	switch b.Lane {
	case Float32:
		return uint64(math.Float32bits(float32(v)))
	case Float64:
		return math.Float64bits(v)
	default:
		return uint64(int64(v))
	}
}

func (b *Builder) signBit() uint64 { return 1 << (8*b.Lane.Size() - 1) }

// If is yes where x and y meet the condition, and no elsewhere.
func (b *Builder) If(x Value, cond Condition, y, yes, no Value) Value {
	// Testing a comparison's 1 or 0 is making that comparison.
	if in := b.Code[x]; in.Op == Select && y == b.Const(0) && (cond == Equal || cond == NotEqual) {
		one := b.Const(1)
		if first, second := in.Args[2], in.Args[3]; first == one && second == y || first == y && second == one {
			if (first == one) != (cond == NotEqual) {
				yes, no = no, yes
			}
			return b.If(in.Args[0], Condition(in.Imm), in.Args[1], yes, no)
		}
	}
	// Where a value is within its bound, Max and Min give that value too.
	if in := b.Code[no]; cond == LessEqual && (in == Instr{Op: Max, Args: [4]Value{x, y}} && yes == y || in == Instr{Op: Min, Args: [4]Value{y, x}} && yes == x) {
		return no
	}
	return b.Emit(Select, uint64(cond), x, y, yes, no)
}

// Compare is 1 where x and y meet the condition, and 0 elsewhere.
func (b *Builder) Compare(x Value, cond Condition, y Value) Value {
	return b.If(x, cond, y, b.Const(1), b.Const(0))
}

// Neg is −x.
func (b *Builder) Neg(x Value) Value {
	if b.Lane.IsFloat() {
		return b.Do(Xor, x, b.Bits(b.signBit()))
	}
	return b.Do(Sub, b.Const(0), x)
}

// Abs is |x|.
func (b *Builder) Abs(x Value) Value {
	if b.Lane.IsFloat() {
		return b.Do(And, x, b.Bits(b.signBit()-1))
	}
	return b.If(x, Less, b.Const(0), b.Neg(x), x)
}

// Extreme is Max or Min, but NaN where either argument is.
func (b *Builder) Extreme(op Op, x, y Value) Value {
	switch {
	case !b.Lane.IsFloat() || b.isNumber(x):
		return b.Do(op, x, y)
	case b.isNumber(y):
		return b.Do(op, y, x)
	default:
		return b.If(x, NotEqual, x, x, b.Do(op, x, y))
	}
}

// isNumber reports whether x is a constant other than NaN.
func (b *Builder) isNumber(x Value) bool {
	return b.Code[x].Op == Const && b.Code[x].Imm&^b.signBit() <= b.BitsOf(math.Inf(1))
}
