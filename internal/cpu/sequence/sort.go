package sequence

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

const (
	// mostInserted is the longest list of results that is kept sorted by insertion. Longer ones are sorted by radix.
	mostInserted = 64
	// leastGathered is the fewest candidates for which a radix sort is worth its set-up.
	leastGathered = 512
)

type entry struct {
	key   uint64
	index int
}

type elementBits interface {
	uint8 | uint16 | uint32 | uint64
}

// A sorter handles elements as their bits, of the type B.
type sorter[B elementBits] struct {
	op.Sort
	code op.SortCode
}

func planSort(m *host.Machine, d op.Sort) *backend.Plan {
	switch d.Type.Size() {
	case 1:
		return planSortOf[uint8](m, d)
	case 2:
		return planSortOf[uint16](m, d)
	case 4:
		return planSortOf[uint32](m, d)
	default:
		return planSortOf[uint64](m, d)
	}
}

func planSortOf[B elementBits](m *host.Machine, d op.Sort) *backend.Plan {
	p := &sorter[B]{d, d.Code()}
	room, tileRows := min(d.Length, max(2*d.Count, leastGathered)), op.CeilDiv(tileElements/4, d.Length)
	return planTiles(m, op.CeilDiv(d.Rows, tileRows), 2*room*int(unsafe.Sizeof(entry{})), func(call *backend.Call, scratch backend.Ptr, tile int) {
		entries := backend.Slice[entry](scratch, 2*room)
		for row := tile * tileRows; row < min((tile+1)*tileRows, d.Rows); row++ {
			x, first := backend.Slice[B](call.Args[op.SortX], d.Rows*d.Length)[row*d.Length:][:d.Length], entries[:d.Count]
			if d.Count <= mostInserted {
				p.insert(x, first)
			} else {
				first = p.gather(x, entries[:0:room], entries[room:])
			}
			values := backend.Slice[B](call.Args[op.SortValues], d.Rows*d.Count)[row*d.Count:]
			indices := backend.Slice[int64](call.Args[op.SortIndices], d.Rows*d.Count)[row*d.Count:]
			for i, e := range first {
				values[i], indices[i] = x[e.index], int64(e.index)
			}
		}
	})
}

// next returns the first position from i on whose element comes before the bar, or len(x).
func (p *sorter[B]) next(x []B, i int, bar entry) int {
	for code := p.code; i < len(x); i++ {
		if p.Type == op.Float32 {
			floats := unsafe.Slice((*float32)(unsafe.Pointer(&x[0])), len(x))
			if i += skipFloats(floats[i:], floats[bar.index], p.Descending); i == len(x) {
				break
			}
		}
		if code.Key(uint64(x[i])) < bar.key {
			break
		}
	}
	return i
}

// skipFloats counts leading values that surely do not come before the bar. It is quicker than making their keys.
func skipFloats(x []float32, bar float32, descending bool) int {
	rest := x
	if descending {
		for len(rest) >= 4 && rest[0] <= bar && rest[1] <= bar && rest[2] <= bar && rest[3] <= bar {
			rest = rest[4:]
		}
	} else {
		for len(rest) >= 4 && rest[0] >= bar && rest[1] >= bar && rest[2] >= bar && rest[3] >= bar {
			rest = rest[4:]
		}
	}
	return len(x) - len(rest)
}

// insert fills first with the first entries of the sorted row.
func (p *sorter[B]) insert(x []B, first []entry) {
	last := len(first) - 1
	for i := 0; i < len(x); i++ {
		if i > last {
			if i = p.next(x, i, first[last]); i == len(x) {
				return
			}
		}
		e, at := entry{p.code.Key(uint64(x[i])), i}, min(i, last)
		for ; at > 0 && first[at-1].key > e.key; at-- {
			first[at] = first[at-1]
		}
		first[at] = e
	}
}

// gather returns the first entries of the sorted row. Whenever the list of candidates is full, it
// is sorted and cut, and its last entry becomes the bar that later elements must pass.
func (p *sorter[B]) gather(x []B, candidates, spare []entry) []entry {
	bar := entry{index: -1}
	for i := 0; i < len(x); i++ {
		if len(candidates) == cap(candidates) {
			candidates, spare = radixSort(candidates, spare, p.Type.Size())
			candidates, bar = candidates[:p.Count], candidates[p.Count-1]
		}
		if bar.index >= 0 {
			if i = p.next(x, i, bar); i == len(x) {
				break
			}
		}
		candidates = append(candidates, entry{p.code.Key(uint64(x[i])), i})
	}
	candidates, _ = radixSort(candidates, spare, p.Type.Size())
	return candidates[:p.Count]
}

// radixSort orders entries by keys of so many bytes, and keeps equal ones in order. The result lies in either buffer.
func radixSort(entries, spare []entry, keyBytes int) (sorted, other []entry) {
	spare = spare[:len(entries)]
	for shift := uint(0); shift < 8*uint(keyBytes); shift += 8 {
		var places [256]int
		for _, e := range entries {
			places[uint8(e.key>>(shift&63))]++
		}
		if places[uint8(entries[0].key>>shift)] == len(entries) {
			continue
		}
		sum := 0
		for digit, count := range &places {
			places[digit], sum = sum, sum+count
		}
		for _, e := range entries {
			place := &places[uint8(e.key>>(shift&63))]
			spare[*place] = e
			*place++
		}
		entries, spare = spare, entries
	}
	return entries, spare
}
