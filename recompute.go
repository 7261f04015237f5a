package tenon

import (
	"fmt"
	"slices"
)

// Recompute returns fn(s, inputs...), and trades time for memory: it frees what fn's operators saved for
// their gradients, and [Scope.Backward] calls fn again when it needs that. fn runs in a nested scope, and its
// outputs move to s. Gradients reach the inputs, and all else that fn uses, as they do without Recompute.
//
// Tensors from outside that fn writes to change once, and the second call sees a copy of them as the first found
// them. So dropout draws the same mask, and batch norm's running statistics move once. fn's Go code does run
// twice. Backward fails with [ErrGradient] if the second call computes something else, because a Go value or a tensor
// has changed. Pass as inputs the tensors that may be freed, or whose variables may be assigned, before Backward.
//
// Under Infer, or inside another Recompute, fn is only called. fn must not call Backward, Capture or Replay.
func (s *Scope) Recompute(fn func(s *Scope, inputs ...*Tensor) []*Tensor, inputs ...*Tensor) (outputs []*Tensor) {
	defer s.takeTurn().end()
	s.begin("Recompute", inputs...)
	if fn == nil {
		s.fail(ErrArgument, "the function is nil")
	}
	var c *recomputation
	if s.taping && s.run.forwardPass == nil {
		c = s.newRecomputation(fn, inputs)
		defer c.release(s.run)
	}
	s.nested(s.taping, func(inner *Scope) {
		if inner.watching = s.watching; c == nil {
			s.yield(func() { outputs = fn(inner, slices.Clone(inputs)...) })
		} else {
			pass := newForwardPass(c)
			outputs = inner.runForwardPass(pass, slices.Clone(inputs))
			c.dropSaved(s.run, pass)
		}
		for _, y := range outputs {
			if y != nil && y.owner.Load() == inner {
				s.own(y)
			}
		}
	})
	return outputs
}

// A recomputation holds what is needed to call a Recompute's function again. The nodes of the first
// call stay on the tape. The second call only supplies the values of the tensors that they saved.
type recomputation struct {
	fn     func(*Scope, ...*Tensor) []*Tensor
	policy *Policy
	inputs []recomputedInput
	refs   int // the nodes that wait for it, and Recompute while it runs

	nodeCount int
	dropped   []droppedTensor
	// snapshots has a copy of each storage from outside that the first call wrote to, as it was before.
	snapshots map[*storage]snapshot
	// kept describes what the first call made and kept, such as a cached constant, which the second call finds ready.
	kept map[*storage]keptContent
}

type recomputedInput struct {
	*Tensor
	onTape bool
}

// A droppedTensor is a saved tensor whose memory was given up.
type droppedTensor struct {
	node               *node
	nodeIndex, savedAt int
	content            uint64
}

type snapshot struct {
	copied  *Tensor
	content uint64
}

type keptContent struct{ content, version uint64 }

func (s *Scope) newRecomputation(fn func(*Scope, ...*Tensor) []*Tensor, inputs []*Tensor) *recomputation {
	c := &recomputation{fn: fn, policy: s.policy, refs: 1, snapshots: map[*storage]snapshot{}, kept: map[*storage]keptContent{}}
	for _, x := range inputs {
		held := x.handle(x.layout)
		held.param = x.param
		c.inputs = append(c.inputs, recomputedInput{held, s.historyOf(x) != nil})
	}
	return c
}

func (c *recomputation) release(r *run) {
	if c.refs--; c.refs > 0 {
		return
	}
	for _, x := range c.inputs {
		r.drop(x.Tensor)
	}
	for _, state := range c.snapshots {
		r.drop(state.copied)
	}
	*c = recomputation{}
}

// dropSaved ends the first call. It frees each saved tensor that the call itself computed.
func (c *recomputation) dropSaved(r *run, pass *forwardPass) {
	c.nodeCount = len(pass.nodes)
	for i, n := range pass.nodes {
		for j, t := range n.saved {
			if !pass.made[t.mem] || t.mem.shared != nil || t.mem.wrapped {
				continue
			}
			c.dropped = append(c.dropped, droppedTensor{n, i, j, pass.addTensor(0, t.Tensor)})
			if r.drop(t.Tensor); n.recomputation == nil {
				n.recomputation = c
				c.refs++
			}
		}
	}
	for mem := range pass.made {
		if mem.shared != nil {
			c.kept[mem] = keptContent{pass.contentOf(mem), mem.version}
		}
	}
}

// recompute calls the function again, and gives the nodes of the first call their saved tensors back.
func (s *Scope) recompute(c *recomputation) {
	defer explainRecomputeFailure()
	s.nested(false, func(s *Scope) { // This scope takes what the function returns from its own.
		s.nested(true, func(s *Scope) {
			s.policy = c.policy
			pass := newSecondPass(c)
			defer pass.restoreGaps()
			s.runForwardPass(pass, s.standIns(c.inputs))
			if s.begin("Recompute"); !c.isRepeatedBy(pass) {
				s.fail(ErrGradient, "the function computed something else the second time: a Go value that it uses has changed, or a tensor "+
					"was written to, frozen or unfrozen; pass tensors as inputs, and draw random numbers from a RandomState")
			}
			c.restoreSaved(s.run, pass)
		})
	})
}

// explainRecomputeFailure is deferred. It says that an error comes from the second call.
func explainRecomputeFailure() {
	recovered := recover()
	if e, ok := recovered.(*Error); ok && e.Kind == ErrFreed { //nolint:errorlint // Kind is never wrapped.
		e.Err = fmt.Errorf("%w; Backward was calling the function of a Recompute again, so pass it this tensor as an input", e.Err)
	}
	if recovered != nil {
		panic(recovered)
	}
}

// standIns returns handles on the inputs that are tracked as the inputs were, so that operators save the same tensors.
func (s *Scope) standIns(inputs []recomputedInput) []*Tensor {
	handles := make([]*Tensor, len(inputs))
	for i, x := range inputs {
		handles[i] = s.alias(x.Tensor, x.layout)
		if handles[i].param = x.param; x.onTape {
			handles[i].node.Store(&node{run: s.run, refs: 1, layout: x.layout.Packed(x.layout.Type)})
		}
	}
	return handles
}

func (c *recomputation) isRepeatedBy(pass *forwardPass) bool {
	return len(pass.nodes) == c.nodeCount && !slices.ContainsFunc(c.dropped, func(d droppedTensor) bool {
		saved := pass.nodes[d.nodeIndex].saved
		return d.node.recomputation != nil && (d.savedAt >= len(saved) || pass.addTensor(0, saved[d.savedAt].Tensor) != d.content)
	})
}

// restoreSaved points the handles that the first call's nodes hold to the second call's memory.
func (c *recomputation) restoreSaved(r *run, pass *forwardPass) {
	dropped := c.dropped
	for _, d := range dropped {
		if d.node.recomputation != nil {
			t, mem := &d.node.saved[d.savedAt], pass.nodes[d.nodeIndex].saved[d.savedAt].mem
			t.mem, t.version = mem, mem.version
			mem.refs.Add(1)
			t.freed.Store(false)
		}
	}
	for _, d := range dropped {
		d.node.endRecomputation(r)
	}
}

func (n *node) endRecomputation(r *run) {
	if c := n.recomputation; c != nil {
		n.recomputation = nil
		c.release(r)
	}
}

func (s *Scope) notWhileRecomputing() {
	if s.run.forwardPass != nil {
		s.fail(ErrArgument, "it cannot be called from the function of a Recompute, which runs twice")
	}
}
