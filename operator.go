package tenon

import (
	"cmp"
	"slices"
)

// An Operator is a user's own, with its gradient. Its functions may use any
// other operator, [Scope.RunGo] and the kernels of package cuda. Each runs in a
// scope of its own, which records nothing for [Scope.Backward].
type Operator struct {
	Name    string
	Forward func(s *Scope, inputs []*Tensor) (outputs []*Tensor)
	// Backward gets the gradient of each output, contiguous, or nil for one that
	// is not of a float type. It returns that of each input, or nil for none.
	Backward func(s *Scope, inputs, outputs, gradients []*Tensor) []*Tensor
}

// Apply runs an operator, and records it for [Scope.Backward].
func (s *Scope) Apply(o Operator, inputs ...*Tensor) (outputs []*Tensor) {
	o.Name = cmp.Or(o.Name, "Apply")
	s.begin(o.Name, inputs...)
	if o.Forward == nil {
		s.fail(ErrArgument, "the operator has no Forward")
	}
	s.nested(false, func(inner *Scope) {
		made := o.Forward(inner, inner.aliases(inputs))
		s.begin(o.Name, made...)
		outputs = s.aliases(made)
		for _, y := range outputs {
			if y.mem.shared == nil {
				y.mem.viewed = true // It may be a view of an input.
			}
		}
	})
	s.begin(o.Name, inputs...)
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

// aliases returns handles that a user's function may free. A nil stays nil.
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
	if o.Backward == nil {
		s.fail(ErrGradient, "the operator has no Backward; Detach its inputs, or use Infer")
	}
	inputs, outputs := slices.Clip(saved[:len(targets)]), saved[len(targets):]
	for i, y := range outputs {
		if dy[i] != nil {
			dy[i] = s.Contiguous(dy[i])
		} else if y.Type().IsFloat() {
			dy[i] = s.Zeros(y.Type(), y.Shape()...)
		}
	}
	gradients := o.Backward(s, inputs, outputs, dy)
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
