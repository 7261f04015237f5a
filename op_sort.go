package tenon

import "github.com/tenon/tenon/internal/op"

// Descending makes [Scope.Sort] put the largest value first.
func Descending() Option { return option{name: optDescending} }

// Smallest makes [Scope.TopK] pick the smallest values, in ascending order.
func Smallest() Option { return option{name: optSmallest} }

// Sort returns the values of x in ascending order along an axis, and their positions in x as
// [Int64]. Both have x's shape, and x may have any type. The sort is stable: equal values keep
// their order, also with the option [Descending]. NaN counts as larger than any number, and
// −0 as equal to 0. Gradients flow through the values.
func (s *Scope) Sort(x *Tensor, axis int, options ...Option) (values, indices *Tensor) {
	defer s.takeTurn().end()
	m := s.begin("Sort", x)
	axis = s.axis(axis, x.Rank())
	return s.endSort(m, x, x.Dim(axis), axis, s.readOptions(options, optDescending).has(optDescending))
}

// TopK returns the k largest values of x along an axis, in descending order, and their positions
// in x as [Int64]. They are the first k results of [Scope.Sort], so of equal values the earlier
// wins, but it does not sort the rest. k is from 0 to the axis's length. It takes [Smallest].
func (s *Scope) TopK(x *Tensor, k, axis int, options ...Option) (values, indices *Tensor) {
	defer s.takeTurn().end()
	m := s.begin("TopK", x)
	return s.endSort(m, x, k, s.axis(axis, x.Rank()), !s.readOptions(options, optSmallest).has(optSmallest))
}

func (s *Scope) endSort(m mark, x *Tensor, count, axis int, descending bool) (values, indices *Tensor) {
	s.validate(op.Sort{Length: x.Dim(axis), Count: count})
	rows, order := s.asRows(x, axis)
	values, indices = s.sortRows(rows, count, descending)
	if n := s.track(values, rows); n != nil {
		indices, length := n.save(indices), rows.Dim(-1)
		n.backward = func(s *Scope, dy *Tensor) {
			if dy.Len() == 0 {
				s.giveZeros(n.inputs[0])
				return
			}
			// No index is repeated in a row, so the order of the additions does not matter.
			d := op.Gather{
				Type: n.layout.Type, IndexType: op.Int64, Outer: dy.Len() / count, Length: length, Block: 1, Count: count,
				MatchOuter: true, Backward: true, Unordered: true,
			}
			var grad *Tensor
			grad, d.Accumulate = s.gradBuffer(n.inputs[0])
			s.runGather(d, "", grad, indices, s.contiguous(dy))
		}
	}
	if order != nil {
		values, indices = s.permute(values, inverse(order)), s.permute(indices, inverse(order))
	}
	return s.end(m, values, indices), indices
}

// sortRows returns the first count results for each row of x, which is contiguous, without the tape.
func (s *Scope) sortRows(x *Tensor, count int, descending bool) (values, indices *Tensor) {
	shape := append(x.Shape()[:x.Rank()-1], count)
	values, indices = s.empty(op.Dense(x.layout.Type, shape...)), s.empty(op.Dense(op.Int64, shape...))
	if values.Len() > 0 {
		d := op.Sort{Type: x.layout.Type, Rows: values.Len() / count, Length: x.Dim(-1), Count: count, Descending: descending}
		var a arguments
		a.set(op.SortX, x, false)
		a.set(op.SortValues, values, true)
		a.set(op.SortIndices, indices, true)
		launch(s, &d, op.FamilySort, &a)
	}
	return values, indices
}
