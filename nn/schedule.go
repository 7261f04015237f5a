package nn

import (
	"math"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/expr"
)

// A Schedule multiplies an optimiser's learning rates by a factor that depends on the number of steps taken.
// The factor rises in a line from 0 to 1 during the warm-up, and then falls along half a cosine.
type Schedule struct {
	Warmup int // the steps until the factor is 1; the first of them has the factor 0
	// Total is the steps, with the warm-up, after which the factor has fallen to Floor, where it stays.
	// If it is 0, the factor stays at 1 after the warm-up.
	Total int
	Floor float64 // from 0 to 1
}

type scheduler struct {
	Schedule
	step *tenon.Tensor // a float64 scalar, which counts the steps that were not skipped
}

// SetSchedule makes the rates follow a schedule, which starts at the next step. The count of steps is on the device, so it
// moves on in a replay, and a checkpoint holds it. A later call changes the schedule and keeps the count. A graph keeps
// the schedule that it was captured with. Call it before loading a checkpoint that was saved with a schedule.
func (t *trainer) SetSchedule(s *tenon.Scope, schedule Schedule) {
	switch {
	case schedule.Warmup < 0 || schedule.Total != 0 && schedule.Total <= schedule.Warmup:
		fail("SetSchedule", tenon.ErrArgument, "Warmup must not be negative, and Total must be 0 or above it, but they are %d and %d", schedule.Warmup, schedule.Total)
	case !(schedule.Floor >= 0 && schedule.Floor <= 1):
		fail("SetSchedule", tenon.ErrArgument, "Floor must be from 0 to 1, not %v", schedule.Floor)
	case t.schedule == nil:
		t.schedule = &scheduler{step: s.Keep(s.Zeros(tenon.Float64))}
	}
	t.schedule.Schedule = schedule
}

// ScheduledRate returns the rate that the next step will use outside any [Group], as a new float64 scalar.
func (t *trainer) ScheduledRate(s *tenon.Scope) *tenon.Tensor {
	if t.schedule == nil {
		return s.Clone(t.Rate())
	}
	return t.schedule.apply(s, t.Rate())
}

var scheduleProgram = func() *expr.Program {
	rate, step, warmup, decaySteps, floor := expr.Input(0), expr.Input(1), expr.Scalar(0), expr.Scalar(1), expr.Scalar(2)
	one := expr.Const(1)
	progress := expr.Apply(expr.OpMin, step.Sub(warmup).Div(decaySteps), one)
	cosine := progress.Times(math.Pi).Then(expr.OpCos).Add(one).Times(0.5)
	falling := cosine.Mul(one.Sub(floor)).Add(floor)
	return expr.Compile(2, rate.Mul(expr.Select(expr.Apply(expr.OpLess, step, warmup), step.Div(warmup), falling)))
}()

// apply returns float64 rates times the schedule's factor. A nil scheduler returns them as they are.
func (c *scheduler) apply(s *tenon.Scope, rates *tenon.Tensor) *tenon.Tensor {
	if c == nil {
		return rates
	}
	decaySteps := float64(c.Total - c.Warmup)
	if c.Total == 0 {
		decaySteps = math.Inf(1)
	}
	scheduled := s.Empty(tenon.Float64, rates.Shape()...)
	compute(s, "nn.Schedule", scheduleProgram, []float64{float64(c.Warmup), decaySteps, c.Floor}, []any{rates, c.step}, scheduled)
	return scheduled
}

var sumProgram = expr.Compile(2, expr.Input(0).Add(expr.Input(1)))

func (st *step) advanceSchedule() {
	st.add(sumProgram, nil, []any{st.schedule.step, st.taken()}, st.schedule.step)
}
