package nn

import (
	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/expr"
)

// SGD is stochastic gradient descent with momentum, as in PyTorch.
type SGD struct {
	trainer
	// WeightDecay adds that multiple of each parameter to its gradient. A graph
	// keeps the value that it was captured with.
	WeightDecay float64

	momentum float64
}

const velocityPrefix = "momentum_buffer"

// NewSGD returns an optimiser for a model's parameters. A momentum of 0 keeps no state,
// and a frozen parameter has none until it is unfrozen and takes a step.
func NewSGD(s *tenon.Scope, model any, rate, momentum float64) *SGD {
	needRange("NewSGD", "the momentum", momentum, 1)
	if momentum == 0 {
		return &SGD{trainer: newTrainer(s, "NewSGD", model, rate)}
	}
	return &SGD{trainer: newTrainer(s, "NewSGD", model, rate, velocityPrefix), momentum: momentum}
}

// The last input of both rules is the rate.
var sgdRule, momentumRule = func() (plain, withMomentum rule) {
	in, decay, momentum := programInputs(4), expr.Scalar(0), expr.Scalar(1)
	p := in[1]
	g := p.Mul(decay).Add(in[0])
	velocity := in[2].Mul(momentum).Add(g)
	return newRule(3, p.Sub(in[2].Mul(g))), newRule(4, p.Sub(in[3].Mul(velocity)), velocity)
}()

// Step implements [Optimizer].
func (o *SGD) Step(s *tenon.Scope) {
	decays := o.weightDecays("SGD.Step", o.WeightDecay)
	o.step(s, "SGD.Step", func(st *step) {
		s := st.s
		all, rates := s.Cast(st.rates(), o.stateType), make([]*tenon.Tensor, len(o.groups))
		for i := range rates {
			rates[i] = s.Reshape(s.Slice(all, 0, i, i+1))
		}
		for i, position := range st.positions {
			group := o.groupOf[position]
			if scalars := []float64{decays[group], o.momentum}; o.momentum == 0 {
				st.addRule(sgdRule, scalars, i, rates[group])
			} else {
				st.addRule(momentumRule, scalars, i, o.moment(s, velocityPrefix, position), rates[group])
			}
		}
	})
}

// State implements [Optimizer].
func (o *SGD) State() map[string]*tenon.Tensor { return o.state() }
