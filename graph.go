package tenon

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tenon/tenon/internal/op"
)

// A Graph is work that was recorded once, to be replayed with planned memory and
// almost no overhead: as a CUDA graph on a GPU. It belongs to the device, and
// many scopes may replay it at once if it writes to no shared tensor.
type Graph struct {
	device *Device
	fn     func(*Scope, ...*Tensor) []*Tensor
	inputs []op.Layout
	policy *Policy
	taping bool

	freed   atomic.Bool
	refs    atomic.Int32 // the user's, and one for each Do that has replayed it
	cleanup runtime.Cleanup
	*programs
}

// programs holds a graph's recordings. Which writes to a gradient overwrite and
// which add depends on what is pending, so each such state has its own.
type programs struct {
	mu   sync.Mutex
	list []*program
}

// Capture records the work that fn does on inputs like the examples, without
// running it. [Scope.Replay] then runs it on other values of the same shapes.
//
// The Go code in fn does not run again, so all that changes between replays must
// be in tensors: the inputs, or those that fn finds elsewhere, such as
// parameters, which the graph reads and writes in place and keeps alive. In fn,
// reading a tensor, keeping one and writing to an input are errors.
//
// A replay that finds other gradients pending than the capture did calls fn
// once more, to record for that case.
func (s *Scope) Capture(fn func(s *Scope, inputs ...*Tensor) []*Tensor, examples ...*Tensor) *Graph {
	s.begin("Capture", examples...)
	s.notWhileCapturing("a capture cannot begin inside another")
	s.dropFreedGraphs()
	g := &Graph{device: s.run.device, fn: fn, policy: s.policy, taping: s.taping, programs: &programs{}}
	for _, x := range examples {
		g.inputs = append(g.inputs, x.layout.Packed(x.layout.Type))
	}
	g.refs.Store(1)
	g.list = append(g.list, s.capture(g))
	g.cleanup = runtime.AddCleanup(g, g.free, g.device)
	return g
}

// Replay runs a graph on inputs of the types and shapes that it was captured
// for, and returns its outputs as new tensors of the scope. No gradient flows
// into or out of a replay: call [Scope.Backward] inside the graph.
//
// On the CPU, a cancelled context ends a replay between two of its operators. A
// GPU finishes one that it has begun.
func (s *Scope) Replay(g *Graph, inputs ...*Tensor) []*Tensor {
	s.begin("Replay", inputs...)
	s.checkReplay(g, inputs)
	if s.run.recorder != nil {
		return s.inline(g, inputs)
	}
	return s.replay(s.programFor(g), inputs)
}

func (s *Scope) checkReplay(g *Graph, inputs []*Tensor) {
	switch {
	case g == nil || g.device == nil:
		s.fail(ErrArgument, "the graph is nil")
	case g.device != s.run.device:
		s.fail(ErrMixed, "the graph is on another device (%s) than the scope (%s)", g.device.Name(), s.run.device.Name())
	case g.freed.Load() || !s.run.hold(g):
		s.fail(ErrFreed, "the graph was freed")
	case len(inputs) != len(g.inputs):
		s.fail(ErrArgument, "the graph takes %d inputs, not %d", len(g.inputs), len(inputs))
	case s.tracks(inputs...):
		s.fail(ErrGradient, "no gradient flows into a replay's inputs; Detach them")
	}
	for i, x := range inputs {
		if want := &g.inputs[i]; x.layout.Type != want.Type {
			s.fail(ErrType, "input %d was captured as %v", i, *want)
		} else if !slices.Equal(x.layout.Dims(), want.Dims()) {
			s.fail(ErrShape, "input %d was captured as %v; capture a graph for each shape", i, *want)
		}
	}
}

// inline makes a graph part of the one that is being captured.
func (s *Scope) inline(g *Graph, inputs []*Tensor) (outputs []*Tensor) {
	s.nested(g.taping, func(inner *Scope) {
		inner.policy = g.policy
		for _, y := range g.fn(inner, inputs...) {
			inner.begin("Replay", y)
			outputs = append(outputs, s.copyOf(y, y.layout.Packed(y.layout.Type)))
		}
	})
	return outputs
}

func (s *Scope) programFor(g *Graph) *program {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, p := range g.list {
		if s.suits(p) {
			return p
		}
	}
	p := s.capture(g)
	s.run.opName = "Replay"
	g.list = append(g.list, p)
	return p
}

// Free releases the graph's memory, and its hold on the tensors that it uses,
// once the scopes that have replayed it end.
func (g *Graph) Free() {
	if g != nil && g.freed.CompareAndSwap(false, true) {
		g.release()
	}
}

// hold keeps a graph alive until the Do ends, unless it is gone already.
func (r *run) hold(g *Graph) bool {
	if _, held := r.graphs[g]; held {
		return true
	}
	if !retain(&g.refs) {
		return false
	}
	r.graphs[g] = struct{}{}
	return true
}

// dropFreedGraphs lets a long Do that makes and frees many graphs stay flat.
func (s *Scope) dropFreedGraphs() {
	for g := range s.run.graphs {
		if g.freed.Load() {
			s.check(s.run.sync())
			delete(s.run.graphs, g)
			g.release()
		}
	}
}

func (g *Graph) release() {
	if g.refs.Add(-1) == 0 {
		g.cleanup.Stop()
		g.free(g.device)
	}
}

func (ps *programs) free(d *Device) {
	for _, p := range ps.list {
		p.free(d)
	}
	ps.list = nil
	d.keptFrees.Add(1)
}

func (ps *programs) bytes() (total int) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, p := range ps.list {
		p.mu.Lock()
		total += p.arenaBytes * max(len(p.instances), 1)
		p.mu.Unlock()
	}
	return total
}
