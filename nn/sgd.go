package nn

import (
	"math"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/hook"
)

// SGD is stochastic gradient descent with momentum, as in PyTorch.
type SGD struct {
	trainer
	// WeightDecay adds that multiple of each parameter to its gradient. A graph
	// keeps the value that it was captured with.
	WeightDecay float64

	momentum   float64
	velocities []*tenon.Tensor
}

// NewSGD returns an optimiser for a model's parameters. A momentum of 0 keeps no state.
func NewSGD(s *tenon.Scope, model any, rate, momentum float64) *SGD {
	needRange("NewSGD", "the momentum", momentum, 1)
	o := &SGD{trainer: newTrainer(s, "NewSGD", model, rate), momentum: momentum}
	if momentum > 0 {
		o.velocities = o.zeros(s)
	}
	return o
}

var sgdProgram, momentumProgram = func() (plain, withMomentum *expr.Program) {
	in, scalar := programInputs()
	p, rate, velocity := in[0], in[2], in[3]
	g := p.Mul(scalar[0]).Add(in[1])
	velocity = velocity.Mul(scalar[1]).Add(g)
	return expr.Compile(3, p.Sub(rate.Mul(g))), expr.Compile(4, p.Sub(rate.Mul(velocity)), velocity)
}()

// Step implements [Optimizer].
func (o *SGD) Step(s *tenon.Scope) {
	needRange("SGD.Step", "WeightDecay", o.WeightDecay, math.Inf(1))
	s.Infer(func(s *tenon.Scope) {
		positions, gradients := o.gradients(s)
		rate := s.Cast(o.rate, o.stateType)
		updates := make([]hook.Update, len(positions))
		for i, position := range positions {
			p := o.parameters[position]
			u := hook.Update{Program: sgdProgram, Scalars: []float64{o.WeightDecay, o.momentum}, Inputs: []any{p, gradients[i], rate}, Outputs: []any{p}}
			if o.velocities != nil {
				v := o.velocities[position]
				u.Program, u.Inputs, u.Outputs = momentumProgram, append(u.Inputs, v), append(u.Outputs, v)
			}
			updates[i] = u
		}
		o.apply(s, "SGD.Step", positions, updates)
	})
}

// State implements [Optimizer].
func (o *SGD) State() map[string]*tenon.Tensor {
	return o.state(map[string][]*tenon.Tensor{"momentum_buffer": o.velocities})
}
