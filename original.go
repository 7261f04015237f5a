package tenon

import "github.com/tenon/tenon/internal/backend"

// On the CPU a constant is held once. When a packing that can be undone holds all its values, the original is
// freed. Whatever reads or writes the original pins it first, which unpacks it if it is gone.

// leastFreedBytes is the size from which that saves enough to be worth a lock.
const leastFreedBytes = 16 << 10

// An unpacking is the way back from a packed copy to the original.
type unpacking struct {
	from   *packedCopy
	unpack func(s backend.Stream, original, packed backend.Ptr) error
}

func (mem *storage) mayFreeOriginal() bool {
	return mem.shared != nil && mem.bytes >= leastFreedBytes && mem.device.info.Host
}

// pin makes mem's address valid, and keeps it so until the holding's pins are counted down again.
// It returns that holding, or nil for memory that never moves.
func (s *Scope) pin(mem *storage) *holding {
	if !mem.mayFreeOriginal() {
		return nil
	}
	h := mem.shared.holding
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.unpacking != nil {
		s.restoreOriginal(mem)
		// A weight that is trained and used in turn must not be unpacked at every step.
		h.patience = 8 * (h.patience + 1)
	}
	h.packedUses = 0
	h.pins.Add(1)
	return h
}

// pinForLaunch pins mem until the run's next call of unpin.
func (s *Scope) pinForLaunch(mem *storage) {
	if h := s.pin(mem); h != nil {
		s.run.pinned = append(s.run.pinned, h)
	}
}

func (r *run) unpin() {
	for i, h := range r.pinned {
		h.pins.Add(-1)
		r.pinned[i] = nil
	}
	r.pinned = r.pinned[:0]
}

// restoreOriginal unpacks mem's values into new memory. The caller holds the holding's lock.
func (s *Scope) restoreOriginal(mem *storage) {
	h, block := mem.shared.holding, s.block(mem.bytes)
	if err := h.unpacking.unpack(s.run.stream, block.Ptr, h.unpacking.from.block.Ptr); err != nil {
		s.run.memory.Put(block)
		s.check(err)
	}
	h.unpacking, h.block, mem.block, mem.ptr = nil, block, block, block.Ptr
}

// freeOriginal leaves mem's values in the packed copy alone, unless the original is in use or was lately.
// The caller holds the holding's lock.
func (mem *storage) freeOriginal(way unpacking) {
	h := mem.shared.holding
	if h.packedUses++; h.pins.Load() > 0 || h.packedUses <= h.patience {
		return
	}
	mem.device.pool.Release(h.block)
	h.unpacking, h.block, mem.block, mem.ptr = new(way), backend.Block{}, backend.Block{}, backend.Ptr{}
}
