package tenon

import (
	"cmp"
	"slices"

	"github.com/tenon/tenon/internal/op"
)

// A node is the record of one operator on the tape. It lives while its result's
// handle or a later node needs it, so a dropped branch frees what it saved.
type node struct {
	run      *run
	name     string
	sequence uint64
	refs     int
	layout   op.Layout // of the result's gradient
	inputs   []target
	saved    []savedTensor
	// backward hands the result's gradient on. It is nil once it has run.
	backward func(s *Scope, dy *Tensor)

	// gap is set if an operand depends on a parameter in a way that the tape does not know.
	gap            *gap
	differentiated bool

	// permutation marks a permuted view, whose gradient can be its input's own memory.
	permutation []int
	// narrowsParameter marks the Cast of a float32 parameter to a half type.
	narrowsParameter bool
	// activation is set where the result came out of a fused activation.
	activation *fusedActivation
	// recomputation is set while some of the saved tensors have no memory.
	recomputation *recomputation
	// stack has the calls that led to the operator, under Policy.FindNaN.
	stack callStack

	// While Backward runs:
	grad      *Tensor
	consumers int
}

// A target is where an input's gradient goes: an earlier node, a parameter, or nowhere.
type target struct {
	node   *node
	param  *parameter
	layout *op.Layout
}

func (t target) wanted() bool { return t.layout != nil }

type savedTensor struct {
	*Tensor
	version uint64
}

// targetOf returns where t's gradient would go. t may be nil.
func (s *Scope) targetOf(t *Tensor) target {
	if t == nil || !s.taping {
		return target{}
	}
	if s.trains(t.param) {
		return target{param: t.param, layout: &t.param.grad.layout}
	}
	if n := s.historyOf(t); n != nil {
		return target{node: n, layout: &n.layout}
	}
	return target{}
}

func (s *Scope) historyOf(t *Tensor) *node {
	if n := t.node.Load(); n != nil && n.run == s.run {
		return n
	}
	return nil
}

func (s *Scope) needOffTape(dst *Tensor) {
	if s.historyOf(dst) != nil {
		s.fail(ErrGradient, "the destination is on the tape, which would not see the write; Detach it, or make it under Infer")
	}
}

// tracks reports whether a gradient is wanted for any of the tensors, which may be nil.
func (s *Scope) tracks(tensors ...*Tensor) bool {
	for _, t := range tensors {
		if s.targetOf(t).wanted() {
			return true
		}
	}
	return false
}

// track puts y on the tape as made from the inputs, and returns its node for
// the caller to complete. It returns nil if no gradient is wanted.
func (s *Scope) track(y *Tensor, inputs ...*Tensor) *node {
	if !y.layout.Type.IsFloat() || !s.tracks(inputs...) {
		return nil
	}
	r := s.run
	r.sequence++
	n := &node{
		run: r, name: r.opName, sequence: r.sequence, refs: 1, gap: r.dependence.gap,
		layout: y.layout.Packed(y.layout.Type), inputs: make([]target, len(inputs)),
	}
	for i, t := range inputs {
		if n.inputs[i] = s.targetOf(t); n.inputs[i].node != nil {
			n.inputs[i].node.refs++
		}
	}
	if s.policy.FindNaN {
		n.stack = currentStack()
	}
	if pass := r.forwardPass; pass != nil {
		pass.nodes = append(pass.nodes, n)
	}
	y.explain().node.Store(n)
	return n
}

// trackAll is track for any number of results. The caller's backward gets the
// gradient of each, which is nil where none came.
func (s *Scope) trackAll(results, inputs []*Tensor) (n *node, setBackward func(func(s *Scope, dy []*Tensor))) {
	// The operator gets one tape node, and each result gets a small one that stores its gradient. The operator's node runs after them all.
	joint, gradients := s.empty(op.Dense(op.Float32, 0)), make([]*Tensor, len(results))
	defer s.run.drop(joint)
	if !slices.ContainsFunc(results, func(y *Tensor) bool { return y.layout.Type.IsFloat() }) || !s.tracks(inputs...) {
		return nil, nil
	}
	n = s.track(joint, inputs...)
	for i, y := range results {
		if own := s.track(y, joint); own != nil {
			own.backward = func(s *Scope, dy *Tensor) {
				gradients[i] = n.save(dy)
				if n.grad == nil {
					n.grad = s.newTensor(&n.layout, 0)
				}
			}
		}
	}
	return n, func(backward func(*Scope, []*Tensor)) {
		n.backward = func(s *Scope, _ *Tensor) { backward(s, gradients) }
	}
}

// save keeps t's memory for the backward pass, and returns a handle on it.
func (n *node) save(t *Tensor) *Tensor {
	saved := t.handle(t.layout)
	n.saved = append(n.saved, savedTensor{saved, t.mem.version})
	return saved
}

// saveIf is save where the tensor is only needed for some gradients.
func (n *node) saveIf(needed bool, t *Tensor) *Tensor {
	if !needed {
		return nil
	}
	return n.save(t)
}

// forget takes t off the run's tape.
func (r *run) forget(t *Tensor) {
	if n := t.node.Load(); n != nil && n.run == r {
		t.node.Store(nil)
		n.release()
	}
}

func (n *node) release() {
	for unneeded := []*node{n}; len(unneeded) > 0; {
		n, unneeded = unneeded[len(unneeded)-1], unneeded[:len(unneeded)-1]
		if n.refs--; n.refs > 0 {
			continue
		}
		for _, in := range n.inputs {
			if in.node != nil {
				unneeded = append(unneeded, in.node)
			}
		}
		n.inputs = nil
		n.spend()
	}
}

