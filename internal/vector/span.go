package vector

import "math"

// A span is what is known of a float value. Knowing it makes rounding and conversion to an
// integer much shorter, which is most of the work of quantising.
type span struct {
	low, high float64 // of the lanes that are not NaN
	whole     bool
	number    bool // It is never NaN.
	plainZero bool // It is never −0.
}

var anything = span{low: math.Inf(-1), high: math.Inf(1)}

func (s span) within(low, high float64) bool { return low <= s.low && s.high <= high }

// AssumeInteger notes that v was loaded from an integer in the given range.
func (b *Builder) AssumeInteger(v Value, low, high float64) {
	b.spans[v] = span{low, high, true, true, true}
}

// FitsInt32 reports whether v is known to be a number that an int32 holds, once it is truncated.
func (b *Builder) FitsInt32(v Value) bool {
	s := b.span(v)
	return s.number && s.within(-1<<30, 1<<30)
}

func (b *Builder) span(v Value) span {
	s, ok := b.spans[v]
	if !ok {
		s = b.findSpan(b.Code[v])
		b.spans[v] = s
	}
	return s
}

func (b *Builder) findSpan(in Instr) span {
	switch {
	case !b.Lane.IsFloat():
	case in.Op == Const:
		c := math.Float64frombits(in.Imm)
		if b.Lane == Float32 {
			c = float64(math.Float32frombits(uint32(in.Imm)))
		}
		if !math.IsNaN(c) {
			return span{c, c, c == math.Trunc(c), true, in.Imm != b.signBit()}
		}
	case in.Op == Max || in.Op == Min:
		x, y := b.span(in.Args[0]), b.span(in.Args[1])
		s := span{min(x.low, y.low), max(x.high, y.high), x.whole && y.whole, y.number, x.plainZero && y.plainZero}
		if x.number && in.Op == Max { // Where the first is NaN, the result is the second.
			s.low = max(x.low, y.low)
		} else if x.number {
			s.high = min(x.high, y.high)
		}
		return s
	case in.Op == Add:
		if x, y := b.span(in.Args[0]), b.span(in.Args[1]); x.isSmallAndWhole() && y.isSmallAndWhole() { // The sum is exact.
			return span{x.low + y.low, x.high + y.high, true, x.number && y.number, x.plainZero || y.plainZero}
		}
	}
	return anything
}

// small is far enough inside the mantissa that a sum of two such numbers rounds as roundSmall needs.
const small = 1 << 20

func (s span) isSmallAndWhole() bool { return s.whole && s.within(-small, small) }

// roundSmall returns round(x) + offset, but +0 for −0. x must be small, and the offset small and whole.
func (b *Builder) roundSmall(x Value, offset float64) Value {
	big, s := math.Ldexp(1.5, int(b.format().mantissa)), b.span(x)
	y := b.Do(Sub, b.Do(Add, x, b.Const(big)), b.Const(big-offset))
	b.spans[y] = span{math.RoundToEven(s.low) + offset, math.RoundToEven(s.high) + offset, true, s.number, true}
	return y
}

// addToRounded returns x + y without the work that keeps the sign of a rounded zero, if the sum loses that sign anyway.
func (b *Builder) addToRounded(x, y Value) (Value, bool) {
	unrounded, ok := b.rounded[x]
	if !ok {
		return 0, false
	}
	s := b.span(y)
	switch {
	case !s.plainZero:
		return 0, false
	case b.Code[y].Op == Const && s.isSmallAndWhole():
		return b.roundSmall(unrounded, s.low), true
	}
	return b.Do(Add, b.roundSmall(unrounded, 0), y), true
}

// wrapWithin is Wrap for a whole x that is known to lie in the integer's range, or to be NaN.
func (b *Builder) wrapWithin(x Value) Value {
	if unrounded, ok := b.rounded[x]; ok {
		x = b.roundSmall(unrounded, 0)
	}
	s, zero := b.span(x), b.Const(0)
	var y Value
	switch {
	case s.number && s.plainZero:
		return x
	case s.low >= 0:
		y = b.Do(Max, x, zero)
	case s.plainZero:
		y = b.If(x, Equal, x, x, zero)
	default:
		y = b.If(x, Equal, x, b.Do(Add, x, zero), zero)
	}
	b.spans[y] = span{min(s.low, 0), max(s.high, 0), true, true, true}
	return y
}
