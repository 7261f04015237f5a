package gather

import (
	"math/bits"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

const (
	// leastChunk keeps the sums that chunks hand on small beside the gradient.
	leastChunk = 32
	// mostWidth is the most of a block that is summed at a time, in the first cache.
	mostWidth    = 4096
	mostSortBits = 11
	// While a block is added, the one about prefetchBytes later is fetched.
	prefetchBytes = 4096
)

// An entry says that block from of the output's gradient goes to block to of the data's.
type entry struct{ to, from int }

// A sorter sorts the indices, and so sums each block of the data once. The
// sorted list is cut into equal chunks, however the indices fall. A run of equal
// indices that crosses a cut leaves a sum on each side, for a second pass to join.
type sorter[I index] struct {
	problem[I]
	// Lists of their own make the outer positions one long list.
	outers, length, count          int
	chunk, chunks, width, colTiles int
	tileOuters, ahead              int
	keyRanges                      int // that are sorted apart

	// Offsets in the workspace, which starts with the entries.
	spareAt, runningAt, cutAt int

	single, first, next, join, store rowKernel
}

func planSorted[I index](m *host.Machine, d op.Gather) (*backend.Plan, error) {
	if !d.Backward {
		return nil, backend.Refuse("is for the gradient")
	}
	s := &sorter[I]{problem: newProblem[I](d), outers: d.Outer, length: d.Length, count: d.Count, width: min(d.Block, mostWidth)}
	if d.MatchOuter {
		s.outers, s.length, s.count = 1, d.Outer*d.Length, d.Outer*d.Count
	}
	wide, rowBytes := d.Type.Wide(), s.width*d.Type.Size()
	s.chunk = min(max(tileBytes/max(rowBytes, cacheLine), leastChunk), s.count)
	s.chunks, s.colTiles = op.CeilDiv(s.count, s.chunk), op.CeilDiv(d.Block, s.width)
	s.tileOuters, s.ahead = max(tileBytes/(s.count*max(rowBytes, cacheLine)), 1), min(op.CeilDiv(prefetchBytes, rowBytes), 12)

	// Each range reads all the indices twice, so only several together are quicker than one.
	const fewestRanges, mostRanges, leastKeys = 4, 8, 512
	if s.keyRanges = min(m.Threads, mostRanges, s.count/leastKeys, s.length); s.keyRanges < fewestRanges {
		s.keyRanges = 1
	}

	s.spareAt = op.RoundUp(s.count*int(unsafe.Sizeof(entry{})), cacheLine)
	s.runningAt = 2 * s.spareAt
	s.cutAt = s.runningAt + m.Threads*s.sumBytes()
	workspace := s.cutAt + s.outers*s.colTiles*2*(s.chunks-1)*s.sumBytes()

	s.single = newRowKernel(m, d.Type, d.Type, d.Accumulate, 1<<rowNextFrom|1<<rowNextTo)
	s.first, s.next = newRowKernel(m, wide, d.Type, false, 1<<rowNextFrom), newRowKernel(m, wide, d.Type, true, 1<<rowNextFrom)
	s.join, s.store = newRowKernel(m, wide, wide, true, 0), newRowKernel(m, d.Type, wide, d.Accumulate, 1<<rowNextTo)

	dataBytes := d.Outer * d.Length * d.Block * d.Type.Size()
	clearTile := func(call *backend.Call, _, _, tile int) {
		clear(backend.Slice[byte](call.Args[op.GatherData], dataBytes)[tile*tileBytes : min((tile+1)*tileBytes, dataBytes)])
	}
	sort, sum, join, tiles := host.Task(s.sort), host.Task(s.sumTile), host.Task(s.joinTile), op.CeilDiv(s.outers, s.tileOuters)*s.colTiles*s.chunks
	return &backend.Plan{Workspace: workspace, Run: func(stream backend.Stream, call *backend.Call) error {
		if err := s.check(s.indices(call)); err != nil {
			return err
		}
		host.For(stream, s.keyRanges, sort, call, 0)
		if !d.Accumulate {
			host.For(stream, op.CeilDiv(dataBytes, tileBytes), clearTile, call, 0)
		}
		if host.For(stream, tiles, sum, call, 0); s.chunks > 1 {
			host.For(stream, tiles, join, call, 0)
		}
		return nil
	}}, nil
}

func (s *sorter[I]) sumBytes() int { return op.RoundUp(s.width*s.Type.Wide().Size(), cacheLine) }

func (s *sorter[I]) entries(call *backend.Call) []entry {
	return backend.Slice[entry](call.Workspace, s.count)
}

// sort fills the entries of one range of keys by a radix sort, which keeps equal indices in order.
func (s *sorter[I]) sort(call *backend.Call, _, _, keyRange int) {
	width := op.CeilDiv(s.length, s.keyRanges)
	low, first, end := keyRange*width, 0, s.count
	if s.keyRanges > 1 {
		first, end = s.countBelow(call, low, low+width)
	}
	keyBits := bits.Len(uint(width))
	passes := op.CeilDiv(keyBits, min(bits.Len(uint(end-first))+2, mostSortBits))
	digitBits := op.CeilDiv(keyBits, passes)
	src, dst := s.entries(call)[first:end], backend.Slice[entry](call.Workspace.Add(s.spareAt), s.count)[first:end]
	if passes%2 == 1 {
		src, dst = dst, src
	}
	// An entry of another range is overwritten by the next, which saves a branch that could not be predicted.
	for outer, filled := 0, 0; filled < len(src); outer++ {
		list := s.list(call, outer)
		for at := 0; at < len(list) && filled < len(src); at++ {
			key := outer*s.Length + position(list[at], s.wrap)
			src[filled] = entry{key, outer*s.Count + at}
			filled += below(key, low+width) - below(key, low)
		}
	}
	var table [1 << mostSortBits]int
	starts, mask := table[:1<<digitBits], 1<<digitBits-1
	for pass := range passes {
		shift, start := uint(pass*digitBits)%64, 0
		clear(starts)
		for _, e := range src {
			starts[(e.to-low)>>shift&mask]++
		}
		for digit, n := range starts {
			starts[digit], start = start, start+n
		}
		for _, e := range src {
			dst[starts[(e.to-low)>>shift&mask]] = e
			starts[(e.to-low)>>shift&mask]++
		}
		src, dst = dst, src
	}
}

// countBelow returns how many keys are less than each of two bounds.
func (s *sorter[I]) countBelow(call *backend.Call, low, high int) (belowLow, belowHigh int) {
	for outer := range s.count / s.Count {
		for _, i := range s.list(call, outer) {
			key := outer*s.Length + position(i, s.wrap)
			belowLow, belowHigh = belowLow+below(key, low), belowHigh+below(key, high)
		}
	}
	return belowLow, belowHigh
}

// below is 1 if a is less than b, and else 0. Neither is negative.
func below(a, b int) int { return int(uint(a-b) >> (bits.UintSize - 1)) }

// A strip is some columns of every block of one outer position.
type strip struct {
	data, out, cuts      unsafe.Pointer
	blockBytes, sumBytes int
}

func (s *sorter[I]) strip(call *backend.Call, outer, colTile int) strip {
	size, col := s.Type.Size(), colTile*s.width
	st := strip{
		data: call.Args[op.GatherData].Add((outer*s.length*s.Block + col) * size).Host(),
		out:  call.Args[op.GatherOut].Add((outer*s.count*s.Block + col) * size).Host(),

		blockBytes: s.Block * size, sumBytes: s.sumBytes(),
	}
	if s.chunks > 1 {
		st.cuts = call.Workspace.Add(s.cutAt + (outer*s.colTiles+colTile)*2*(s.chunks-1)*st.sumBytes).Host()
	}
	return st
}

func (st *strip) to(e entry) unsafe.Pointer   { return unsafe.Add(st.data, e.to*st.blockBytes) }
func (st *strip) from(e entry) unsafe.Pointer { return unsafe.Add(st.out, e.from*st.blockBytes) }

// leaving is the sum of a run that starts in a chunk and goes on past it.
func (st *strip) leaving(chunk int) unsafe.Pointer { return unsafe.Add(st.cuts, 2*chunk*st.sumBytes) }

// entering is the sum, within a chunk, of a run that started before it.
func (st *strip) entering(chunk int) unsafe.Pointer {
	return unsafe.Add(st.cuts, (2*chunk-1)*st.sumBytes)
}

// crosses reports whether a run goes on across the cut before position at.
func crosses(entries []entry, at int) bool {
	return at > 0 && at < len(entries) && entries[at-1].to == entries[at].to
}

func (s *sorter[I]) locate(tile int) (firstOuter, colTile, chunk int, b elementwise.Block) {
	colTile = tile / s.chunks % s.colTiles
	return tile / s.chunks / s.colTiles * s.tileOuters, colTile, tile % s.chunks,
		elementwise.Block{Rows: 1, Cols: min(s.width, s.Block-colTile*s.width)}
}

func (s *sorter[I]) sumTile(call *backend.Call, _, worker, tile int) {
	first, colTile, chunk, b := s.locate(tile)
	running := call.Workspace.Add(s.runningAt + worker*s.sumBytes()).Host()
	for outer := first; outer < min(first+s.tileOuters, s.outers); outer++ {
		s.sumChunk(&b, s.strip(call, outer, colTile), s.entries(call), chunk, running)
	}
}

func (s *sorter[I]) sumChunk(b *elementwise.Block, st strip, entries []entry, chunk int, running unsafe.Pointer) {
	end := min((chunk+1)*s.chunk, s.count)
	add := func(kernel rowKernel, to unsafe.Pointer, at int) {
		later := entries[min(at+s.ahead, s.count-1)]
		b.Ptr[rowNextFrom], b.Ptr[rowNextTo] = st.from(later), st.to(later)
		kernel.run(b, to, st.from(entries[at]))
	}
	var stop int
	for at := chunk * s.chunk; at < end; at = stop {
		for stop = at + 1; stop < end && crosses(entries, stop); {
			stop++
		}
		sum := running
		switch {
		case crosses(entries, at):
			sum = st.entering(chunk)
		case crosses(entries, stop):
			sum = st.leaving(chunk)
		case stop == at+1:
			add(s.single, st.to(entries[at]), at)
			continue
		}
		add(s.first, sum, at)
		for i := at + 1; i < stop; i++ {
			add(s.next, sum, i)
		}
		if sum == running {
			s.store.run(b, st.to(entries[at]), sum)
		}
	}
}

// joinTile finishes the run that starts in its chunk and leaves it, if there is one.
func (s *sorter[I]) joinTile(call *backend.Call, _, _, tile int) {
	entries, start := s.entries(call), tile%s.chunks*s.chunk
	if end := start + s.chunk; !crosses(entries, end) || start > 0 && entries[start-1].to == entries[end].to {
		return
	}
	outer, colTile, chunk, b := s.locate(tile)
	st, run := s.strip(call, outer, colTile), entries[start+s.chunk]
	for later := chunk + 1; later < s.chunks && entries[later*s.chunk].to == run.to; later++ {
		s.join.run(&b, st.leaving(chunk), st.entering(later))
	}
	b.Ptr[rowNextTo] = st.to(run)
	s.store.run(&b, st.to(run), st.leaving(chunk))
}
