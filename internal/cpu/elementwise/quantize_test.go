package elementwise

import (
	"math"
	"testing"
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// Machine code takes shortcuts where it knows a value's range. They must change no bit, not even at a tie, a NaN or −0.
func TestRoundingOfClampedValues(t *testing.T) {
	x, code := expr.Input(0), expr.Input(1)
	clamp := func(v *expr.Expr, low, high float64) *expr.Expr {
		f, _ := expr.Lookup("clamp")
		return f.Build(v, expr.Const(low), expr.Const(high))
	}
	rounded := func(low, high float64) *expr.Expr { return clamp(x, low, high).Then(expr.OpRound) }
	programs := []*expr.Expr{
		rounded(-3, 3), rounded(-3, 3).Add(expr.Const(math.Copysign(0, -1))), rounded(-3, 3).Add(expr.Const(0.25)), rounded(-3, 3).Add(code),
		rounded(0, 255).Then(expr.OpUint8), rounded(-128, 127).Then(expr.OpInt8), rounded(-200, 300).Then(expr.OpUint8), clamp(x, 0, 255).Then(expr.OpUint8),
		rounded(-7, 248).Add(expr.Const(7)).Then(expr.OpUint8), rounded(-100, 155).Add(expr.Const(-28)).Then(expr.OpInt8),
		clamp(rounded(-512, 512).Add(code), 0, 255).Then(expr.OpUint8), clamp(rounded(-512, 512).Add(code), -128, 127).Then(expr.OpInt8),
		expr.Apply(expr.OpMax, x, code).Then(expr.OpUint8), expr.Apply(expr.OpMin, code, x.Then(expr.OpAbs)).Then(expr.OpRound),
	}
	values := []float32{float32(math.NaN()), float32(math.Inf(1)), float32(math.Inf(-1)), float32(math.Copysign(0, -1)), 1e20, -1e20, 0.49999997, -0.49999997}
	for v := float32(-600); v < 600; v += 0.25 {
		values = append(values, v)
	}
	codes := make([]uint8, len(values))
	for i := range codes {
		codes[i] = uint8(i * 7 % 256 * min(i%5, 1))
	}
	for i, e := range programs {
		for _, result := range []op.DType{op.Float32, op.Uint8, op.Int8} {
			run := func(isa host.ISA) []byte {
				y, b := make([]byte, len(values)*result.Size()), Block{Rows: 1, Cols: len(values)}
				b.Ptr[0], b.Ptr[1], b.Ptr[2] = unsafe.Pointer(&values[0]), unsafe.Pointer(&codes[0]), unsafe.Pointer(&y[0])
				Compile(isa, Spec{
					Program: expr.Compile(2, e), Compute: op.Float32, Types: [op.MaxOperands]op.DType{op.Float32, op.Uint8, result}, Cols: [op.MaxOperands]int{1, 1, 1},
				}).Run(&b)
				return y
			}
			want := run(host.Generic)
			for _, isa := range host.Supported() {
				got := run(isa)
				for at, v := range values {
					a, b := result.Load(unsafe.Pointer(&got[at*result.Size()])), result.Load(unsafe.Pointer(&want[at*result.Size()]))
					if math.Float64bits(a) != math.Float64bits(b) && !(math.IsNaN(a) && math.IsNaN(b)) {
						t.Fatalf("program %d to %v on %v: %v and %d give %v, want %v", i, result, isa, v, codes[at], a, b)
					}
				}
			}
		}
	}
}
