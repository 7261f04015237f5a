package conv

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A stretch is memory to prefetch. It need not exist, so it is not a pointer.
type stretch struct {
	start uintptr
	bytes int
}

func stretchAt(p unsafe.Pointer, bytes int) stretch { return stretch{uintptr(p), bytes} }

// under returns about the part of an operand that lies under a tile of squares of some side.
func (p *problem) under(call *backend.Call, of *images, t *tile, side int) stretch {
	steps := of.steps(p.size)
	steps[1], steps[2] = steps[1]*side, steps[2]*side
	bytes := t.size[0] * min(steps[0], t.size[1]*min(steps[1], t.size[2]*steps[2]*side))
	return stretch{uintptr(call.Args[of.operand].Host()) + uintptr(t.origin.dot(steps)), bytes}
}

// next returns as much memory again, which is where the next tile or block lies.
func (s stretch) next() stretch { return stretch{s.start + uintptr(s.bytes), s.bytes} }

// part returns one of some equal parts.
func (s stretch) part(index, parts int) stretch {
	return stretch{s.start + uintptr(index*(s.bytes/parts)), s.bytes / parts}
}

// partOfTwo is part for two stretches, one after the other.
func partOfTwo(first, second stretch, index, parts int) stretch {
	if index < parts/2 {
		return first.part(index, parts/2)
	}
	return second.part(index-parts/2, parts-parts/2)
}

// prefetch has the product fetch a stretch as it goes, or as much of it as it has steps for.
func (pr *product) prefetch(s stretch) {
	pr.ahead, pr.aheadStep = s.start, min(op.CeilDiv(s.bytes, op.CeilDiv(pr.rows, kernelRows)*pr.depth), cacheLine)
}