// spend frees what the node holds for its backward pass.
func (n *node) spend() {
	for _, t := range n.saved {
		n.run.drop(t.Tensor)
	}
	if n.grad != nil {
		n.run.drop(n.grad)
	}
	n.endRecomputation(n.run)
	n.saved, n.grad, n.backward, n.activation = nil, nil, nil, nil
}

// Backward adds the gradient of loss, which has one element, to that of each
// parameter that it depends on. It frees what the tape saved as it goes, so
// each result can be differentiated once.
//
// The gradient is whole, or Backward fails with [ErrGradient] before it adds anything:
// only [Scope.Detach], [Scope.Infer] and [Scope.Freeze] make a value that depends on a parameter a constant.
func (s *Scope) Backward(loss *Tensor) {
	defer s.takeTurn().end()
	m := s.begin("Backward", loss)
	if loss.Len() != 1 {
		s.fail(ErrShape, "the loss must have one element, not %d; reduce it, or use BackwardFrom", loss.Len())
	}
	s.needFloat(loss)
	s.backward(loss, s.full(loss.layout.Packed(loss.layout.Type), 1))
	s.end(m)
}

// BackwardFrom is [Scope.Backward] for a result y of any shape, whose own gradient is dy.
func (s *Scope) BackwardFrom(y, dy *Tensor) {
	defer s.takeTurn().end()
	s.begin("BackwardFrom", y, dy)
	s.sameType(y, dy)
	if !slices.Equal(y.layout.Dims(), dy.layout.Dims()) {
		s.fail(ErrShape, "a gradient must have the shape of its tensor")
	}
	s.backward(y, dy)
}

// copyGradientsInUse moves each saved tensor that is a view of a parameter's gradient to a copy, as the pass may write to that gradient.
func (s *Scope) copyGradientsInUse(nodes []*node) {
	var copies map[*storage]*Tensor
	for _, n := range nodes {
		for _, t := range n.saved {
			p := t.mem.gradientOf()
			if p == nil {
				continue
			}
			if copies == nil {
				copies = map[*storage]*Tensor{}
			}
			if copies[t.mem] == nil {
				copies[t.mem] = s.copyOf(p.grad, p.grad.layout)
			}
			t.mem = copies[t.mem].mem
			t.mem.refs.Add(1)
			p.grad.mem.release(s.run)
		}
	}
	for _, copied := range copies {
		s.run.drop(copied)
	}
}

func (s *Scope) backward(y, dy *Tensor) {
	s.notWhileRecomputing()
	root := s.targetOf(y)
	if g := s.gapOf(y); g != nil && s.taping {
		s.failAtGap(g)
	} else if !root.wanted() {
		s.fail(ErrGradient, "the tensor depends on no parameter that is not frozen, or was made or differentiated under Infer")
	}
	nodes := s.history(root.node)
	s.run.dependence = dependence{}
	s.nested(false, func(s *Scope) {
		defer s.reserve("Backward")()
		s.copyGradientsInUse(nodes)
		if dy.mem.gradientOf() != nil {
			dy = s.copyOf(dy, dy.layout.Packed(dy.layout.Type))
		}
		hooks := s.beginHooks(root, nodes)
		if root.node != nil && root.node.grad == nil {
			root.node.grad = dy.handle(dy.layout) // Its turn is first, so even kept memory needs no copy.
		} else {
			s.give(root, dy)
		}
		hooks.passed(s, root)
		for _, n := range nodes {
			if n.grad != nil {
				s.differentiate(n)
			}
			n.differentiated = true
			n.spend()
			hooks.passed(s, n.inputs...)
		}
		hooks.end(s)
	})
	for _, n := range nodes {
		inputs := n.inputs
		n.inputs = nil
		for _, in := range inputs {
			if in.node != nil {
				in.node.release()
			}
		}
	}
}

// differentiate hands a node's gradient on to its inputs.
func (s *Scope) differentiate(n *node) {
	if n.recomputation != nil {
		s.recompute(n.recomputation)
	}
	s.run.forwardStack = n.stack
	defer func() { s.run.forwardStack = nil }()
	m := s.begin(n.name + " gradient")
	n.backward(s, n.grad)
	s.end(m)
}

// history checks the nodes that root depends on, counts their consumers, and
// returns them from the last made to the first.
func (s *Scope) history(root *node) []*node {
	if root == nil {
		return nil
	}
	root.consumers = 0
	nodes, seen := []*node{root}, map[*node]bool{root: true}
	for i := 0; i < len(nodes); i++ {
		s.checkDifferentiable(nodes[i])
		for _, in := range nodes[i].inputs {
			if in.node == nil {
				continue
			}
			if !seen[in.node] {
				seen[in.node], in.node.consumers = true, 0
				nodes = append(nodes, in.node)
			}
			in.node.consumers++
		}
	}
	slices.SortFunc(nodes, func(a, b *node) int { return cmp.Compare(b.sequence, a.sequence) })
	return nodes
}

func (s *Scope) checkDifferentiable(n *node) {
	if n.backward == nil {
		s.fail(ErrGradient, "an earlier Backward has already passed through this %s; compute it again, or Detach it", n.name)
	}
	if s.isOpen(n.gap) {
		s.failAtGap(n.gap)
	}
	if rec := s.run.recorder; rec != nil && n.sequence <= rec.firstSequence {
		s.fail(ErrCapture, "the gradient would flow into a %s made before the capture; Detach it", n.name)
	}
	for _, t := range n.saved {
		if t.version != t.mem.version {
			s.fail(ErrGradient, "%s needs %v for its gradient, but that was written to since", n.name, t.Tensor)
		}
	}
}
