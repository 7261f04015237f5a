package gather

import (
	"sync/atomic"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

const (
	// mostScatterBlock is the longest block that is added faster than it is sorted.
	mostScatterBlock = 16
	// batch is how many indices are taken at a time.
	batch    = 256
	mergeLen = 16 << 10
)

// A scatterer adds short blocks in the order of their indices. Threads share the
// work by outer position. Where those are few, they also take parts of the list,
// each with sums of its own, if the data is small; or else ranges of the data.
type scatterer[I index] struct {
	problem[I]
	tileOuters, parts, ranges int
	widenedAt                 int // in the workspace: each worker's batch of half values, as float32
	// staged puts the sums in the workspace, as [parts, Outer, Length, Block] of the wide type.
	// far says that the sums do not fit the cache.
	staged, far           bool
	widen, addPart, store rowKernel
}

func planScatter[I index](m *host.Machine, d op.Gather) (*backend.Plan, error) {
	if !d.Backward || d.Block > mostScatterBlock {
		return nil, backend.Refuse("is for the gradient of blocks of at most %d elements", mostScatterBlock)
	}
	s := &scatterer[I]{problem: newProblem[I](d), parts: 1, ranges: 1}
	wide, dataLen := d.Type.Wide(), d.Outer*d.Length*d.Block
	s.tileOuters = max(tileIndices/((d.Count+d.Length/8)*d.Block), 1)
	s.far = d.Length*d.Block*wide.Size() > 2*cachedBytes
	if shares := min(op.CeilDiv(m.Threads, d.Outer), d.Count*d.Block/tileIndices); shares > 1 {
		if s.far && d.Length > d.Count/4 {
			s.ranges = shares
		} else {
			s.parts = max(min(shares, 2*d.Count/d.Length), 1)
		}
	}
	plan := &backend.Plan{Workspace: cacheLine}
	if s.staged = s.parts > 1 || d.Type.IsHalf(); s.staged {
		plan.Workspace += s.parts * dataLen * wide.Size()
		s.widen, s.addPart = newRowKernel(m, wide, d.Type, false, 0), newRowKernel(m, wide, wide, true, 0)
		s.store = newRowKernel(m, d.Type, wide, d.Accumulate, 0)
	}
	if d.Type.IsHalf() {
		s.widenedAt = op.RoundUp(plan.Workspace, cacheLine)
		plan.Workspace = s.widenedAt + m.Threads*batch*wide.Size()
	}
	check, scatter, merge := host.Task(s.checkTile), host.Task(s.scatterTile), host.Task(s.mergeTile)
	plan.Run = func(stream backend.Stream, call *backend.Call) error {
		*badIndexSeen(call) = 0
		if host.For(stream, op.CeilDiv(s.indexCount(), 4*tileIndices), check, call, 0); *badIndexSeen(call) != 0 {
			return s.check(s.indices(call))
		}
		host.For(stream, op.CeilDiv(d.Outer, s.tileOuters)*s.parts*s.ranges, scatter, call, 0)
		if s.staged {
			host.For(stream, op.CeilDiv(dataLen, mergeLen), merge, call, 0)
		}
		return nil
	}
	return plan, nil
}

func (s *scatterer[I]) checkTile(call *backend.Call, _, _, tile int) {
	list := s.indices(call)[tile*4*tileIndices:]
	if firstBad(list[:min(len(list), 4*tileIndices)], s.wrap, s.Length) >= 0 {
		atomic.StoreUint32(badIndexSeen(call), 1)
	}
}

// sums returns the address of an element of one part's sums.
func (s *scatterer[I]) sums(call *backend.Call, part, element int) unsafe.Pointer {
	base := call.Args[op.GatherData]
	if s.staged {
		base = call.Workspace.Add(cacheLine)
	}
	return base.Add((part*s.Outer*s.Length*s.Block + element) * s.Type.Wide().Size()).Host()
}

func (s *scatterer[I]) scatterTile(call *backend.Call, _, worker, tile int) {
	part, share, first := tile%s.parts, tile%s.ranges, tile/(s.parts*s.ranges)*s.tileOuters
	from, to := part*s.Count/s.parts, (part+1)*s.Count/s.parts
	low, high := share*s.Length/s.ranges, (share+1)*s.Length/s.ranges
	for outer := first; outer < min(first+s.tileOuters, s.Outer); outer++ {
		sums, list := s.sums(call, part, (outer*s.Length+low)*s.Block), s.list(call, outer)[from:to]
		if s.staged || !s.Accumulate {
			clear(bytesAt(sums, (high-low)*s.Block*s.Type.Wide().Size()))
		} else {
			s.warm(sums, s.Block*s.Type.Size(), len(list))
		}
		switch values := call.Args[op.GatherOut].Add((outer*s.Count + from) * s.Block * s.Type.Size()).Host(); s.Type {
		case op.Float64:
			scatter(s, (*float64)(sums), (*float64)(values), list, low, high)
		case op.Float32:
			scatter(s, (*float32)(sums), (*float32)(values), list, low, high)
		default:
			s.scatterHalves((*float32)(sums), values, call.Workspace.Add(s.widenedAt+4*batch*worker).Host(), list, low, high)
		}
	}
}

func (s *scatterer[I]) scatterHalves(sums *float32, values, widened unsafe.Pointer, list []I, low, high int) {
	for at, step := 0, batch/s.Block; at < len(list); at += step {
		n := min(step, len(list)-at)
		s.widen.run(&elementwise.Block{Rows: 1, Cols: n * s.Block}, widened, unsafe.Add(values, at*s.Block*2))
		scatter(s, sums, (*float32)(widened), list[at:at+n], low, high)
	}
}

// scatter adds the blocks whose positions are from low to high−1 to the sums, which start at low.
func scatter[F float32 | float64, I index](s *scatterer[I], firstSum, firstValue *F, list []I, low, high int) {
	block, wrap := s.Block, s.wrap
	sums, values := unsafe.Slice(firstSum, (high-low)*block), unsafe.Slice(firstValue, len(list)*block)
	switch {
	case s.far:
		scatterRange(sums, values, list, block, wrap, low)
	case block == 1:
		for at, v := range values[:len(list)] {
			sums[position(list[at], wrap)] += v
		}
	default:
		for at, i := range list {
			addBlock(sums[position(i, wrap)*block:], values[at*block:][:block])
		}
	}
}

// scatterRange first picks out the indices in range, as a branch on each would be mispredicted.
func scatterRange[F float32 | float64, I index](sums, values []F, list []I, block, wrap, low int) {
	var picked [batch]struct{ to, from int }
	for first := 0; first < len(list); first += batch {
		n := 0
		for at, i := range list[first:min(first+batch, len(list))] {
			to := (position(i, wrap) - low) * block
			picked[n%batch].to, picked[n%batch].from = to, (first+at)*block
			n += int(uint((to-len(sums))&^to) >> 63)
		}
		if block == 1 { // This loop is short enough for the processor to run well ahead.
			for _, p := range picked[:n] {
				sums[p.to] += values[p.from]
			}
			continue
		}
		for at, p := range picked[:n] {
			touch(unsafe.Pointer(&sums[picked[min(at+touchAhead/2, n-1)].to]), block*int(unsafe.Sizeof(sums[0])))
			addBlock(sums[p.to:], values[p.from:][:block])
		}
	}
}

func addBlock[F float32 | float64](sums, values []F) {
	sums = sums[:len(values)]
	for j, v := range values {
		sums[j] += v
	}
}

func (s *scatterer[I]) mergeTile(call *backend.Call, _, _, tile int) {
	first := tile * mergeLen
	b := elementwise.Block{Rows: 1, Cols: min(mergeLen, s.Outer*s.Length*s.Block-first)}
	for part := 1; part < s.parts; part++ {
		s.addPart.run(&b, s.sums(call, 0, first), s.sums(call, part, first))
	}
	s.store.run(&b, call.Args[op.GatherData].Add(first*s.Type.Size()).Host(), s.sums(call, 0, first))
}
