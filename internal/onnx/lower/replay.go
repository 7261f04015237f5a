package lower

import (
	"container/list"
	"context"
	"encoding/binary"
	"sync"
	"sync/atomic"

	"github.com/tenon/tenon"
)

// A replay serves one set of input shapes and steering values. Recording stops at the first node that needs
// a computed value on the host, such as NonZero. The nodes before it do the same work on every run.
type replay struct {
	key       string
	steady    atomic.Int64 // the number of nodes that can be recorded, once a run has found it
	attempted atomic.Bool
	recording atomic.Pointer[recording]

	// The cache's lock guards these.
	users, bytes int
	place        *list.Element // nil once it is evicted
}

type recording struct {
	graph   *tenon.Graph
	nodes   int
	outputs []int          // the slot of each of the graph's outputs
	known   map[int]*value // by slot, the constants and host values that later nodes need
	bytes   int            // of known
}

// entryBytes stands for an entry's own bookkeeping, so that the number of entries is bounded too.
const entryBytes = 64 << 10

type replayCache struct {
	plannedAhead atomic.Bool

	mu     sync.Mutex
	byKey  map[string]*replay
	recent list.List // the most recent first
	bytes  int

	trimsPool sync.Once
}

func (rc *replayCache) enter(key string) *replay {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	if rc.byKey == nil {
		rc.byKey = map[string]*replay{}
	}
	e := rc.byKey[key]
	if e == nil {
		e = &replay{key: key}
		rc.byKey[key], e.place = e, rc.recent.PushFront(e)
	}
	rc.recent.MoveToFront(e.place)
	e.users++
	return e
}

func (rc *replayCache) leave(e *replay, limit int) {
	size := entryBytes
	if rec := e.recording.Load(); rec != nil {
		size += rec.bytes + rec.graph.Bytes()
	}
	rc.mu.Lock()
	if e.users--; e.place != nil {
		if size > limit && e.users == 0 { // Keeping it would evict every other entry, and then this one too.
			e.free()
			size = entryBytes
		}
		rc.bytes, e.bytes = rc.bytes+size-e.bytes, size
	} else if e.users == 0 {
		e.free()
	}
	rc.mu.Unlock()
	rc.trim(limit)
}

func (e *replay) free() {
	if rec := e.recording.Swap(nil); rec != nil {
		rec.graph.Free()
	}
}

func (rc *replayCache) trim(limit int) {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	for rc.bytes > limit && rc.recent.Len() > 0 {
		e := rc.recent.Remove(rc.recent.Back()).(*replay)
		delete(rc.byKey, e.key)
		if rc.bytes, e.place = rc.bytes-e.bytes, nil; e.users == 0 {
			e.free()
		}
	}
}

// findReplay returns the entry for these inputs, which the caller must leave. At the second run, it makes the recording.
func (p *Program) findReplay(ctx context.Context, arrays []tenon.Array) *replay {
	key := binary.AppendUvarint(nil, uint64(len(arrays))) // The two forms of a model differ in this.
	for i, a := range arrays {
		key = append(key, byte(len(a.Shape)))
		for _, size := range a.Shape {
			key = binary.AppendUvarint(key, uint64(size))
		}
		if p.steersOnHost(i, a) {
			key = append(key, a.Data...)
		}
	}
	p.planAhead(ctx, arrays)
	e := p.replays.enter(string(key))
	if nodes := int(e.steady.Load()); nodes > 0 && e.attempted.CompareAndSwap(false, true) {
		// After a failure, such as a user's operator that reads a tensor, runs go on without it.
		_ = p.do(ctx, func(r *run) { e.recording.Store(r.record(arrays, nodes)) })
		e.attempted.Store(ctx.Err() == nil || e.recording.Load() != nil)
		if e.recording.Load() != nil && p.device.Name() == "cpu" {
			// Replays have memory of their own, so what the first run used would lie idle. If shapes vary, it is needed again, and stays.
			p.replays.trimsPool.Do(p.device.Trim)
		}
	}
	return e
}

// planAhead records a program's first run on a GPU, and throws the recording away. Planning starts each kernel's compilation, so
// they compile side by side, and not one at a time as the run meets them. Later shapes rarely need new kernels.
func (p *Program) planAhead(ctx context.Context, arrays []tenon.Array) {
	if p.device.Name() == "cpu" || p.hasCustom || p.replays.plannedAhead.Swap(true) {
		return
	}
	// It fails at the first node that needs a computed value on the host. The nodes before that have been planned all the same.
	_ = p.do(ctx, func(r *run) {
		r.ahead = true
		r.record(arrays, len(p.graph.nodes)).graph.Free()
	})
}

func (r *run) record(arrays []tenon.Array, nodes int) *recording {
	rec := &recording{nodes: nodes, known: map[int]*value{}}
	var examples []*tenon.Tensor
	for i, a := range arrays {
		if !r.steersOnHost(i, a) {
			examples = append(examples, r.base.Empty(a.Type, a.Shape...))
		}
	}
	rec.graph = r.base.CaptureWithin(r.ReplayBytes-entryBytes, func(s *tenon.Scope, inputs ...*tenon.Tensor) (outputs []*tenon.Tensor) {
		r.base = s
		r.setInputs(arrays, inputs)
		for _, n := range r.graph.nodes[:nodes] {
			r.step(n)
		}
		for _, input := range r.graph.inputs {
			r.values[input.id] = nil // Each run has its own.
		}
		c := &call{run: r, Scope: s, node: &node{}}
		for id, v := range r.values {
			switch {
			case v == nil:
			case v.constant:
				rec.known[id] = v
			case v.array != nil:
				rec.known[id], rec.bytes = onHost(tenon.Array{Type: v.dtype, Shape: v.shape, Data: append([]byte{}, v.array.Data...)}), rec.bytes+len(v.array.Data)
			default:
				rec.outputs, outputs = append(rec.outputs, id), append(outputs, c.tensor(v))
			}
		}
		return outputs
	}, examples...)
	arrays, r.values = nil, nil // The graph keeps this function, and so what it refers to.
	return rec
}

// runFrom replays the entry's recording, if it has one, and runs the remaining nodes. If none remained, it returns the values that the replay gave.
func (r *run) runFrom(e *replay) (replayed []*value) {
	done := 0
	if rec := e.recording.Load(); rec != nil {
		var inputs []*tenon.Tensor
		for _, v := range r.valuesOf(r.graph.inputs) {
			if v.tensor != nil && !v.constant {
				inputs = append(inputs, v.tensor)
			}
		}
		complete := rec.nodes == len(r.graph.nodes)
		if complete && !r.givesTensors {
			r.replayToArrays(rec, inputs)
		} else {
			for i, t := range r.base.Replay(rec.graph, inputs...) {
				r.values[rec.outputs[i]] = computed(t)
				if r.values[rec.outputs[i]].refs = 1; complete {
					replayed = append(replayed, r.values[rec.outputs[i]])
				}
			}
		}
		for id, v := range rec.known {
			if r.values[id] = v; !v.constant {
				r.values[id] = onHost(*v.array)
				r.values[id].refs = 1
			}
		}
		done = rec.nodes
	}
	steady := done
	for _, n := range r.graph.nodes[done:] {
		if r.step(n); !r.hasRead {
			steady++
		}
	}
	e.steady.Store(int64(steady))
	return replayed
}
