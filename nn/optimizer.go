package nn

import (
	"math"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/hook"
)

// An Optimizer changes a model's parameters by their gradients.
type Optimizer interface {
	// Step updates each parameter that has a gradient, and clears the gradient.
	Step(s *tenon.Scope)
	// State returns, by name, the kept tensors that a checkpoint must hold for
	// training to continue exactly.
	State() map[string]*tenon.Tensor
}

// trainer is what the optimisers share. All that changes from step to step is
// on the device, so a step can be part of a [tenon.Graph].
type trainer struct {
	names      []string
	parameters []*tenon.Tensor
	rate       *tenon.Tensor
	stateType  tenon.DType
}

func newTrainer(s *tenon.Scope, name string, model any, rate float64) trainer {
	t := trainer{stateType: tenon.Float32}
	if t.names, t.parameters = namedParameters(model); len(t.parameters) == 0 {
		fail(name, tenon.ErrArgument, "the model has no parameters; make them with Scope.Parameter or a layer")
	}
	for _, p := range t.parameters {
		if p.Type() == tenon.Float64 {
			t.stateType = tenon.Float64
		}
	}
	needRange(name, "the learning rate", rate, math.Inf(1))
	t.rate = s.Keep(s.Full(tenon.Float64, rate))
	return t
}

// Rate returns the learning rate, a float64 scalar on the device. A graph can
// take the rate as an input and [tenon.Scope.Copy] it here.
func (t *trainer) Rate() *tenon.Tensor { return t.rate }

// SetRate changes the learning rate, also for graphs that were captured before.
// Inside a capture it is an error, as every replay would set that rate again.
func (t *trainer) SetRate(s *tenon.Scope, rate float64) {
	needRange("SetRate", "the learning rate", rate, math.Inf(1))
	if s.Capturing() {
		fail("SetRate", tenon.ErrCapture, "every replay would set this rate again; call SetRate between replays, or Copy an input of the graph into Rate()")
	}
	s.Infer(func(s *tenon.Scope) { s.Copy(t.rate, s.Full(tenon.Float64, rate)) })
}

// zeros returns one kept tensor for each parameter.
func (t *trainer) zeros(s *tenon.Scope) (state []*tenon.Tensor) {
	for _, p := range t.parameters {
		state = append(state, s.Keep(s.Zeros(t.stateType, p.Shape()...)))
	}
	return state
}

// state names the rate, and each list's tensors after their parameters.
func (t *trainer) state(lists map[string][]*tenon.Tensor) map[string]*tenon.Tensor {
	state := map[string]*tenon.Tensor{"rate": t.rate}
	for prefix, list := range lists {
		for i, tensor := range list {
			state[join(prefix, t.names[i])] = tensor
		}
	}
	return state
}

// gradients returns the positions of the parameters that have a gradient, and the gradients.
func (t *trainer) gradients(s *tenon.Scope) (positions []int, gradients []*tenon.Tensor) {
	for i, p := range t.parameters {
		if g := s.Grad(p); g != nil {
			positions, gradients = append(positions, i), append(gradients, g)
		}
	}
	return positions, gradients
}

func (t *trainer) apply(s *tenon.Scope, name string, positions []int, updates []hook.Update) {
	stepped := make([]any, len(positions))
	for i, position := range positions {
		stepped[i] = t.parameters[position]
	}
	hook.Step(s, "nn."+name, updates, stepped)
}

func needRange(name, what string, v, below float64) {
	if !(v >= 0 && v < below) {
		fail(name, tenon.ErrArgument, "%s must be at least 0 and below %v, not %v", what, below, v)
	}
}

// programInputs returns the first inputs and scalars of an update's program.
func programInputs() (inputs, scalars [8]*expr.Expr) {
	for i := range inputs {
		inputs[i], scalars[i] = expr.Input(i), expr.Scalar(i)
	}
	return inputs, scalars
}
