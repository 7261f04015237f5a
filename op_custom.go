package tenon

import (
	"cmp"
	"slices"
)

// An Operator is a user's own, with its gradient. Its functions may use any
// other operator, [Scope.RunGo] and the kernels of package cuda. Each runs in a
// scope of its own, which records nothing for [Scope.Backward].
type Operator struct {
	Name string
	// Forward must get every tensor that depends on a parameter through its inputs.
	// If it uses another, [Scope.Backward] fails when it reaches the outputs.
	Forward func(s *Scope, inputs []*Tensor) (outputs []*Tensor)
	// Backward gets the gradient of each output, contiguous, or nil for one that
	// is not of a float type. It returns that of each input, or nil for none.
	// If it is nil, [Scope.Backward] fails when it reaches the outputs.
	Backward func(s *Scope, inputs, outputs, gradients []*Tensor) []*Tensor
}

// Apply runs an operator on the inputs, records it for [Scope.Backward], and returns its outputs as tensors of the scope.
func (s *Scope) Apply(o Operator, inputs ...*Tensor) (outputs []*Tensor) {
	defer s.takeTurn().end()
	o.Name = cmp.Or(o.Name, "Apply")
	s.begin(o.Name, inputs...)
	if o.Forward == nil {
		s.fail(ErrArgument, "the operator has no Forward")
	}
	var outside dependence // on tensors that are not among the inputs
	s.nested(false, func(inner *Scope) {
		var made []*Tensor
		detached := inner.aliases(inputs)
		inner.watching = s.watching
		s.yield(func() { made = o.Forward(inner, detached) })
		s.begin(o.Name, made...)
		outputs, outside = s.aliases(made), s.run.dependence
		for _, y := range outputs {
			if y.explain(); y.mem.shared == nil {
				y.mem.viewed = true // It may be a view of an input.
			}
		}
	})
	s.begin(o.Name, inputs...)
	d := &s.run.dependence
	if outside.tracked || outside.gap != nil {
		d.gap = &gap{operator: o.Name + "'s use of a tensor that is not among its inputs", top: s.top}
	}
	for _, y := range outputs {
		y.gap = s.gapFor(y)
	}
	if o.Backward == nil {
		return outputs
	}
	n, setBackward := s.trackAll(outputs, inputs)
	if n == nil {
		return outputs
	}
	var saved []*Tensor
	for _, t := range slices.Concat(inputs, outputs) {
		saved = append(saved, n.save(t))
	}
	setBackward(func(s *Scope, dy []*Tensor) {
		s.nested(false, func(s *Scope) { o.backward(s, n.inputs, s.aliases(saved), s.aliases(dy)) })
	})
	return outputs
}

// aliases returns new handles on the tensors, so that a user's function can free them without harm. A nil stays nil.
func (s *Scope) aliases(tensors []*Tensor) []*Tensor {
	handles := make([]*Tensor, len(tensors))
	for i, t := range tensors {
		if t != nil {
			handles[i] = s.alias(t, t.layout)
		}
	}
	return handles
}

func (o *Operator) backward(s *Scope, targets []target, saved, dy []*Tensor) {
	inputs, outputs := slices.Clip(saved[:len(targets)]), saved[len(targets):]
	for i, y := range outputs {
		if dy[i] != nil {
			dy[i] = s.Contiguous(dy[i])
		} else if y.Type().IsFloat() {
			dy[i] = s.Zeros(y.Type(), y.Shape()...)
		}
	}
	var gradients []*Tensor
	s.yield(func() { gradients = o.Backward(s, inputs, outputs, dy) })
	s.begin(o.Name + " gradient")
	s.optional(gradients...)
	if len(gradients) != len(targets) {
		s.fail(ErrGradient, "Backward must return a gradient, or nil, for each of the %d inputs, not %d", len(targets), len(gradients))
	}
	for i, g := range gradients {
		if to := targets[i]; g != nil && to.wanted() && (!slices.Equal(g.layout.Dims(), to.layout.Dims()) || g.layout.Type != to.layout.Type) {
			s.fail(ErrGradient, "Backward gave %v for input %d, which is %v%v", g, i, to.layout.Type, to.layout.Dims())
		}
	}
	for i, g := range gradients {
		if g != nil {
			s.give(targets[i], g)
		}
	}
}
