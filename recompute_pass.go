package tenon

import (
	"hash/maphash"
	"math"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A forwardPass follows one call of a Recompute's function. It keeps a digest of how each storage got
// its values, so that two calls can be compared, and it keeps the second call from writing to outside state.
type forwardPass struct {
	of       *recomputation
	second   bool
	nodes    []*node // in the order that they were made
	made     map[*storage]bool
	contents map[*storage]uint64
	gaps     map[*storage]*gap // that the outside state had before the second call
}

func newForwardPass(c *recomputation) *forwardPass {
	return &forwardPass{of: c, made: map[*storage]bool{}, contents: map[*storage]uint64{}}
}

func newSecondPass(c *recomputation) *forwardPass {
	p := newForwardPass(c)
	p.second, p.gaps = true, map[*storage]*gap{}
	for mem, state := range c.snapshots {
		p.made[state.copied.mem], p.contents[state.copied.mem], p.gaps[mem] = true, state.content, mem.gap
	}
	for mem, kept := range c.kept {
		if mem.version == kept.version {
			p.contents[mem] = kept.content
		}
	}
	return p
}

// restoreGaps undoes what an operator did to the gaps of outside state, when it only wrote to a snapshot.
func (p *forwardPass) restoreGaps() {
	for mem, g := range p.gaps {
		mem.gap = g
	}
}

func (s *Scope) runForwardPass(p *forwardPass, inputs []*Tensor) (outputs []*Tensor) {
	defer s.reserve("Recompute")()
	s.run.forwardPass = p
	defer func() { s.run.forwardPass = nil }()
	s.yield(func() { outputs = p.of.fn(s, inputs...) })
	s.begin("Recompute")
	s.optional(outputs...)
	return outputs
}

// noteNew and noteUpload may be called on nil, outside any Recompute.
func (p *forwardPass) noteNew(mem *storage) {
	if p != nil {
		p.made[mem], p.contents[mem] = true, 0
	}
}

func (p *forwardPass) noteUpload(mem *storage, data []byte) {
	if p != nil {
		p.contents[mem] = maphash.Bytes(digestSeed, data)
	}
}

func (p *forwardPass) contentOf(mem *storage) uint64 {
	if content, known := p.contents[mem]; known {
		return content
	}
	return digestOf(mem.version, mem)
}

func (p *forwardPass) addTensor(earlier uint64, t *Tensor) uint64 {
	return digestOf(digestOf(earlier, t.layout), [2]uint64{uint64(t.offset), p.contentOf(t.mem)})
}

// followLaunch comes before each launch of a forward pass. In a second pass, it may replace arguments.
func (s *Scope) followLaunch(plan *backend.Plan, a *arguments, scalars []float64, call Call) {
	p, digest := s.run.forwardPass, digestCall(call)
	for _, v := range scalars {
		digest = digestOf(digest, math.Float64bits(v))
	}
	for i, t := range a.tensors[:a.count] {
		if t == nil {
			continue
		}
		state, copied := p.of.snapshots[t.mem]
		switch {
		case copied && plan.Packing != nil && plan.Packing.Operand == i:
			s.fail(ErrArgument, "the function of a Recompute cannot both write to a kept tensor and use it as a weight")
		case copied && p.second:
			t = &Tensor{layout: t.layout, mem: state.copied.mem, offset: t.offset}
			a.tensors[i] = t
		case !copied && a.writes.Has(i) && !p.made[t.mem]:
			s.takeSnapshot(t)
		}
		digest = p.addTensor(digest, t)
	}
	for i, t := range a.tensors[:a.count] {
		if a.writes.Has(i) {
			p.contents[t.mem] = digestOf(digest, i)
		}
	}
}

// takeSnapshot copies all the memory of a tensor from outside, before the function first writes to it.
func (s *Scope) takeSnapshot(t *Tensor) {
	p := s.run.forwardPass
	if p.second {
		s.fail(ErrGradient, "the function of a Recompute writes to %v the second time, which it did not write to the first time", t)
	} else if t.mem.wrapped || t.mem.gradientOf() != nil {
		s.fail(ErrArgument, "the function of a Recompute cannot write to a gradient, or to a Go slice that was wrapped outside it")
	}
	s.run.forwardPass = nil
	defer func() { s.run.forwardPass = p }()
	bytes := op.Dense(op.Uint8, t.mem.bytes)
	copied := s.newTensor(&bytes, t.mem.bytes)
	p.of.snapshots[t.mem] = snapshot{copied, p.contentOf(t.mem)}
	s.withoutDependence(func() { s.copyInto(copied, &Tensor{layout: bytes, mem: t.mem}) })
}
