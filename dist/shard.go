package dist

import (
	"maps"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/nn"
)

// spanAlignment is a number of elements, whose multiples start at an address that suits vector code.
const spanAlignment = 64

// partition lays the parameters end to end, and gives each rank an equal stretch. It returns each rank's span of each
// parameter. Frozen ones are laid out apart, so that the shares are equal whether or not those get moments later.
func partition(parameters []*tenon.Tensor, ranks int) [][]nn.Span {
	totals, offsets := map[bool]int{}, make([]int, len(parameters))
	for i, p := range parameters {
		offsets[i] = totals[p.IsFrozen()]
		totals[p.IsFrozen()] += op.RoundUp(p.Len(), spanAlignment)
	}
	spans := make([][]nn.Span, ranks)
	for rank := range spans {
		for i, p := range parameters {
			share := op.RoundUp(op.CeilDiv(totals[p.IsFrozen()], ranks), spanAlignment)
			edge := func(rank int) int { return min(max(rank*share-offsets[i], 0), p.Len()) }
			spans[rank] = append(spans[rank], nn.Span{Start: edge(rank), End: edge(rank + 1)})
		}
	}
	return spans
}

func spanOf(s *tenon.Scope, x *tenon.Tensor, span nn.Span) *tenon.Tensor {
	return s.Slice(nn.Flatten(s, x), 0, span.Start, span.End)
}

// shareWeights has each rank send the weights that it has just updated, if the state is sharded.
func (p *DataParallel) shareWeights(s *tenon.Scope) {
	for owner, spans := range p.spans {
		var parts []*tenon.Tensor
		for i, span := range spans {
			if span.Start < span.End && s.Trains(p.parameters[i]) {
				parts = append(parts, spanOf(s, p.parameters[i], span))
			}
		}
		p.world.broadcast(s, "the broadcast of the updated weights", owner, parts...)
	}
}

// gatherMoments puts the sharded moments together in rank 0's host memory, so that its device needs room for only one at a time.
func (p *DataParallel) gatherMoments(s *tenon.Scope) map[string]tenon.Array {
	if p.spans == nil {
		return nil
	}
	w, state, positions, arrays := p.world, p.State(), p.own.Moments(), map[string]tenon.Array{}
	for _, name := range slices.Sorted(maps.Keys(positions)) {
		s.Infer(func(s *tenon.Scope) {
			position, part := positions[name], state[name]
			whole := s.Clone(s.Cast(p.parameters[position], part.Type())) // It lies in memory as its parameter does.
			s.Copy(spanOf(s, whole, p.spans[w.Rank()][position]), part)
			for owner, spans := range p.spans {
				if span := spans[position]; span.Start < span.End {
					w.broadcast(s, "the broadcast of "+name, owner, spanOf(s, whole, span))
				}
			}
			if s.Join(); w.Rank() == 0 {
				arrays[name] = tenon.ToArray(s, whole)
			}
		})
	}
	return arrays
}
