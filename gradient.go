package tenon

import (
	"slices"
	"sync/atomic"

	"github.com/tenon/tenon/internal/op"
)

// A parameter is the gradient side of a trainable tensor. A lease on the
// gradient's storage guards its fields.
type parameter struct {
	grad *Tensor // its memory comes with the first write
	// pending says that grad holds a gradient. If not, the next write overwrites.
	pending bool
	// lost says that a failure has left it unknown whether an accumulated gradient was used.
	lost bool
	// frozen is written under the lease, and read without one. A frozen parameter has no pending gradient.
	frozen atomic.Bool
	hooks  []*attachedHook
}

// gradientOf returns the parameter whose gradient lies in mem, or nil.
func (mem *storage) gradientOf() *parameter {
	if mem.shared == nil || mem.shared.parameter == nil || mem.shared.parameter.grad.mem != mem {
		return nil
	}
	return mem.shared.parameter
}

// Parameter returns a trainable copy of x, which has a float type. It belongs to
// the device, as if kept, and [Scope.Backward] computes its gradient.
func (s *Scope) Parameter(x *Tensor) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Parameter", x)
	s.needFloat(x)
	s.notWhileCapturing("a parameter cannot be made during capture")
	p := s.copyOf(x, x.layout.Packed(x.layout.Type))
	p.param = &parameter{grad: &Tensor{layout: p.layout, mem: s.newStorage()}}
	s.run.share(p.param.grad.mem)
	s.keep(p.explain())
	p.mem.gap, p.mem.shared.parameter, p.param.grad.mem.shared.parameter = nil, p.param, p.param
	s.owned = s.owned[:m]
	return p
}

// Grad returns the gradient of a parameter, or nil if it has none since it was
// last cleared. The result is a view, so [Scope.Copy] can change the gradient, and
// a later [Scope.Backward] does. As an operand it is a constant.
func (s *Scope) Grad(p *Tensor) *Tensor {
	defer s.takeTurn().end()
	s.begin("Grad", p)
	if !s.claimGrad(s.parameterOf(p), reading) {
		return nil
	}
	return s.alias(p.param.grad, p.param.grad.layout)
}

// AddGrad adds g to the gradient of a parameter that is not frozen, or makes g that gradient if it has none. g has the
// parameter's type and broadcasts to its shape; it counts as a constant. No [GradientHook] is called.
func (s *Scope) AddGrad(p, g *Tensor) {
	defer s.takeTurn().end()
	m, param := s.begin("AddGrad", p, g), s.parameterOf(p)
	s.notWhileRecomputing()
	if s.sameType(p, g); !s.trains(param) {
		s.fail(ErrGradient, "the parameter is frozen")
	}
	if g = s.alias(g, s.broadcastTo(g, p.layout.Dims())); g.mem == param.grad.mem {
		g = s.copyOf(g, param.grad.layout)
	}
	s.give(target{param: param, layout: &param.grad.layout}, g)
	s.end(m)
}

// ClearGrad discards the gradients of parameters. An optimiser's step does it by itself.
func (s *Scope) ClearGrad(parameters ...*Tensor) {
	defer s.takeTurn().end()
	for _, p := range parameters {
		s.begin("ClearGrad", p)
		s.endGradient(s.parameterOf(p))
	}
}

func (s *Scope) parameterOf(t *Tensor) *parameter {
	if t.param == nil {
		s.fail(ErrGradient, "%v is not a parameter; make one with Parameter", t)
	}
	return t.param
}

// gradBuffer returns the memory of a target's gradient, in the target's layout,
// and whether a write must add to it. The caller must write all of it.
func (s *Scope) gradBuffer(t target) (buffer *Tensor, accumulate bool) {
	if p := t.param; p != nil {
		return p.grad, s.beginGradientWrite(p)
	}
	n := t.node
	if n.permutation != nil && n.grad == nil {
		if l := n.inputs[0].layout.Permute(n.permutation...); l.SamePlaces(&n.layout) {
			buffer, accumulate = s.gradBuffer(n.inputs[0])
			return s.alias(buffer, l), accumulate
		}
	}
	old := n.grad
	if old != nil && old.mem.refs.Load() == 1 && old.layout.SamePlaces(&n.layout) {
		return old, true
	}
	n.grad = s.newTensor(&n.layout, n.layout.Bytes())
	if old != nil { // It is another node's too, or lies otherwise.
		s.copyInto(n.grad, s.own(old))
	}
	return n.grad, old != nil
}

// zeroedGradBuffer is gradBuffer for a caller that only adds to a part of it.
func (s *Scope) zeroedGradBuffer(t target) *Tensor {
	buffer, accumulate := s.gradBuffer(t)
	if !accumulate {
		s.fill(buffer, 0)
	}
	return buffer
}

// give adds g to a target's gradient, summing over the axes along which the
// target was broadcast. A first gradient is taken over without a copy.
func (s *Scope) give(t target, g *Tensor) {
	if !t.wanted() {
		return
	}
	if !slices.Equal(g.layout.Dims(), t.layout.Dims()) {
		g = s.sumTo(g, t.layout.Dims())
	}
	// The memory of a user or a parameter may change before this node's turn.
	if n := t.node; n != nil && n.grad == nil && g.layout.Type == n.layout.Type && g.mem.shared == nil {
		n.grad = g.handle(g.layout)
		return
	}
	if buffer, accumulate := s.gradBuffer(t); accumulate {
		s.addInto(buffer, g)
	} else {
		s.copyInto(buffer, g)
	}
}

// A fusedActivation is what the gradient of an activation inside a product or a
// convolution needs. The result's only consumer may apply it in its own pass.
type fusedActivation struct {
	kind op.Activation
	// value is the result for ReLU, and the activation's input otherwise.
	value *Tensor
	// aux is what a product saved, in the form that another product can read.
	aux *Tensor
	// applied says that the node's gradient is already that of the activation's input.
	applied bool
}

// soleActivation returns the activation that made a target, if the caller alone consumes it and its values are at hand.
func (t target) soleActivation() *fusedActivation {
	if t.node == nil || t.node.consumers != 1 || t.node.recomputation != nil {
		return nil
	}
	return t.node.activation
}

// throughActivation turns the gradient of a node's result into that of its activation's input.
func (s *Scope) throughActivation(n *node, dy *Tensor) *Tensor {
	a := n.activation
	if a == nil || a.applied {
		return dy
	}
	dz := s.empty(n.layout)
	s.runMap(activationPrograms[a.kind].Gradient(1), nil, a.value, dy, dz)
	return dz
}
