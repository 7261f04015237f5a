package tenon

import (
	"sync"
	"sync/atomic"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A holding is all the memory of a shared storage: the original, and its packed copies.
// It does not point to the storage, so that the garbage collector can free it when that is unreachable.
type holding struct {
	mu    sync.Mutex
	block backend.Block // zero while the original is freed

	packed      map[packedKey]*packedCopy
	packedViews map[packedView]bool
	packedBytes int
	multipliers []keptMultipliers // of a quantised filter

	// unpackings has, by offset, the stretches of one version of the original that packed copies can give back.
	unpackings        map[int]unpacking
	unpackingsVersion uint64
	unpackableBytes   int
	freed             []unpacking  // set while the original is freed
	pins              atomic.Int32 // launches and recordings that need the original
	// The original is freed once packed copies have been used more than patience times since it was pinned.
	packedUses, patience int

	// enlarged has the bytes that each filter in Winograd's form takes from room, the device's budget for them.
	enlarged map[packedKey]int
	room     *atomic.Int64
}

type packedKey struct {
	format string
	offset int
	layout op.Layout
}

// A packedView is a stretch of a storage that has a packed copy, in any format.
type packedView struct{ offset, span int }

type packedCopy struct {
	block   backend.Block
	version uint64
	valid   bool
}

func (h *holding) free(put func(backend.Block)) {
	for _, bytes := range h.enlarged {
		h.room.Add(int64(bytes))
	}
	put(h.block)
	for _, p := range h.packed {
		put(p.block)
	}
	for _, set := range h.multipliers {
		put(set.block)
	}
	h.block, h.packed, h.packedViews, h.multipliers, h.unpackings, h.freed, h.enlarged = backend.Block{}, nil, nil, nil, nil, nil, nil
}

// packedShare bounds a storage's packed copies, in multiples of its own size.
// It matters where many views of one kept tensor are used as weights in turn.
const (
	packedShare = 8
	packedSlack = 1 << 20
)

// isConstant reports whether a weight is worth packing. Its memory must be ours,
// so that every write is seen, and it must not be in training.
func (s *Scope) isConstant(w *Tensor, trained bool) bool {
	mem, rec := w.mem, s.run.recorder
	if trained || mem.shared == nil || mem.wrapped || mem.growing != nil || rec != nil && rec.external[mem] == writing {
		return false
	}
	h := mem.shared.holding
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.packedViews[packedView{w.offset, w.layout.Span()}] || h.packedBytes <= packedShare*mem.bytes+packedSlack
}

// packed returns w in the form that a plan asks for, packing it if it has
// changed. The address stays the same for as long as w's memory lives.
func (s *Scope) packed(w *Tensor, packing *backend.Packing) backend.Ptr {
	mem, h := w.mem, w.mem.shared.holding
	h.mu.Lock()
	defer h.mu.Unlock()
	key := packedKey{packing.Format, w.offset, w.layout}
	p := h.packed[key]
	if p == nil {
		p = &packedCopy{block: s.block(packing.Bytes)}
		if h.packed == nil {
			h.packed, h.packedViews = map[packedKey]*packedCopy{}, map[packedView]bool{}
		}
		h.packed[key], h.packedViews[packedView{w.offset, w.layout.Span()}] = p, true
		h.packedBytes += p.block.Size
	}
	if !p.valid || p.version != mem.version {
		s.pack(w, packing, p)
	}
	if mem.mayFreeOriginal() {
		mem.freeOriginal()
	}
	return p.block.Ptr
}

// pack fills a packed copy of w. The caller holds the holding's lock.
func (s *Scope) pack(w *Tensor, packing *backend.Packing, p *packedCopy) {
	h := w.mem.shared.holding
	if h.freed != nil {
		s.restoreOriginal(w.mem)
	}
	p.valid = false
	s.check(packing.Run(s.run.stream, p.block.Ptr, w.ptr()))
	s.check(s.run.sync()) // Other streams may read it from now on.
	p.version, p.valid = w.mem.version, true
	if packing.Unpack != nil && w.isCompact() {
		h.noteUnpacking(w, p, packing)
	}
}

// mayEnlarge reports whether a packed copy of w that is larger than w has room, which it then takes.
func (s *Scope) mayEnlarge(w *Tensor, packing *backend.Packing) bool {
	h, key, room := w.mem.shared.holding, packedKey{packing.Format, w.offset, w.layout}, &s.run.device.winogradRoom
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.enlarged[key] > 0 {
		return true
	} else if room.Add(-int64(packing.Bytes)) < 0 {
		room.Add(int64(packing.Bytes))
		return false
	}
	if h.enlarged == nil {
		h.enlarged, h.room = map[packedKey]int{}, room
	}
	h.enlarged[key] = packing.Bytes
	return true
}
