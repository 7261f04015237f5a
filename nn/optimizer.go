package nn

import (
	"math"
	"strconv"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/hook"
	"github.com/tenon/tenon/internal/op"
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
	stateType  tenon.DType
	// moments has, under each prefix, a tensor for each parameter. A frozen parameter has none until its first step.
	moments map[string][]*tenon.Tensor

	groups  []*Group // The first has the parameters that are in no other.
	groupOf []int    // for each parameter

	schedule *scheduler
	scaler   *LossScaler
	maxNorm  float64       // or 0, for no clipping
	norm     *tenon.Tensor // nil until the norm is needed

	used  *tenon.Tensor // nil unless SetUsed has been called
	spans []Span        // nil unless the optimiser is sharded
}

func newTrainer(s *tenon.Scope, name string, model any, rate float64, moments ...string) trainer {
	t := trainer{stateType: tenon.Float32, moments: map[string][]*tenon.Tensor{}}
	if t.names, t.parameters = namedParameters(model); len(t.parameters) == 0 {
		fail(name, tenon.ErrArgument, "the model has no parameters; make them with Scope.Parameter or a layer")
	}
	for _, p := range t.parameters {
		if p.Type() == tenon.Float64 {
			t.stateType = tenon.Float64
		}
	}
	t.groups, t.groupOf = []*Group{newGroup(s, name, rate)}, make([]int, len(t.parameters))
	for _, prefix := range moments {
		t.moments[prefix] = make([]*tenon.Tensor, len(t.parameters))
		for i, p := range t.parameters {
			if !p.IsFrozen() {
				t.moment(s, prefix, i)
			}
		}
	}
	return t
}

// Rate returns the learning rate of the parameters that are in no [Group], a float64 scalar on
// the device. A graph can take the rate as an input and [tenon.Scope.Copy] it here.
func (t *trainer) Rate() *tenon.Tensor { return t.groups[0].Rate() }

// SetRate changes that rate, also for graphs that were captured before.
// Inside a capture it is an error, as every replay would set that rate again.
func (t *trainer) SetRate(s *tenon.Scope, rate float64) { t.groups[0].SetRate(s, rate) }

// moment returns one of a parameter's moments, which starts as zeros.
func (t *trainer) moment(s *tenon.Scope, prefix string, position int) *tenon.Tensor {
	list := t.moments[prefix]
	if list[position] == nil {
		shape := t.parameters[position].Shape()
		if t.spans != nil {
			shape = []int{t.spans[position].End - t.spans[position].Start}
		}
		list[position] = hook.KeptZeros(s, op.DType(t.stateType), shape).(*tenon.Tensor)
	}
	return list[position]
}

// state names the moments after their parameters, and adds all else that a step depends on.
func (t *trainer) state() map[string]*tenon.Tensor {
	state := map[string]*tenon.Tensor{"rate": t.Rate()}
	for i, g := range t.groups[1:] {
		state["group_rate."+strconv.Itoa(i)] = g.rate
	}
	if t.schedule != nil {
		state["schedule_step"] = t.schedule.step
	}
	if t.scaler != nil {
		state["loss_scale"], state["loss_scale_streak"] = t.scaler.scale, t.scaler.streak
	}
	for prefix, list := range t.moments {
		for i, moment := range list {
			if moment != nil {
				state[join(prefix, t.names[i])] = moment
			}
		}
	}
	return state
}

// A step collects the updates of one call of Step, to apply them all or none.
type step struct {
	*trainer
	s         *tenon.Scope
	name      string
	positions []int // of the parameters that have a gradient
	gradients []*tenon.Tensor
	updates   []hook.Update

	// With clipping, loss scaling or SetUsed, each gradient is multiplied by factor, and nothing changes unless
	// proceed is 1. Both are scalars of the state's type. Otherwise they are nil.
	factor, proceed *tenon.Tensor
	// With SetUsed, proceeds has a proceed for each parameter.
	proceeds *tenon.Tensor
}

