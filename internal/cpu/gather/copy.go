package gather

import (
	"sync/atomic"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// Blocks from kernelBytes up repay a kernel call, which fetches a later block
// while it copies this one. That block is about prefetchBytes of copying away.
const (
	kernelBytes   = 256
	prefetchBytes = 2048
)

// A copier runs the forward pass. A tile is a range of the output's blocks, or a piece of one.
type copier[I index] struct {
	problem[I]
	blockBytes, tileBlocks, pieces int
	cached, streaming              rowKernel
}

func planCopy[I index](m *host.Machine, d op.Gather) (*backend.Plan, error) {
	if d.Backward {
		return nil, backend.Refuse("is for the forward pass")
	}
	c := &copier[I]{problem: newProblem[I](d), blockBytes: d.Block * d.Type.Size()}
	c.tileBlocks, c.pieces = min(max(tileBytes/c.blockBytes, 1), tileIndices), op.CeilDiv(c.blockBytes, tileBytes)
	if m.ISA > host.Generic && c.blockBytes >= kernelBytes && c.blockBytes%4 == 0 {
		spec := rowSpec(op.Float32, op.Float32, false, 1<<rowNextFrom)
		c.cached.Kernel = elementwise.Compile(m.ISA, spec)
		if spec.Streaming = true; d.Outer*d.Count*c.blockBytes >= elementwise.StreamingBytes && c.blockBytes%elementwise.StreamingAlign == 0 {
			c.streaming.Kernel = elementwise.Compile(m.ISA, spec)
		}
	}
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
	block := func(at int) unsafe.Pointer { return unsafe.Add(data, position(list[at], c.wrap)*c.blockBytes) }
	kernel := c.cached
	if c.streaming.Kernel != nil && uintptr(out)%elementwise.StreamingAlign == 0 {
		kernel = c.streaming
		defer elementwise.Fence()
	}
	if kernel.Kernel == nil {
		for at := range list {
			copy(bytesAt(unsafe.Add(out, at*c.blockBytes), bytes), bytesAt(block(at), bytes))
		}
		return true
	}
	b, ahead := elementwise.Block{Rows: 1, Cols: bytes / 4}, op.CeilDiv(prefetchBytes, bytes)
	for at := range list {
		b.Ptr[rowNextFrom] = block(min(at+ahead, len(list)-1))
		kernel.run(&b, unsafe.Add(out, at*c.blockBytes), block(at))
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
