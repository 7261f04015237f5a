package tenon

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
)

// What a recording keeps besides its steps and its tensors, in bytes. These are generous estimates.
const (
	callBytes     = 4 << 10 // a descriptor, and the plan that the recording keeps alive
	externalBytes = 1 << 10 // the records of one storage outside the arena
	gpuStepBytes  = 4 << 10 // the driver's node for a launch
)

// countStep adds a step to the size of the program that is being recorded.
func (s *Scope) countStep(step *recordedStep) {
	const spareCapacity = 2 // A slice that grows by appending may be up to twice as long as its content.
	rec := s.run.recorder
	rec.heapBytes += spareCapacity*int(unsafe.Sizeof(*step)) + len(step.args)*int(unsafe.Sizeof(place{})) + 8*len(step.scalars)
	rec.bindingBytes += 2*int(unsafe.Sizeof(backend.Step{})) + len(step.args)*int(unsafe.Sizeof(backend.Ptr{}))
	if !s.run.device.info.Host {
		rec.bindingBytes += gpuStepBytes
	}
	s.checkProgramSize()
}

// checkProgramSize ends a capture whose program has outgrown the graph's limit or the device's.
func (s *Scope) checkProgramSize() {
	rec := s.run.recorder
	if rec.bytes() > rec.limit {
		s.fail(ErrOutOfMemory, "out of memory: the recording takes more than %s", backend.FormatBytes(rec.limit))
	}
	s.charge(rec.program, rec.heapBytes-rec.charged)
}

// charge counts Go memory that a program keeps against the CPU's memory limit.
func (s *Scope) charge(p *program, bytes int) {
	if p.device.info.Host {
		s.check(p.device.pool.Charge(bytes))
		p.charged += bytes
	}
}

// bytes returns the memory that a program takes, with an instance for each stream that has replayed it, and at least one.
func (p *program) bytes() int {
	each := p.arenaBytes + p.bindingBytes
	if p.mayRecordAgain() {
		each += len(p.steps) * gpuStepBytes
	}
	return p.heapBytes + p.uploadedBytes + each*max(len(p.instances), 1)
}

// Bytes returns the memory that the graph takes, on the device and in Go's heap: its steps, its constants, and room
// for its tensors for each Do that has replayed it at the same time. Kept tensors that it uses are not counted.
func (g *Graph) Bytes() (total int) {
	for _, p := range g.all() {
		p.mu.Lock()
		total += p.bytes()
		p.mu.Unlock()
	}
	return total
}
