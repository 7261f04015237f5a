package tenon

import (
	"sync"
	"sync/atomic"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// A holding is all the memory of a shared storage: its own, and its packed
// copies. It stands apart so that the garbage collector can free it, as a backstop.
type holding struct {
	block  backend.Block
	mu     sync.Mutex
	packed map[packedKey]*packedCopy

	// Frozen memory is never written, so it is spilled to a file once it is packed.
	frozen, spilled bool
	// Its share of the device's room for Winograd's filters.
	enlarged map[packedKey]int
	room     *atomic.Int64
}

type packedKey struct {
	format string
	offset int
	layout op.Layout
}

type packedCopy struct {
	block   backend.Block
	version uint64
	valid   bool
}

func (h *holding) free(put func(backend.Block)) {
	if h.spilled {
		host.Unspill(h.block)
	}
	for _, bytes := range h.enlarged {
		h.room.Add(int64(bytes))
	}
	put(h.block)
	for _, p := range h.packed {
		put(p.block)
	}
	h.packed, h.enlarged = nil, nil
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
	mem := w.mem
	if trained || mem.shared == nil || mem.wrapped || s.run.recorder != nil && s.run.recorder.external[mem] == writing {
		return false
	}
	h := mem.shared.holding
	h.mu.Lock()
	defer h.mu.Unlock()
	total := 0
	for key, p := range h.packed {
		if key.offset == w.offset && key.layout.Span() == w.layout.Span() {
			return true
		}
		total += p.block.Size
	}
	return total <= packedShare*h.block.Size+packedSlack
}

// packed returns w in the form that a plan asks for, packing it if it has
// changed. The address stays the same for as long as w's memory lives.
func (s *Scope) packed(w *Tensor, packing *backend.Packing) backend.Ptr {
	h := w.mem.shared.holding
	h.mu.Lock()
	defer h.mu.Unlock()
	key := packedKey{packing.Format, w.offset, w.layout}
	p := h.packed[key]
	if p == nil {
		p = &packedCopy{block: s.block(packing.Bytes)}
		if h.packed == nil {
			h.packed = map[packedKey]*packedCopy{}
		}
		h.packed[key] = p
	}
	if !p.valid || p.version != w.mem.version {
		p.valid = false
		s.check(packing.Run(s.run.stream, p.block.Ptr, w.ptr()))
		s.check(s.run.sync()) // Other streams may read it from now on.
		p.version, p.valid = w.mem.version, true
		if h.spilled {
			host.Evict(h.block)
		} else if h.frozen {
			h.spilled = host.Spill(h.block)
		}
	}
	return p.block.Ptr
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
