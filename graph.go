package tenon

import (
	"math"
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
	limit  int // on the bytes of each recording

	freed   atomic.Bool
	refs    atomic.Int32 // the user's, and one for each Do that has replayed it
	cleanup runtime.Cleanup
	*programs
}

// programs holds a graph's recordings. Which writes to a gradient overwrite and
// which add depends on what is pending, so each such state has its own.
type programs struct {
	mu   sync.Mutex
	list []*program // only ever appended to
}

func (ps *programs) all() []*program {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.list
}

func (ps *programs) add(p *program) *program {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.list = append(ps.list, p)
	return p
}

// Capture records the work that fn does on inputs like the examples, without
// running it. [Scope.Replay] then runs it on other values of the same shapes.
//
// The Go code in fn does not run again, so all that changes between replays must
// be in tensors: the inputs, or those that fn finds elsewhere, such as
// parameters, which the graph reads and writes in place and keeps alive. In fn,
// reading a tensor, keeping one and writing to an input are errors.
//
// A replay that finds other gradients pending or other parameters frozen than the capture did, or that is
// itself being captured, calls fn again. It fails with [ErrCapture] if a Go value
// has changed what fn does.
func (s *Scope) Capture(fn func(s *Scope, inputs ...*Tensor) []*Tensor, examples ...*Tensor) *Graph {
	return s.CaptureWithin(math.MaxInt, fn, examples...)
}

// CaptureWithin is [Scope.Capture] that fails with [ErrOutOfMemory] as soon as the recording takes more than
// limit bytes, as [Graph.Bytes] counts them.
func (s *Scope) CaptureWithin(limit int, fn func(s *Scope, inputs ...*Tensor) []*Tensor, examples ...*Tensor) *Graph {
	defer s.takeTurn().end()
	s.begin("Capture", examples...)
	if fn == nil {
		s.fail(ErrArgument, "the function is nil")
	}
	s.notWhileCapturing("a capture cannot begin inside another")
	s.notWhileRecomputing()
	s.dropFreedGraphs()
	g := &Graph{device: s.run.device, fn: fn, policy: s.policy, taping: s.taping, limit: limit, programs: &programs{}}
	for _, x := range examples {
		g.inputs = append(g.inputs, x.layout.Packed(x.layout.Type))
	}
	g.refs.Store(1)
	g.add(s.capture(g, nil))
	g.cleanup = runtime.AddCleanup(g, (*programs).free, g.programs)
	return g
}

// Replay runs a graph on inputs of the types and shapes that it was captured
// for, and returns its outputs as new tensors of the scope. No gradient flows
// into or out of a replay: call [Scope.Backward] inside the graph. One outside it
// fails if it reaches an output that depends on a parameter, unless the graph was
// captured under Infer or has differentiated that output itself.
//
// On the CPU, a cancelled context ends a replay between two of its operators. A
// GPU finishes one that it has begun.
func (s *Scope) Replay(g *Graph, inputs ...*Tensor) []*Tensor {
	defer s.takeTurn().end()
	s.begin("Replay", inputs...)
	s.notWhileRecomputing()
	s.checkReplay(g, inputs)
	if s.run.recorder != nil {
		return s.inline(g, inputs)
	}
	return s.replay(g, s.programFor(g, inputs), inputs)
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
	inputGap := s.run.dependence.gap
	s.checkUnchanged(g)
	rec := s.run.recorder
	outerKernels := rec.firstKernels
	rec.firstKernels = g.firstKernels()
	defer func() { rec.firstKernels = outerKernels }()
	s.nested(g.taping, func(inner *Scope) {
		var made []*Tensor
		inner.policy = s.graphPolicy(g)
		s.yield(func() { made = g.fn(inner, inputs...) })
		for _, y := range made {
			inner.begin("Replay", y)
			s.run.dependence = dependence{gap: inputGap}
			outputs = append(outputs, s.copyOf(y, y.layout.Packed(y.layout.Type)))
			if inner.awaitsGradient(y) {
				s.markWritten(outputs[len(outputs)-1].mem, s.replayGap())
			}
		}
	})
	return outputs
}

// programFor returns the recording for the gradients that are pending now, and makes it if there is none.
func (s *Scope) programFor(g *Graph, inputs []*Tensor) *program {
	for _, p := range g.all() {
		if s.suits(p) {
			return p
		}
	}
	s.checkUnchanged(g)
	p := g.add(s.capture(g, nil))
	s.begin("Replay", inputs...)
	return p
}

// Free releases the graph's memory, and its hold on the tensors that it uses,
// once the scopes that have replayed it end.
func (g *Graph) Free() {
	if g != nil && g.device != nil && g.freed.CompareAndSwap(false, true) {
		g.device.announce(&departure{graph: g})
		g.release()
	}
}

// hold keeps a graph alive until the Do ends. It reports false if the graph has already been released.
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

// dropFreedGraphs releases the freed graphs that this Do still holds, so that memory stays flat in a long one.
func (s *Scope) dropFreedGraphs() {
	r := s.run
	if len(r.freedGraphs) == 0 {
		return
	}
	s.check(r.sync())
	for _, g := range r.freedGraphs {
		delete(r.graphs, g)
		g.release()
	}
	r.freedGraphs = nil
}

func (g *Graph) release() {
	if g.refs.Add(-1) == 0 {
		g.cleanup.Stop()
		g.free()
		g.fn = nil
	}
}

func (ps *programs) free() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, p := range ps.list {
		p.free()
	}
	ps.list = nil
}
