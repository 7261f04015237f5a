package tenon

import (
	"slices"

	"github.com/tenon/tenon/internal/op"
)

// A parameter is the gradient side of a trainable tensor. A lease on the
// gradient's storage guards its fields.
type parameter struct {
	grad *Tensor // its memory comes with the first write
	// pending says that grad holds a gradient. If not, the next write overwrites.
	pending bool
}

// Parameter returns a trainable copy of x, which has a float type. It belongs to
// the device, as if kept, and [Scope.Backward] computes its gradient.
func (s *Scope) Parameter(x *Tensor) *Tensor {
	m := s.begin("Parameter", x)
	s.needFloat(x)
	s.notWhileCapturing("a parameter cannot be made during capture")
	p := s.copyOf(x, x.layout.Packed(x.layout.Type))
	p.param = &parameter{grad: &Tensor{layout: p.layout, mem: s.newStorage()}}
	s.run.share(p.param.grad.mem)
	s.keep(p)
	s.owned = s.owned[:m]
	return p
}

// Grad returns the gradient of a parameter, or nil if it has none since it was
// last cleared. The result is a view, so [Scope.Copy] can change the gradient.
func (s *Scope) Grad(p *Tensor) *Tensor {
	s.begin("Grad", p)
	if !s.claimGrad(s.parameterOf(p), reading).pending {
		return nil
	}
	return s.alias(p.param.grad, p.param.grad.layout)
}

// ClearGrad discards the gradients of parameters. An optimiser's step does it by itself.
func (s *Scope) ClearGrad(parameters ...*Tensor) {
	for _, p := range parameters {
		s.begin("ClearGrad", p)
		s.claimGrad(s.parameterOf(p), writing).pending = false
	}
}

func (s *Scope) parameterOf(t *Tensor) *parameter {
	if t.param == nil {
		s.fail(ErrGradient, "%v is not a parameter; make one with Parameter", t)
	}
	return t.param
}

// claimGrad comes before any look at a parameter's gradient.
func (s *Scope) claimGrad(p *parameter, want lease) *parameter {
	s.use(p.grad.mem, want)
	if rec := s.run.recorder; rec != nil {
		rec.noteGradient(p, want)
	}
	return p
}

// gradBuffer returns the memory of a target's gradient, in the target's layout,
// and whether a write must add to it. The caller must write all of it.
func (s *Scope) gradBuffer(t target) (buffer *Tensor, accumulate bool) {
	if p := t.param; p != nil {
		s.claimGrad(p, writing)
		if mem := p.grad.mem; mem.block.Size == 0 {
			mem.block = s.block(p.grad.layout.Bytes())
			mem.ptr, mem.shared.holding.block = mem.block.Ptr, mem.block
		}
		if s.run.recorder == nil {
			s.run.written[p] = struct{}{}
		}
		accumulate, p.pending = p.pending, true
		return p.grad, accumulate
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

// soleActivation returns the activation that made a target, if the caller alone consumes it.
func (t target) soleActivation() *fusedActivation {
	if t.node == nil || t.node.consumers != 1 {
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
