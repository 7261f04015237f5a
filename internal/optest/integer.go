package optest

import (
	"fmt"
	"math"
	"math/rand/v2"

	"pgregory.net/rapid"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

func init() {
	suites[op.FamilyIntegerConv] = suite{chosen: integerCases, draw: drawInteger, draws: 200}
	suites[op.FamilyDynamicQuantize] = suite{chosen: dynamicCases, draws: 20, draw: func(t *rapid.T) Case {
		return Case{Desc: op.DynamicQuantize{Len: size(t, 60000)}, Spread: oneOf(t, 1, 1e-30, 1e-20, 300, 1e30)}
	}}
}

func dynamicCases() []Case {
	cases := []Case{{
		Desc: op.DynamicQuantize{Len: 600}, Inputs: values{op.DynamicX: {-30, 735, 1.5, 4.5, -7.5, 0}},
		Want: values{op.DynamicCodes: {0, 255, 10, 12, 8, 10}, op.DynamicScale: {3}, op.DynamicZero: {10}},
	}}
	for _, last := range []float64{0, 5, -5, nan, inf, -inf} { // Only the last tile has it.
		x := make([]float64, 30000)
		x[len(x)-70] = last
		cases = append(cases, Case{Name: fmt.Sprint("zeros and ", last), Desc: op.DynamicQuantize{Len: len(x)}, Inputs: values{op.DynamicX: x}})
	}
	for _, step := range []float32{0.0196078438, 0.7, 1.9999999, 11.3} { // The quotients are at ties, or next to them.
		x := []float64{float64(255 * step)}
		for code := range 255 {
			tie := (float32(code) + 0.5) * step
			x = append(x, float64(tie), float64(math.Nextafter32(tie, 0)), float64(math.Nextafter32(tie, 1e9)))
		}
		cases = append(cases, Case{Name: fmt.Sprint("ties of ", step), Desc: op.DynamicQuantize{Len: len(x)}, Inputs: values{op.DynamicX: x}})
	}
	return cases
}

// Integer describes a convolution of unsigned inputs and signed weights, with a result of floats.
func Integer(n, in, out, groups int, w op.Window) op.IntegerConv {
	return op.IntegerConv{
		N: n, InChannels: in, OutChannels: out, Groups: groups, Window: w, X: op.Uint8, W: op.Int8, Y: op.Float32, WZeros: "\x00",
		FilterStrides: [4]int{in / groups * w.Taps(), w.Taps(), w.Size[1], 1},
	}
}

// Bell returns codes of the type t that are spread normally around a centre.
func Bell(t op.DType, count int, centre, deviation float64) []float64 {
	random, codes, low := rand.New(rand.NewPCG(uint64(count), 5)), make([]float64, count), 0.0
	if t == op.Int8 {
		low = -128
	}
	for i := range codes {
		codes[i] = min(max(math.Round(centre+deviation*random.NormFloat64()), low), low+255)
	}
	return codes
}

// IntegerCase spreads the inputs and the weights by the given deviations, which decide how a kernel avoids saturation.
// The scales are powers of two, so the result is exact while the sums stay under 2²⁴.
func IntegerCase(d op.IntegerConv, inputs, weights float64) Case {
	operands := d.Operands()
	return Case{Name: fmt.Sprintf("%v spread %v and %v", d, inputs, weights), Desc: d, Inputs: values{
		op.IntegerX: Bell(d.X, operands[op.IntegerX].Len(), float64(d.XZero), inputs), op.IntegerZero: {float64(d.XZero)},
		op.IntegerW:     Bell(d.W, operands[op.IntegerW].Len(), float64(d.WCentre()), weights),
		op.IntegerScale: {1. / 512, 1. / 64, 1. / 4096}, op.IntegerBias: {3, -20, 0, 7, 100}, op.IntegerOther: {5, 0, 99, 17, 1, 64, 2},
	}}
}

func integerCases() (cases []Case) {
	for _, weight := range []float64{127, -128, 64, -64, 32, 16} { // The largest terms of each sign must not saturate.
		for _, groups := range []int{1, 2} {
			d := Integer(1, 256*groups, 400, groups, Square(4, 1, 1, 0))
			cases = append(cases, Case{
				Name: fmt.Sprintf("255 times %v in %d groups", weight, groups), Desc: d,
				Inputs: values{op.IntegerX: {255}, op.IntegerW: {weight}, op.IntegerScale: {1}}, Want: values{op.IntegerY: {256 * 255 * weight}},
			})
		}
	}
	for _, weights := range []float64{5, 14, 25, 40, 90} {
		for i, inputs := range []float64{10, 45, 200} {
			wide, deep := Integer(1, 84, 136, 1, Square(7+3*(i%2), 3, 1+i/2, 1)), Integer(2, 700, 152, 1, Square(5, 1, 1, 0))
			deep.XZero, deep.ReadsZero = 120, true
			cases = append(cases, IntegerCase(wide, inputs, weights), IntegerCase(deep, inputs/1.5, weights))
		}
	}
	for _, weight := range []float64{127, -128, 50} { // Winograd's algorithm takes the first two in slices.
		d := Integer(1, 288, 8, 1, Square(6, 3, 1, 0))
		cases = append(cases, Case{
			Name: fmt.Sprintf("255 times %v in a 3×3 window", weight), Desc: d,
			Inputs: values{op.IntegerX: {255}, op.IntegerW: {weight}, op.IntegerScale: {1}}, Want: values{op.IntegerY: {9 * 288 * 255 * weight}},
		})
	}
	for _, finish := range byteFinishes {
		for i, groups := range []int{1, 152} {
			d := Integer(1, max(16, groups), 152, groups, Square(5, 3, 1, 1))
			d.Finish, d.Y, d.ScaleStride, d.Bias = finish.program, finish.result, 1, []op.DType{op.Int32, op.Float32}[i]
			if finish.program.Reads(1) {
				d.Other = finish.result
			}
			c := IntegerCase(d, 60, 60)
			c.Name += " " + finish.program.String()
			c.Inputs[op.IntegerOther] = Bell(d.Y, 251, 30, 80)
			cases = append(cases, c)
		}
	}
	wild := IntegerCase(Integer(1, 16, 24, 1, Square(3, 1, 1, 0)), 60, 60)
	d := wild.Desc.(op.IntegerConv)
	d.Finish, d.Y, d.ScaleStride, d.Bias = expr.Compile(1, quantize(expr.Input(0), op.Int8, 37)), op.Int8, 1, op.Float32
	wild.Name, wild.Desc, wild.Inputs[op.IntegerScale] = "scales that are 0 or not finite", d, []float64{1. / 64, 0, nan, inf, -inf}
	return append(cases, wild, IntegerCase(Integer(1, 3, 24, 1, Square(70, 7, 2, 3)), 60, 50), IntegerCase(Integer(1, 136, 136, 136, Square(40, 3, 1, 1)), 60, 50))
}

// toByte rounds a value plus the other operand down to a number that both kinds of byte hold.
var toByte = expr.Compile(2, expr.Apply(expr.OpMin, expr.Input(0).Add(expr.Input(1)).Then(expr.OpAbs), expr.Const(127)).Then(expr.OpFloor))

// quantize rounds x to a code of the type t, which has the given zero point.
func quantize(x *expr.Expr, t op.DType, zero float64) *expr.Expr {
	cast, low := expr.OpUint8, 0.0
	if t == op.Int8 {
		cast, low = expr.OpInt8, -128
	}
	clamped := expr.Apply(expr.OpMin, expr.Apply(expr.OpMax, x, expr.Const(low-zero)), expr.Const(low+255-zero))
	return clamped.Then(expr.OpRound).Add(expr.Const(zero)).Then(cast)
}

// A byteFinish is an epilogue that rounds to bytes, as quantised networks' do. Its other operand has the result's type.
type byteFinish struct {
	program *expr.Program
	result  op.DType
}

// The factors in these are exact in float32, so that each rounding has one right result.
var byteFinishes = func() (all []byteFinish) {
	for _, t := range []op.DType{op.Uint8, op.Int8} {
		value, other := expr.Input(0), expr.Input(1).Sub(expr.Const(9)).Times(0.375)
		code := quantize(value, t, 100).Sub(expr.Const(100))
		for _, e := range []*expr.Expr{
			value, value.Then(expr.OpReLU).Div(expr.Const(2)), value.Add(expr.Const(0.5)), value.Times(-1),
			code.Mul(code.Then(expr.OpAbs)).Times(1. / 128), code.Add(value.Times(-0.5)),
			code.Times(1.25).Add(other), other.Add(value).Then(expr.OpReLU), code.Sub(other), code.Then(expr.OpReLU).Add(other),
		} {
			all = append(all, byteFinish{expr.Compile(2, quantize(e, t, 37)), t})
		}
	}
	return all
}()

func drawInteger(t *rapid.T) Case {
	groups, in, out, w := 1, size(t, 90), size(t, 150), drawWindow(t, false, false)
	switch between(t, 1, 8) {
	case 6:
		in, w = 16*between(t, 1, 4), Square(between(t, 3, 13), 3, 1, between(t, 0, 2))
	case 1:
		groups, in, out = between(t, 2, 9), size(t, 20), size(t, 20)
	case 2, 3:
		groups, in, out = size(t, 100), 1, oneOf(t, 1, 1, 1, 2)
	case 4:
		w = Square(between(t, 1, 12), 1, 1, 0)
	case 5:
		w.In[0], w.Out[0], w.Size[0], w.Pad[0], w.PadAfter[0] = 1, 1, 1, 0, 0
	}
	d := Integer(between(t, 1, 2), in*groups, out*groups, groups, w)
	d.X, d.W, d.Bias = oneOf(t, op.Uint8, op.Int8), oneOf(t, op.Uint8, op.Int8), oneOf(t, op.Invalid, op.Int32, op.Float32)
	d.XZero, d.ReadsZero, d.ScaleStride = oneOf(t, 0, 255, between(t, 0, 255)), oneIn(t, 2), between(t, 0, 1)
	if d.X == op.Int8 {
		d.XZero -= 128
	}
	if oneIn(t, 2) {
		d.FilterStrides = [4]int{1, d.OutChannels, w.Size[1] * in * d.OutChannels, in * d.OutChannels}
	}
	zeros := make([]byte, oneOf(t, 1, d.OutChannels))
	for i := range zeros {
		zeros[i] = byte(d.WCentre())
	}
	if (groups == 1 || d.IsDepthwise()) && oneIn(t, 2) {
		for i := range zeros {
			zeros[i] += byte(between(t, -40, 40))
		}
	}
	if d.WZeros = string(zeros); oneIn(t, 2) {
		d.Finish, d.Other, d.Y = toByte, oneOf(t, op.Float32, op.Uint8, op.Int8), oneOf(t, op.Float32, op.Uint8, op.Int8)
	}
	if d.Finish != nil && oneIn(t, 2) {
		finish := oneOf(t, byteFinishes...)
		d.Finish, d.Y = finish.program, finish.result
	}
	return IntegerCase(d, oneOf(t, 20., 40, 100), oneOf(t, 8., 20, 40, 100))
}
