package nn

import (
	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/expr"
)

// A LossScaler multiplies the loss by a large number, so that small gradients do not become 0 in float16.
// Its optimiser divides the gradients by that number. If one of them is not finite, the step only clears
// them and halves the scale: parameters, moments, the count of steps and the schedule stay as they are.
type LossScaler struct {
	// GrowthInterval is the number of steps in a row without overflow after which the scale doubles. It starts
	// at 2000. A graph keeps the value that it was captured with, and a checkpoint does not hold it.
	GrowthInterval int

	scale, streak *tenon.Tensor // float64 scalars; the streak counts steps since the scale last moved
	used          bool          // pending gradients may come from a scaled loss
}

// The scale starts as PyTorch's does. Its bounds keep it and its inverse well within float32.
const initialScale, leastScale, mostScale = 0x1p16, 0x1p-24, 0x1p64

// ScaleLoss turns on dynamic loss scaling, and returns the scaler. Every loss must then go through [LossScaler.Scale]
// on its way to Backward. The scale is on the device, so it moves in a replay, and a checkpoint holds it. Call
// ScaleLoss before capturing a step or loading such a checkpoint. A later call returns the same scaler.
func (t *trainer) ScaleLoss(s *tenon.Scope) *LossScaler {
	if t.scaler == nil {
		t.keepNorm(s)
		t.scaler = &LossScaler{GrowthInterval: 2000, scale: s.Keep(s.Full(tenon.Float64, initialScale)), streak: s.Keep(s.Zeros(tenon.Float64))}
	}
	return t.scaler
}

// Scale returns the loss times the scale, in float32 unless the loss is float64.
func (l *LossScaler) Scale(s *tenon.Scope, loss *tenon.Tensor) (scaled *tenon.Tensor) {
	l.used = true
	s.Nested(func(s *tenon.Scope) {
		if loss == nil || loss.Type() != tenon.Float32 && loss.Type() != tenon.Float64 {
			loss = s.Cast(loss, tenon.Float32)
		}
		scaled = s.Return(s.Mul(loss, s.Cast(l.scale, loss.Type())))
	})
	return scaled
}

// Value returns the scale, a float64 scalar on the device. It starts at 65536; to start elsewhere, [tenon.Scope.Copy] a number here.
func (l *LossScaler) Value() *tenon.Tensor { return l.scale }

// scaleProgram takes the scale, the streak and a step's proceed, and gives the next scale and streak.
var scaleProgram = func() *expr.Program {
	scale, finite, interval, zero := expr.Input(0), expr.Input(2), expr.Scalar(0), expr.Const(0)
	streak := expr.Select(finite, expr.Input(1).Add(expr.Const(1)), zero)
	grows := expr.Apply(expr.OpLessEqual, interval, streak)
	doubled, halved := expr.Apply(expr.OpMin, scale.Times(2), expr.Const(mostScale)), expr.Apply(expr.OpMax, scale.Times(0.5), expr.Const(leastScale))
	return expr.Compile(3, expr.Select(finite, expr.Select(grows, doubled, scale), halved), expr.Select(grows, zero, streak))
}()

func (st *step) moveScale() {
	l := st.scaler
	if l.GrowthInterval < 1 {
		fail("LossScaler", tenon.ErrArgument, "GrowthInterval must be positive, not %d", l.GrowthInterval)
	}
	st.add(scaleProgram, []float64{float64(l.GrowthInterval)}, []any{l.scale, l.streak, st.proceed}, l.scale, l.streak)
}
