package tenon

import "github.com/tenon/tenon/internal/backend"

// On the CPU a constant is held once. When packings that can be undone hold all its values, the original is
// freed. Whatever reads or writes the original pins it first, which unpacks it if it is gone.

// leastFreedBytes is the size from which that saves enough to be worth a lock.
const leastFreedBytes = 16 << 10

// An unpacking is the way back from a packed copy to a stretch of the original.
type unpacking struct {
	from          *packedCopy
	unpack        func(s backend.Stream, original, packed backend.Ptr) error
	offset, bytes int
}

// noteUnpacking records that p, which has just been packed from w, can be undone. The caller holds the holding's lock.
func (h *holding) noteUnpacking(w *Tensor, p *packedCopy, packing *backend.Packing) {
	if h.unpackings == nil || h.unpackingsVersion != w.mem.version {
		h.unpackings, h.unpackingsVersion, h.unpackableBytes = map[int]unpacking{}, w.mem.version, 0
	}
	known, bytes := h.unpackings[w.offset], w.layout.Bytes()
	if bytes > known.bytes {
		h.unpackings[w.offset] = unpacking{p, packing.Unpack, w.offset, bytes}
		h.unpackableBytes += bytes - known.bytes
	}
}

// unpackingsOfAll returns unpackings that together give all of mem's present values, or nil.
func (mem *storage) unpackingsOfAll() (all []unpacking) {
	h := mem.shared.holding
	if h.unpackingsVersion != mem.version || h.unpackableBytes < mem.bytes {
		return nil
	}
	for offset := 0; offset < mem.bytes; offset += h.unpackings[offset].bytes {
		if h.unpackings[offset].bytes == 0 {
			return nil
		}
		all = append(all, h.unpackings[offset])
	}
	return all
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
	if h.freed != nil {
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
	for _, part := range h.freed {
		if err := part.unpack(s.run.stream, block.Ptr.Add(part.offset), part.from.block.Ptr); err != nil {
			s.run.memory.Put(block)
			s.check(err)
		}
	}
	h.freed, h.block, mem.block, mem.ptr = nil, block, block, block.Ptr
}

// freeOriginal follows each use of a packed copy. It leaves mem's values in the packed copies alone, if they
// have them all, unless the original is in use or was lately. The caller holds the holding's lock.
func (mem *storage) freeOriginal() {
	h := mem.shared.holding
	if h.packedUses++; h.freed != nil || h.pins.Load() > 0 || h.packedUses <= h.patience {
		return
	}
	if h.freed = mem.unpackingsOfAll(); h.freed != nil {
		mem.device.pool.Release(h.block)
		h.block, mem.block, mem.ptr = backend.Block{}, backend.Block{}, backend.Ptr{}
	}
}
