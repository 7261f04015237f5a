package nn

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/expr"
)

// AdamW is Adam with decoupled weight decay, as in PyTorch. A step makes one
// pass over each parameter.
type AdamW struct {
	trainer
	// These start at 0.9, 0.999, 1e-8 and 0.01. A graph keeps the values that it
	// was captured with, and a checkpoint does not hold them.
	Beta1, Beta2, Epsilon, WeightDecay float64

	steps *tenon.Tensor // float64, a count for each parameter
	// factors has the rows that a factors program computes, and a column for each parameter.
	factors *tenon.Tensor
}

const (
	factorCount                = 3
	meanPrefix, variancePrefix = "exp_avg", "exp_avg_sq"
)

// NewAdamW returns an optimiser for a model's parameters. A frozen parameter
// has no state until it is unfrozen and takes a step.
func NewAdamW(s *tenon.Scope, model any, rate float64) *AdamW {
	o := &AdamW{trainer: newTrainer(s, "NewAdamW", model, rate, meanPrefix, variancePrefix), Beta1: 0.9, Beta2: 0.999, Epsilon: 1e-8, WeightDecay: 0.01}
	o.steps = s.Keep(s.Zeros(tenon.Float64, len(o.parameters)))
	o.factors = s.Keep(s.Zeros(o.stateType, factorCount, len(o.parameters)))
	return o
}

// factorsProgram returns a program that counts a step, and works out in float64 what is the same for all of a parameter.
// Its first inputs are the count and the rate. The count grows by advance, which is 1 or 0.
func factorsProgram(inputs int, decay, advance *expr.Expr) *expr.Program {
	one := expr.Const(1)
	step, rate, logBeta1, logBeta2 := expr.Input(0).Add(advance), expr.Input(1), expr.Scalar(0), expr.Scalar(1)
	correction := func(logBeta *expr.Expr) *expr.Expr {
		return one.Sub(expr.Apply(expr.OpMax, step, one).Mul(logBeta).Then(expr.OpExp))
	}
	return expr.Compile(inputs, step, one.Sub(rate.Mul(decay)), rate.Div(correction(logBeta1)), one.Div(correction(logBeta2).Then(expr.OpSqrt)))
}

var (
	// uniformFactors is for a step that treats all parameters alike, and cannot be skipped.
	uniformFactors = factorsProgram(2, expr.Scalar(2), expr.Const(1))
	// separateFactors also takes each parameter's decay, whether it has a gradient, and whether the step is taken.
	separateFactors = factorsProgram(5, expr.Input(2), expr.Input(3).Mul(expr.Input(4)))
)

var adamRule = func() rule {
	in := programInputs(7)
	g, p, mean, variance, shrink, stepSize, unbias := in[0], in[1], in[2], in[3], in[4], in[5], in[6]
	mean = g.Sub(mean).Mul(expr.Scalar(0)).Add(mean)
	variance = g.Mul(g).Sub(variance).Mul(expr.Scalar(1)).Add(variance)
	change := mean.Mul(stepSize).Div(variance.Then(expr.OpSqrt).Mul(unbias).Add(expr.Scalar(2)))
	return newRule(7, p.Mul(shrink).Sub(change), mean, variance)
}()

// Step implements [Optimizer].
func (o *AdamW) Step(s *tenon.Scope) {
	const name = "AdamW.Step"
	needRange(name, "Beta1", o.Beta1, 1)
	needRange(name, "Beta2", o.Beta2, 1)
	needRange(name, "Epsilon", o.Epsilon, math.Inf(1))
	decays := o.weightDecays(name, o.WeightDecay)
	o.step(s, name, func(st *step) {
		s := st.s
		o.addFactors(st, decays)
		factors, scalars := s.Reshape(o.factors, -1), []float64{1 - o.Beta1, 1 - o.Beta2, o.Epsilon}
		for i, position := range st.positions {
			inputs := []any{o.moment(s, meanPrefix, position), o.moment(s, variancePrefix, position)}
			for at := position; at < factors.Len(); at += len(o.parameters) {
				inputs = append(inputs, s.Reshape(s.Slice(factors, 0, at, at+1)))
			}
			st.addRule(adamRule, scalars, i, inputs...)
		}
	})
}

// addFactors adds the one update that sets the count and the factors of every parameter.
func (o *AdamW) addFactors(st *step, groupDecays []float64) {
	s, count := st.s, len(o.parameters)
	outputs := []any{o.steps}
	for row := range factorCount {
		outputs = append(outputs, s.Reshape(s.Slice(o.factors, 0, row, row+1), -1))
	}
	rates, scalars := st.rates(), []float64{math.Log(o.Beta1), math.Log(o.Beta2), o.WeightDecay}
	if len(o.groups) == 1 && len(st.positions) == count && st.proceed == nil {
		st.add(uniformFactors, scalars, []any{o.steps, rates}, outputs...)
		return
	}
	decays, hasGradient := make([]float64, count), make([]float64, count)
	for _, position := range st.positions {
		decays[position], hasGradient[position] = groupDecays[o.groupOf[position]], 1
	}
	if len(o.groups) > 1 {
		rates = s.Gather(rates, tenon.FromSlice(s, o.groupOf), 0)
	}
	taken := st.proceeds
	if taken == nil {
		taken = st.taken()
	}
	st.add(separateFactors, scalars[:2], []any{o.steps, rates, tenon.FromSlice(s, decays), tenon.FromSlice(s, hasGradient), taken}, outputs...)
}

// Steps waits for the device, and returns how many steps have been taken. Skipped ones do not count.
func (o *AdamW) Steps(s *tenon.Scope) int { return int(slices.Max(tenon.ToSlice[float64](s, o.steps))) }

// State implements [Optimizer].
func (o *AdamW) State() map[string]*tenon.Tensor {
	state := o.state()
	state["steps"] = o.steps
	return state
}
