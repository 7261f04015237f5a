package tenon

import "slices"

// A GradientHook follows each [Scope.Backward] that reaches any of its parameters. Its functions may be nil. They run in
// a scope of their own, as under Infer, and their operators are part of a graph that is being captured.
type GradientHook struct {
	// Begin comes before any gradient changes. It is told which parameters the loss depends on; no frozen one is among them.
	Begin func(s *Scope, reached []bool)
	// Complete is called once for each of those, with its index, when this Backward will add nothing more to its gradient.
	// The rest of the pass is still to come. The gradient may be nil, if an operator's derivative gave none.
	Complete func(s *Scope, index int)
	// End comes after the whole pass.
	End func(s *Scope)
}

// An attachedHook is a hook with the index of each of its parameters.
type attachedHook struct {
	GradientHook
	indices map[*parameter]int
}

// HookGradients attaches a hook to some parameters, all different, until the function that it returns is called. Hooks
// run in the order of their attachment. Neither call may be made while another Do is in a Backward through the parameters.
// A graph keeps the work of the hooks that it was captured with.
func (s *Scope) HookGradients(parameters []*Tensor, hook GradientHook) (remove func()) {
	defer s.takeTurn().end()
	s.begin("HookGradients", parameters...)
	s.notWhileCapturing("a replay cannot attach a hook; do it before the capture")
	h := &attachedHook{hook, map[*parameter]int{}}
	for i, t := range parameters {
		p := s.parameterOf(t)
		if _, twice := h.indices[p]; twice {
			s.fail(ErrArgument, "parameter %d is in the list twice", i)
		}
		s.use(p.grad.mem, writing)
		h.indices[p] = i
	}
	for p := range h.indices {
		p.hooks = append(p.hooks, h)
	}
	return func() {
		for p := range h.indices {
			p.hooks = slices.DeleteFunc(slices.Clone(p.hooks), func(other *attachedHook) bool { return other == h })
		}
	}
}

// A hookedPass calls the hooks of one Backward.
type hookedPass struct {
	hooks []*attachedHook
	uses  map[*parameter]int // how often each hooked parameter is an input of the nodes that are still to come
}

func (pass *hookedPass) count(inputs ...target) {
	for _, in := range inputs {
		if in.param == nil || len(in.param.hooks) == 0 {
			continue
		}
		if pass.uses == nil {
			pass.uses = map[*parameter]int{}
		}
		pass.uses[in.param]++
		for _, h := range in.param.hooks {
			if !slices.Contains(pass.hooks, h) {
				pass.hooks = append(pass.hooks, h)
			}
		}
	}
}

func (s *Scope) beginHooks(root target, nodes []*node) (pass hookedPass) {
	pass.count(root)
	for _, n := range nodes {
		pass.count(n.inputs...)
	}
	for _, h := range pass.hooks {
		reached := make([]bool, len(h.indices))
		for p, i := range h.indices {
			reached[i] = pass.uses[p] > 0
		}
		if h.Begin != nil {
			s.callHook(func(s *Scope) { h.Begin(s, reached) })
		}
	}
	return pass
}

// passed notes that a node's inputs have had their share of its gradient.
func (pass *hookedPass) passed(s *Scope, inputs ...target) {
	for _, in := range inputs {
		if pass.uses[in.param] == 0 {
			continue
		}
		if pass.uses[in.param]--; pass.uses[in.param] > 0 {
			continue
		}
		for _, h := range in.param.hooks {
			if h.Complete != nil {
				s.callHook(func(s *Scope) { h.Complete(s, h.indices[in.param]) })
			}
		}
	}
}

func (pass *hookedPass) end(s *Scope) {
	for _, h := range pass.hooks {
		if h.End != nil {
			s.callHook(h.End)
		}
	}
}

func (s *Scope) callHook(fn func(*Scope)) {
	s.nested(false, func(inner *Scope) { s.yield(func() { fn(inner) }) })
	s.begin("Backward")
}
