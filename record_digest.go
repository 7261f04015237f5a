package tenon

import (
	"hash/maphash"
	"maps"
	"math"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A digester hashes the work of a capture, so that two calls of a graph's function can be compared. A step's digest
// covers its problem, its numbers and the digests of what it reads. The order of independent steps does not count.
type digester struct {
	sum      uint64
	contents map[*storage]uint64 // of memory outside the arena that the capture has uploaded or written

	// A user's kernel holds Go values that no digest sees, so later recordings run the first one's plans.
	userKernels, firstKernels map[uint64][]*backend.Plan
}

var digestSeed = maphash.MakeSeed()

func digestOf[T comparable](earlier uint64, v T) uint64 {
	return maphash.Comparable(digestSeed, [2]uint64{earlier, maphash.Comparable(digestSeed, v)})
}

func newDigester(g *Graph) digester {
	return digester{contents: map[*storage]uint64{}, userKernels: map[uint64][]*backend.Plan{}, firstKernels: g.firstKernels()}
}

// firstKernels returns a copy of the first recording's user kernels, or nil if there is no recording yet.
func (ps *programs) firstKernels() map[uint64][]*backend.Plan {
	if recorded := ps.all(); len(recorded) > 0 {
		return maps.Clone(recorded[0].kernels)
	}
	return nil
}

// digestCall leaves out whether a weight is packed, which depends on the memory that is free.
func digestCall(c Call) uint64 {
	switch d := c.desc.(type) {
	case op.MatMul:
		d.ConstB = false
		c.desc = d
	case op.Conv:
		d.ConstFilter, d.Compact = false, false
		c.desc = d
	}
	return digestOf(digestOf(0, c.Op), c.desc)
}

func (d *digester) contentOf(mem *storage) uint64 {
	if mem.planned != nil {
		return mem.planned.content
	}
	if content, known := d.contents[mem]; known {
		return content
	}
	if mem.wrapped {
		return mem.ptr.Address()
	}
	return digestOf(0, mem)
}

func (d *digester) setContent(mem *storage, content uint64) {
	if mem.planned != nil {
		mem.planned.content = content
	} else {
		d.contents[mem] = content
	}
}

func (d *digester) addTensor(earlier uint64, t *Tensor) uint64 {
	return digestOf(digestOf(earlier, t.layout), [2]uint64{uint64(t.offset), d.contentOf(t.mem)})
}

func (d *digester) digestUpload(t *Tensor, data []byte) {
	d.setContent(t.mem, maphash.Bytes(digestSeed, data))
}

func (d *digester) digestInput(i int, x *Tensor) { d.setContent(x.mem, digestOf(1, i)) }

func (d *digester) digestOutput(i int, y *Tensor) { d.sum += d.addTensor(uint64(i), y) }

func (d *digester) digestStep(step *recordedStep, a *arguments) {
	digest := step.call.digest
	for _, v := range step.scalars {
		digest = digestOf(digest, math.Float64bits(v))
	}
	for _, t := range a.tensors[:a.count] {
		if t != nil {
			digest = d.addTensor(digest, t)
		}
	}
	for i, t := range a.tensors[:a.count] {
		if a.writes.Has(i) {
			d.setContent(t.mem, digestOf(digest, i))
		}
	}
	d.sum += digest
	if step.call.desc == nil {
		if first := d.firstKernels[digest]; len(first) > 0 {
			step.plan, d.firstKernels[digest] = first[0], first[1:]
		}
		d.userKernels[digest] = append(d.userKernels[digest], step.plan)
	}
}

// checkUnchanged comes before a graph's function is called again. It records the function once more as it was
// first recorded, and fails if that gives other work.
func (s *Scope) checkUnchanged(g *Graph) {
	first := g.all()[0]
	again := s.capture(g, first)
	again.free()
	if s.begin("Replay"); again.digest != first.digest {
		s.fail(ErrCapture, "the graph has to be recorded again, for other pending gradients, other frozen parameters, FindNaN or inside another capture, "+
			"but its function no longer does the same work; put the Go value that has changed in a tensor, or capture a new graph")
	}
}