// step calls update to add the optimiser's own updates, unless no parameter has a gradient.
func (t *trainer) step(s *tenon.Scope, name string, update func(*step)) {
	if t.spans != nil && t.used == nil {
		fail(name, tenon.ErrArgument, "the optimiser is sharded, and would update only its own part; call the Step of its wrapper")
	}
	s.Infer(func(s *tenon.Scope) {
		st := &step{trainer: t, s: s, name: "nn." + name}
		var stepped []any
		for i, p := range t.parameters {
			if g := s.Grad(p); g != nil {
				st.positions, st.gradients, stepped = append(st.positions, i), append(st.gradients, g), append(stepped, p)
			}
		}
		if stepped == nil {
			return
		}
		if t.scaler != nil && !t.scaler.used {
			fail(name, tenon.ErrGradient, "the optimiser undoes a loss scale, but no loss was scaled; call Backward on the result of LossScaler.Scale")
		}
		if t.maxNorm > 0 || t.scaler != nil {
			st.measureGradients()
		}
		if t.used != nil {
			st.applyUsed()
		}
		update(st)
		if t.schedule != nil {
			st.advanceSchedule()
		}
		hook.Step(s, st.name, st.updates, stepped)
	})
}

func (st *step) add(p *expr.Program, scalars []float64, inputs []any, outputs ...any) {
	st.updates = append(st.updates, hook.Update{Program: p, Scalars: scalars, Inputs: inputs, Outputs: outputs})
}

// A rule is the program that updates one parameter, in two forms. Its inputs begin with the
// gradient, the parameter and the moments, and its outputs are the parameter and the moments.
type rule struct {
	plain *expr.Program
	// controlled also takes a step's factor and proceed, as its last inputs.
	controlled *expr.Program
}

func newRule(inputs int, outputs ...*expr.Expr) rule {
	plain, in := expr.Compile(inputs, outputs...), programInputs(inputs+2)
	in[0] = in[0].Mul(in[inputs])
	outputs = plain.Inline(in[:inputs]...)
	for i, updated := range outputs {
		outputs[i] = expr.Select(in[inputs+1], updated, in[1+i])
	}
	return rule{plain, expr.Compile(inputs+2, outputs...)}
}

// addRule adds the update for the step's i-th gradient. The rule's inputs after the gradient and the parameter are given.
func (st *step) addRule(r rule, scalars []float64, i int, rest ...any) {
	gradient, parameter := st.operands(i)
	inputs, proceed := append([]any{gradient, parameter}, rest...), st.proceed
	if position := st.positions[i]; st.proceeds != nil {
		proceed = st.s.Reshape(st.s.Slice(st.proceeds, 0, position, position+1))
	}
	p, outputs := r.plain, inputs[1:1+len(r.plain.Outputs)]
	if st.factor != nil {
		p, inputs = r.controlled, append(inputs, st.factor, proceed)
	}
	st.add(p, scalars, inputs, outputs...)
}

// taken returns a scalar that is 0 if the step is skipped, and 1 otherwise.
func (st *step) taken() *tenon.Tensor {
	if st.proceed != nil {
		return st.proceed
	}
	return st.s.Full(st.stateType, 1)
}

// compute runs a program at once, outside the step's updates. Its outputs are no part of the state.
func compute(s *tenon.Scope, name string, p *expr.Program, scalars []float64, inputs []any, outputs ...any) {
	hook.Step(s, name, []hook.Update{{Program: p, Scalars: scalars, Inputs: inputs, Outputs: outputs}}, nil)
}

func needRange(name, what string, v, below float64) {
	if !(v >= 0 && v < below) {
		fail(name, tenon.ErrArgument, "%s must be at least 0 and below %v, not %v", what, below, v)
	}
}

func needWeightDecay(name string, v float64) { needRange(name, "WeightDecay", v, math.Inf(1)) }

func programInputs(count int) []*expr.Expr {
	inputs := make([]*expr.Expr, count)
	for i := range inputs {
		inputs[i] = expr.Input(i)
	}
	return inputs
}
