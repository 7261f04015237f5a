package spatial

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

func planScatter(_ *host.Machine, d op.Scatter) *backend.Plan {
	if d.IndexType == op.Int32 {
		return planScatterBy[int32](d)
	}
	return planScatterBy[int64](d)
}

func planScatterBy[I int32 | int64](d op.Scatter) *backend.Plan {
	switch {
	case d.Combine == op.CombineReplace:
		return bySize(d.Type, planScatterOf[uint8, I], planScatterOf[uint16, I], planScatterOf[uint32, I], planScatterOf[uint64, I])(d)
	case d.Type == op.Float32:
		return planScatterOf[float32, I](d)
	case d.Type == op.Float64:
		return planScatterOf[float64, I](d)
	case d.Type == op.Int64:
		return planScatterOf[int64, I](d)
	}
	return planScatterOf[uint64, I](d)
}

type number interface {
	float | int64 | uint8 | uint16 | uint32 | uint64
}

// A scatterer applies the updates in their order. A tile is some outer positions, or some columns of one's blocks.
type scatterer[T number, I int32 | int64] struct {
	op.Scatter
	wrap                     int // what is added to a negative index
	indexCount               int
	columns, pieces, perTile int
}

func planScatterOf[T number, I int32 | int64](d op.Scatter) *backend.Plan {
	const mostColumns = 256
	s := &scatterer[T, I]{Scatter: d, indexCount: d.Count, columns: min(d.Block, mostColumns)}
	s.pieces, s.perTile = op.CeilDiv(d.Block, s.columns), max(tileElements/(d.Count*s.columns), 1)
	if d.Wrap {
		s.wrap = d.Length
	}
	if d.MatchOuter {
		s.indexCount *= d.Outer
	}
	plan := tiled(op.CeilDiv(d.Outer, s.perTile)*s.pieces, 0, s.runTile)
	if d.Combine >= op.CombineMean {
		plan.Workspace = 2 * d.Outer * d.Length * d.Block * d.Type.Size()
	}
	run := plan.Run
	plan.Run = func(stream backend.Stream, call *backend.Call) error {
		for _, index := range backend.Slice[I](call.Args[op.GatherIndex], s.indexCount) {
			if uint(s.position(index)) >= uint(d.Length) {
				return &op.IndexError{Family: op.FamilyGather, Index: int64(index), Length: int64(d.Length)}
			}
		}
		return run(stream, call)
	}
	return plan
}

func (s *scatterer[T, I]) position(index I) int { return int(index) + int(index)>>63&s.wrap }

func (s *scatterer[T, I]) runTile(call *backend.Call, _, _, tile int) {
	first, column := tile/s.pieces*s.perTile, tile%s.pieces*s.columns
	columns, dataLen := min(s.columns, s.Block-column), s.Outer*s.Length*s.Block
	for outer := first; outer < min(first+s.perTile, s.Outer); outer++ {
		start := outer*s.Length*s.Block + column
		data := backend.Slice[T](call.Args[op.GatherData], dataLen)[start:]
		updates := backend.Slice[T](call.Args[op.GatherOut], s.Outer*s.Count*s.Block)[outer*s.Count*s.Block+column:]
		indices := backend.Slice[I](call.Args[op.GatherIndex], s.indexCount)[outer*s.Count%s.indexCount:][:s.Count]
		switch {
		case s.Combine >= op.CombineMean:
			scratch := backend.Slice[T](call.Workspace, 2*dataLen)
			for c := range columns {
				s.average(data[c:], updates[c:], indices, scratch[start+c:], scratch[dataLen+start+c:])
			}
		case s.Combine == op.CombineReplace && s.Block == 1:
			for i, index := range indices {
				data[s.position(index)] = updates[i]
			}
		default:
			for i, index := range indices {
				combine(s.Combine, data[s.position(index)*s.Block:][:columns], updates[i*s.Block:][:columns])
			}
		}
	}
}

func combine[T number](how op.Combine, to, updates []T) {
	switch to = to[:len(updates)]; how {
	case op.CombineSum:
		for i, update := range updates {
			to[i] += update
		}
	case op.CombineProduct:
		for i, update := range updates {
			to[i] *= update
		}
	case op.CombineMax:
		for i, update := range updates {
			to[i] = max(to[i], update)
		}
	case op.CombineMin:
		for i, update := range updates {
			to[i] = min(to[i], update)
		}
	default:
		copy(to, updates)
	}
}

// average takes the means of one column of integers. It adds up the terms' quotients
// by their count apart from the remainders, so that no sum overflows.
func (s *scatterer[T, I]) average(data, updates []T, indices []I, counts, remainders []T) {
	for at := 0; at < s.Length*s.Block; at += s.Block {
		counts[at], remainders[at] = 0, 0
	}
	for _, index := range indices {
		counts[s.position(index)*s.Block]++
	}
	add := func(at int, term T) {
		quotient := term / counts[at]
		data[at], remainders[at] = data[at]+quotient, remainders[at]+(term-quotient*counts[at])
	}
	for at := 0; at < s.Length*s.Block; at += s.Block {
		if old := data[at]; counts[at] > 0 {
			if data[at] = 0; s.Combine == op.CombineMean {
				counts[at]++
				add(at, old)
			}
		}
	}
	for i, index := range indices {
		add(s.position(index)*s.Block, updates[i*s.Block])
	}
	for at := 0; at < s.Length*s.Block; at += s.Block {
		if remainders[at] < 0 {
			remainders[at] -= counts[at] - 1
		}
		data[at] += remainders[at] / max(counts[at], 1)
	}
}
