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
	// Blocks of a cache line or more are copied this many at a time.
	abreast = 8
	// touchAhead is how many shorter blocks are on their way from memory.
	touchAhead = 24
	// A tile starts with nothing fetched, so those of a large output are longer.
	largeTileBytes = 1 << 20
)

// A copier runs the forward pass. A tile is a range of the output's blocks, or a piece of one.
type copier[I index] struct {
	problem[I]
	blockBytes, tileBlocks, pieces, threads int
	vectors, streaming                      bool
}

func planCopy[I index](m *host.Machine, d op.Gather) (*backend.Plan, error) {
	if d.Backward {
		return nil, backend.Refuse("is for the forward pass")
	}
	c := &copier[I]{problem: newProblem[I](d), blockBytes: d.Block * d.Type.Size()}
	outBytes := d.Outer * d.Count * c.blockBytes
	c.pieces = op.CeilDiv(c.blockBytes, tileBytes)
	bytes := max(min(outBytes/(16*m.Threads), largeTileBytes), m.TileSize(outBytes, tileBytes/8, tileBytes))
	c.tileBlocks = min(op.CeilDiv(bytes, min(c.blockBytes, tileBytes)), tileIndices)
	if c.tileBlocks > abreast {
		c.tileBlocks = op.RoundUp(c.tileBlocks, abreast)
	}
	if outBytes <= m.Threads*tileBytes { // A larger output will have left the cores' caches.
		c.threads = m.Threads
	}
	c.vectors = m.ISA >= host.AVX2
	c.streaming = outBytes >= elementwise.StreamingBytes && c.blockBytes%cacheLine == 0
	task, tiles := host.Task(c.runTile), op.CeilDiv(d.Outer*d.Count, c.tileBlocks)*c.pieces
	return &backend.Plan{Workspace: cacheLine, Run: func(s backend.Stream, call *backend.Call) error {
		*badIndexSeen(call) = 0
		if host.For(s, tiles, task, call, 0); *badIndexSeen(call) != 0 {
			return c.check(c.indices(call))
		}
		return nil
	}}, nil
}

func (c *copier[I]) runTile(call *backend.Call, _, _, tile int) {
	at, offset := tile/c.pieces*c.tileBlocks, tile%c.pieces*tileBytes
	end := min(at+c.tileBlocks, c.Outer*c.Count)
	for outer, i := at/c.Count, at%c.Count; at < end; outer, i = outer+1, 0 {
		list := c.list(call, outer)[i:min(c.Count, i+end-at)]
		out := call.Args[op.GatherOut].Add(at*c.blockBytes + offset).Host()
		data := call.Args[op.GatherData].Add(outer*c.Length*c.blockBytes + offset).Host()
		host.WillWrite(c.threads, out, 1, 0, len(list)*min(tileBytes, c.blockBytes-offset))
		c.warm(data, c.blockBytes, len(list))
		if !c.copyList(out, data, list, min(tileBytes, c.blockBytes-offset)) {
			atomic.StoreUint32(badIndexSeen(call), 1)
			return
		}
		at += len(list)
	}
}

// copyList copies the first bytes of each listed block, and reports whether all were in range.
func (c *copier[I]) copyList(out, data unsafe.Pointer, list []I, bytes int) bool {
	switch c.blockBytes {
	case 1:
		return copyElements[uint8](out, data, list, c.wrap, c.Length)
	case 2:
		return copyElements[[2]byte](out, data, list, c.wrap, c.Length)
	case 4:
		return copyElements[[4]byte](out, data, list, c.wrap, c.Length)
	case 8:
		return copyElements[[8]byte](out, data, list, c.wrap, c.Length)
	case 16:
		return copyElements[[16]byte](out, data, list, c.wrap, c.Length)
	}
	if firstBad(list, c.wrap, c.Length) >= 0 {
		return false
	}
	block := func(at int) *byte {
		return (*byte)(unsafe.Add(data, position(list[min(at, len(list)-1)], c.wrap)*c.blockBytes))
	}
	at := 0
	if c.vectors && bytes >= cacheLine {
		streaming := c.streaming && uintptr(out)%cacheLine == 0
		for ; at+abreast <= len(list); at += abreast {
			var from [2 * abreast]*byte
			for i := range from {
				from[i] = block(at + i)
			}
			copyAbreast((*byte)(unsafe.Add(out, at*c.blockBytes)), c.blockBytes, &from, bytes, streaming)
		}
		if streaming {
			elementwise.Fence()
		}
	}
	for ; at < len(list); at++ {
		touch(unsafe.Pointer(block(at+touchAhead)), bytes)
		copy(bytesAt(unsafe.Add(out, at*c.blockBytes), bytes), unsafe.Slice(block(at), bytes))
	}
	return true
}

func copyElements[E any, I index](out, data unsafe.Pointer, list []I, wrap, length int) bool {
	to, from := unsafe.Slice((*E)(out), len(list)), unsafe.Slice((*E)(data), length)
	for at, i := range list {
		p := position(i, wrap)
		if uint(p) >= uint(len(from)) {
			return false
		}
		to[at] = from[p]
	}
	return true
}
