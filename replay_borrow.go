package tenon

import (
	"slices"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// On the CPU, a recording is a list of calls whose addresses can change from one replay to the next. So a replay
// can borrow the memory of its inputs and outputs, and need not copy them into and out of its arena.
// A GPU's recording has its addresses built in. There a replay borrows only once the same addresses keep coming, as
// they do in a loop, and the steps are then recorded a second time.

// A port is an input or an output of an instance.
type port struct {
	*Tensor // as it lies in the instance's own memory
	// uses has the operands that lie in it. It is empty unless other memory can take its place.
	uses      []portUse
	alignment int  // that the steps count on, in bytes
	borrowed  bool // for the replay that is under way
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
		if ports[i].alignment = op.VectorBytes; p.device.info.Host {
			ports[i].alignment = 1
		}
		_, shared := borrowers[b]
		if borrowers[b] = nil; (p.device.info.Host || p.mayRecordAgain()) && !shared && t.offset == 0 && t.layout.Bytes() == b.Bytes {
			borrowers[b] = &ports[i]
		}
	}
	in.inputs, in.outputs = ports[:len(p.inputs)], ports[len(p.inputs):]
	return borrowers
}

// borrow has the steps use t's memory for the port, if they can.
// They cannot use a shared tensor, which they may also write or find packed.
func (p *port) borrow(t *Tensor) {
	if p.borrowed = len(p.uses) > 0 && t.mem.shared == nil && t.layout.SamePlaces(&p.layout) && t.offset%p.alignment == 0; p.borrowed {
		p.pointAt(t.ptr())
	}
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

// mayRecordAgain reports whether a program runs on a GPU, and nobody could tell if its steps were recorded once more.
// A user's own step might, and one that writes kept tensors is mostly too long for the copies to matter.
func (p *program) mayRecordAgain() bool {
	return !p.device.info.Host && len(p.written) == 0 && len(p.kernels) == 0 && !p.findsNaN
}

// An inPlaceRecording is an instance's second recording on a GPU, which uses borrowed memory.
type inPlaceRecording struct {
	steps     []backend.Step
	recording backend.Recording // nil until addresses have repeated
	// These list where the borrowed ports lie: in the recording, in the last replay, and in the present one.
	recorded, last, present []backend.Ptr
	// The last addresses have come so many times in a row. Patience doubles with each recording, which bounds their cost.
	repeats, patience int
}

const leastPatience = 16

// recordingFor returns the recording that suits what an instance's ports have borrowed. If there is none, it ends the borrowing.
func (s *Scope) recordingFor(p *program, in *instance) backend.Recording {
	r := in.inPlace
	if r == nil {
		return in.recording
	}
	r.last, r.present = r.present, r.last[:0]
	for _, ports := range [][]port{in.inputs, in.outputs} {
		for i := range ports {
			if r.present = append(r.present, backend.Ptr{}); ports[i].borrowed {
				r.present[len(r.present)-1] = *ports[i].uses[0].operand
			}
		}
	}
	if !slices.Equal(r.present, r.last) {
		r.repeats = 0
	}
	r.repeats++
	borrows := slices.ContainsFunc(r.present, func(at backend.Ptr) bool { return at != backend.Ptr{} })
	if borrows && r.repeats >= r.patience && !slices.Equal(r.present, r.recorded) {
		r.patience *= 2
		// After a failure, such as a lack of memory, the first recording still serves.
		if recording, err := s.run.recordSteps(p, r.steps); err == nil {
			p.device.closeRecording(r.recording)
			p.device.adoptRecording(recording)
			r.recording, r.recorded = recording, slices.Clone(r.present)
		}
	}
	if r.recording != nil && slices.Equal(r.present, r.recorded) {
		return r.recording
	}
	in.endBorrowing()
	return in.recording
}
