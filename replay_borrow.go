package tenon

import (
	"slices"

	"github.com/tenon/tenon/internal/backend"
)

// On the CPU, a recording is a list of calls whose addresses can change from one replay to the next. So a replay
// can borrow the memory of its inputs and outputs, and need not copy them into and out of its arena.

// A port is an input or an output of an instance.
type port struct {
	*Tensor // as it lies in the instance's own memory
	// uses has the operands that lie in it. It is empty unless other memory can take its place.
	uses     []portUse
	borrowed bool // for the replay that is under way
}

type portUse struct {
	operand *backend.Ptr
	offset  int
}

// placePorts gives an instance its inputs and outputs. It returns those that can borrow memory, by their buffers:
// each is the whole of a buffer that no other shares.
func (in *instance) placePorts(p *program) map[*plannedBuffer]*port {
	ports, borrowers := make([]port, len(p.inputs)+len(p.outputs)), map[*plannedBuffer]*port{}
	for i, t := range slices.Concat(p.inputs, p.outputs) {
		b := t.mem.planned
		if ports[i].Tensor = t; b == nil {
			continue
		}
		ports[i].Tensor = &Tensor{layout: t.layout, mem: in.arena, offset: b.Offset + t.offset}
		_, shared := borrowers[b]
		if borrowers[b] = nil; p.device.info.Host && !shared && t.offset == 0 && t.layout.Bytes() == b.Bytes {
			borrowers[b] = &ports[i]
		}
	}
	in.inputs, in.outputs = ports[:len(p.inputs)], ports[len(p.inputs):]
	return borrowers
}

// borrow has the steps use t's memory for the port, and reports whether they can.
// They cannot use a shared tensor, which they may also write or find packed.
func (p *port) borrow(t *Tensor) bool {
	if p.borrowed = len(p.uses) > 0 && t.mem.shared == nil && t.layout.SamePlaces(&p.layout); p.borrowed {
		p.pointAt(t.ptr())
	}
	return p.borrowed
}

func (p *port) pointAt(start backend.Ptr) {
	for _, use := range p.uses {
		*use.operand = start.Add(use.offset)
	}
}

// endBorrowing points every port at the instance's own memory again.
func (in *instance) endBorrowing() {
	for _, ports := range [][]port{in.inputs, in.outputs} {
		for i := range ports {
			if p := &ports[i]; p.borrowed {
				p.borrowed = false
				p.pointAt(p.ptr())
			}
		}
	}
}
