package op

import (
	"errors"

	"github.com/tenon/tenon/internal/expr"
)

// ErrOverflow comes from a watched Map, from the call or from the stream's next Sync.
var ErrOverflow = errors.New("a value overflowed float16, whose largest number is 65504; use a wider type, or run an ONNX model without WithHalf")

// WatchedAlone is why only one algorithm takes a watched Map. A choice would be timed on random data, which could overflow.
const WatchedAlone = "leaves a map that is watched for overflow to the algorithm before it"

// An Alarm is what a watched Map finds at one element. The kernels have a copy of these numbers.
type Alarm uint8

// The alarms.
const (
	// AlarmEntered is an infinity or a NaN that is stored as float16, and did not come from float16.
	// It is no error, and the stream notes it until its outermost Leave.
	AlarmEntered Alarm = 1 + iota
	// AlarmMet is an infinity or a NaN in a float16 input. Unless one has entered, it
	// comes from an overflow in an earlier kernel, and gives ErrOverflow.
	AlarmMet
	// AlarmOverflow is a finite result that float16 cannot hold. It gives ErrOverflow.
	AlarmOverflow
)

// Alarm returns a program over the inputs of a watched Map, which gives each element's Alarm, or 0.
func (m *Map) Alarm() *expr.Program {
	const roundsToInfinity = 65520
	zero := expr.Const(0)
	code := func(a Alarm) *expr.Expr { return expr.Const(float64(a)) }
	ifNotFinite := func(x *expr.Expr, a Alarm, otherwise *expr.Expr) *expr.Expr {
		return expr.Select(x.Sub(x), code(a), otherwise)
	}
	inputs, alarm := make([]*expr.Expr, m.Program.Inputs), zero
	for i := range inputs {
		inputs[i] = expr.Input(i)
	}
	if m.Types[len(inputs)] == Float16 {
		y := m.Program.Inline(inputs...)[0].Before(expr.OpFloat16)
		fits := expr.Apply(expr.OpLess, y.Then(expr.OpAbs), expr.Const(roundsToInfinity))
		alarm = expr.Select(fits, zero, ifNotFinite(y, AlarmEntered, code(AlarmOverflow)))
	}
	for i, x := range inputs {
		if m.Types[i] == Float16 {
			alarm = ifNotFinite(x, AlarmMet, alarm)
		}
	}
	return expr.Compile(len(inputs), alarm)
}
