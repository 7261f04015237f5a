package nn

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/hook"
)

// AdamW is Adam with decoupled weight decay, as in PyTorch. A step makes one
// pass over each parameter.
type AdamW struct {
	trainer
	// These start at 0.9, 0.999, 1e-8 and 0.01. A graph keeps the values that it
	// was captured with, and a checkpoint does not hold them.
	Beta1, Beta2, Epsilon, WeightDecay float64

	steps            *tenon.Tensor // float64, a count for each parameter
	means, variances []*tenon.Tensor
	// factors has the rows that factorsProgram computes, and a column for each parameter.
	factors *tenon.Tensor
}

const factorCount = 3

// NewAdamW returns an optimiser for a model's parameters.
func NewAdamW(s *tenon.Scope, model any, rate float64) *AdamW {
	o := &AdamW{trainer: newTrainer(s, "NewAdamW", model, rate), Beta1: 0.9, Beta2: 0.999, Epsilon: 1e-8, WeightDecay: 0.01}
	o.steps = s.Keep(s.Zeros(tenon.Float64, len(o.parameters)))
	o.factors = s.Keep(s.Zeros(o.stateType, factorCount, len(o.parameters)))
	o.means, o.variances = o.zeros(s), o.zeros(s)
	return o
}

// factorsProgram counts a step, and works out in float64 what is the same for all of a parameter.
var factorsProgram = func() *expr.Program {
	in, scalar := programInputs()
	one := expr.Const(1)
	step, rate, logBeta1, logBeta2, decay := in[0].Add(one), in[1], scalar[0], scalar[1], scalar[2]
	correction := func(logBeta *expr.Expr) *expr.Expr { return one.Sub(step.Mul(logBeta).Then(expr.OpExp)) }
	return expr.Compile(2, step, one.Sub(rate.Mul(decay)), rate.Div(correction(logBeta1)), one.Div(correction(logBeta2).Then(expr.OpSqrt)))
}()

var adamProgram = func() *expr.Program {
	in, scalar := programInputs()
	p, g, mean, variance, shrink, stepSize, unbias := in[0], in[1], in[2], in[3], in[4], in[5], in[6]
	mean = g.Sub(mean).Mul(scalar[0]).Add(mean)
	variance = g.Mul(g).Sub(variance).Mul(scalar[1]).Add(variance)
	change := mean.Mul(stepSize).Div(variance.Then(expr.OpSqrt).Mul(unbias).Add(scalar[2]))
	return expr.Compile(7, p.Mul(shrink).Sub(change), mean, variance)
}()

// Step implements [Optimizer].
func (o *AdamW) Step(s *tenon.Scope) {
	const name = "AdamW.Step"
	needRange(name, "Beta1", o.Beta1, 1)
	needRange(name, "Beta2", o.Beta2, 1)
	needRange(name, "Epsilon", o.Epsilon, math.Inf(1))
	needRange(name, "WeightDecay", o.WeightDecay, math.Inf(1))
	s.Infer(func(s *tenon.Scope) {
		positions, gradients := o.gradients(s)
		var updates []hook.Update
		// One update counts the step for each unbroken run of parameters: usually for all.
		for start, end := 0, 1; end <= len(positions); end++ {
			if end == len(positions) || positions[end] != positions[end-1]+1 {
				updates, start = append(updates, o.count(s, positions[start], positions[end-1]+1)), end
			}
		}
		factors := s.Reshape(o.factors, -1)
		for i, position := range positions {
			p, mean, variance := o.parameters[position], o.means[position], o.variances[position]
			inputs := []any{p, gradients[i], mean, variance}
			for at := position; at < factors.Len(); at += len(o.parameters) {
				inputs = append(inputs, s.Reshape(s.Slice(factors, 0, at, at+1)))
			}
			updates = append(updates, hook.Update{
				Program: adamProgram, Scalars: []float64{1 - o.Beta1, 1 - o.Beta2, o.Epsilon}, Inputs: inputs, Outputs: []any{p, mean, variance},
			})
		}
		o.apply(s, name, positions, updates)
	})
}

func (o *AdamW) count(s *tenon.Scope, start, end int) hook.Update {
	steps := s.Slice(o.steps, 0, start, end)
	u := hook.Update{
		Program: factorsProgram, Scalars: []float64{math.Log(o.Beta1), math.Log(o.Beta2), o.WeightDecay},
		Inputs: []any{steps, o.rate}, Outputs: []any{steps},
	}
	for row := range factorCount {
		u.Outputs = append(u.Outputs, s.Reshape(s.Slice(s.Slice(o.factors, 0, row, row+1), 1, start, end), -1))
	}
	return u
}

// Steps waits for the device, and returns how many steps have been taken.
func (o *AdamW) Steps(s *tenon.Scope) int { return int(slices.Max(tenon.ToSlice[float64](s, o.steps))) }

// State implements [Optimizer].
func (o *AdamW) State() map[string]*tenon.Tensor {
	state := o.state(map[string][]*tenon.Tensor{"exp_avg": o.means, "exp_avg_sq": o.variances})
	state["steps"] = o.steps
	return state
}
