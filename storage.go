package tenon

import (
	"runtime"
	"sync/atomic"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A storage is the memory behind tensors. It is never reused for other memory,
// so a stale handle cannot reach another tensor's data.
type storage struct {
	device *Device
	ptr    backend.Ptr
	block  backend.Block // zero for a wrapped slice, during capture, and while only a packed copy is held
	bytes  int           // that its tensor was made with; 0 for a wrapped slice and a gradient
	refs   atomic.Int32  // handles, leases and graphs
	// version counts the writes, so that packed copies and the tape can tell that the values have changed.
	version   uint64
	wrapped   bool // the memory is not ours, so writes to it cannot be seen
	readOnly  bool
	immutable bool           // it is filled, and no handle can write it, so a replay needs no lease on it
	viewed    bool           // a user has had a second handle on this memory while it was private
	planned   *plannedBuffer // set if it was made during a capture, and has only a place in the arena
	shared    *sharing       // set once it can outlive its Do

	growing      *growingBuffer // set for a result of Append, which has no block of its own
	prefixLength int            // how much of that buffer it has

	deferred *dequantization // set while the memory waits for a Dequantize, or holds the codes for one

	gap        *gap
	gapVersion uint64 // of the last write that had a gap
}

// sharing is the state of a storage that many runs may reach.
type sharing struct {
	users   atomic.Int32 // the number of Dos that read it, or writerOnly
	holding *holding
	writer  atomic.Pointer[run] // the last to have had a lease for writing
	cleanup runtime.Cleanup
	// parameter is set if the memory holds a parameter's values or its gradient.
	parameter *parameter
}

const writerOnly = -1

// A lease is a run's right to read or write a shared storage. It lasts until the Do ends,
// because only then is the device known to have finished with the memory.
type lease uint8

const (
	reading lease = iota + 1
	writing
)

func (s *Scope) newStorage() *storage {
	mem := &storage{device: s.run.device}
	s.run.forwardPass.noteNew(mem)
	mem.refs.Store(1)
	return mem
}

// newTensor returns the first handle on new memory. During a capture the memory is only planned.
func (s *Scope) newTensor(l *op.Layout, bytes int) *Tensor {
	both := new(struct { // Allocating the two together makes each operator measurably cheaper.
		Tensor
		storage
	})
	t, mem := &both.Tensor, &both.storage
	t.layout, t.mem, mem.device, mem.bytes = *l, mem, s.run.device, bytes
	mem.refs.Store(1)
	s.run.forwardPass.noteNew(mem)
	if rec := s.run.recorder; rec != nil {
		mem.planned = rec.newBuffer(bytes)
	} else {
		mem.block = s.block(bytes)
		mem.ptr = mem.block.Ptr
	}
	return t
}

func (s *Scope) allocateNow(bytes int) *storage {
	mem := s.newStorage()
	mem.block, mem.bytes = s.block(bytes), bytes
	mem.ptr = mem.block.Ptr
	return mem
}

func (s *Scope) block(bytes int) backend.Block {
	block, err := s.run.memory.Get(bytes)
	s.check(err)
	return block
}

// retain adds a reference, unless the last one is gone.
func retain(refs *atomic.Int32) bool {
	for n := refs.Load(); n > 0; n = refs.Load() {
		if refs.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

// release drops a reference, and frees the memory with the last. r is the run that drops it, or nil. Every run
// that uses the memory holds a reference, so by then only r can have work pending on it, and r's pool takes the block.
func (mem *storage) release(r *run) {
	shared := mem.shared
	if left := mem.refs.Add(-1); left > 0 {
		if left == 1 && shared != nil && shared.users.Load() != 0 {
			mem.device.announce(&departure{mem: mem})
		}
		return
	}
	if mem.deferred != nil {
		mem.deferred.drop(r)
	}
	put := mem.device.pool.Put
	if r != nil {
		put = r.memory.Put
	}
	if mem.shared == nil {
		put(mem.block)
	} else {
		mem.shared.cleanup.Stop()
		mem.shared.holding.free(put)
	}
	if mem.growing != nil {
		mem.growing.detach(r)
	}
	mem.ptr, mem.block = backend.Ptr{}, backend.Block{}
}

// share makes a run's private storage one that can outlive the Do. Others can use it once that Do has ended.
func (r *run) share(mem *storage) {
	if mem.shared != nil {
		return
	}
	pool, holding := r.device.pool, &holding{block: mem.block}
	mem.shared = &sharing{holding: holding}
	mem.shared.cleanup = runtime.AddCleanup(mem, holding.free, pool.Put)
	mem.shared.users.Store(writerOnly)
	mem.shared.writer.Store(r)
	mem.refs.Add(1)
	r.leases[mem] = writing
}

// use takes a lease on a shared storage, or fails if another Do holds one that conflicts. Private storage needs none.
func (s *Scope) use(mem *storage, want lease) {
	if mem.shared == nil {
		return
	}
	held := s.run.leases[mem]
	if held >= want {
		return
	}
	users := &mem.shared.users
	if held == 0 {
		if !retain(&mem.refs) {
			s.fail(ErrFreed, "a tensor was freed")
		}
		for n := users.Load(); n == writerOnly || !users.CompareAndSwap(n, n+1); n = users.Load() {
			if n == writerOnly {
				mem.release(nil)
				s.fail(ErrBusy, "another Do that is still running has written to the tensor")
			}
		}
		s.run.leases[mem] = reading
	}
	if want == writing {
		if !users.CompareAndSwap(1, writerOnly) {
			s.fail(ErrBusy, "the tensor cannot be written while another Do reads it")
		}
		s.run.leases[mem] = writing
		mem.shared.writer.Store(s.run)
	}
}

func (r *run) endLease(mem *storage) {
	if r.leases[mem] == writing {
		mem.shared.users.Store(0)
	} else {
		mem.shared.users.Add(-1)
	}
	delete(r.leases, mem)
	mem.release(r)
}

// A departure tells running Dos that they may be the last to hold a storage or a graph, so that a long Do
// can let go of it. Departures form a list that each run follows from where it last looked.
type departure struct {
	mem   *storage
	graph *Graph
	next  atomic.Pointer[departure]
}

func (d *Device) announce(e *departure) {
	blank := new(departure) // The device keeps the last, which must not keep a graph alive.
	e.next.Store(blank)
	d.lastDeparture.Swap(blank).next.Store(e)
}

// noteDepartures ends the leases on memory that nothing else holds.
func (r *run) noteDepartures() {
	for e := r.departures.next.Load(); e != nil; e = e.next.Load() {
		r.departures = e
		if _, held := r.graphs[e.graph]; held {
			r.freedGraphs = append(r.freedGraphs, e.graph)
		}
		if r.leases[e.mem] != 0 && e.mem.refs.Load() == 1 {
			if p := e.mem.gradientOf(); p != nil {
				r.dropBackup(p)
			}
			r.endLease(e.mem)
		}
	}
}
