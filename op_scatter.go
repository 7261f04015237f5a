package tenon

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// GatherElements picks one element of data for each index, as PyTorch's gather does: along
// axis 1, result[i, j, k] is data[i, indices[i, j, k], k]. The indices are [Int32] or [Int64],
// have data's rank, and are no longer than data along any other axis. The result has their shape.
//
// It takes [WrapNegative]. The errors and the gradient are those of [Scope.Gather].
func (s *Scope) GatherElements(data, indices *Tensor, axis int, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("GatherElements", data, indices)
	p := s.locate(data, indices, axis, s.readOptions(options, optWrapNegative))
	picked := s.pickBlocks(p.Gather, "", s.permute(s.leadingPart(data, p.reached), p.order), p.indices, p.pickedShape)
	return s.end(m, s.permute(picked, inverse(p.order)))
}

// Scatter returns a copy of data, of any type, with updates put in the places that
// [Scope.GatherElements] would read. The updates have data's type. They are a scalar, or are at
// least as long as the indices along each axis. It is PyTorch's scatter and scatter_reduce.
//
// It takes a [Combine], [ExcludeSelf] and [WrapNegative]. By default an update replaces the value.
// Of several for one place the last in row-major order wins, and it alone gets a gradient. Equal
// values share the gradient of a maximum or a minimum. Results and gradients are reproducible,
// unless [Policy] allows otherwise, and an index out of range is an error as in [Scope.Gather].
//
// Indices that are broadcast along the last axes, with [Scope.Broadcast], move whole rows at a time.
func (s *Scope) Scatter(data, indices, updates *Tensor, axis int, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Scatter", data, indices, updates)
	o := s.readOptions(options, optWrapNegative|optCombine|optExcludeSelf)
	s.sameType(data, updates)
	t, how, p := data.layout.Type, op.Combine(o.spatial.combine), s.locate(data, indices, axis, o)
	switch {
	case how > op.CombineMean:
		s.fail(ErrArgument, "Combine(%d) is not a way to combine", how)
	case how == op.CombineMean && t == op.Bool:
		s.fail(ErrType, "values of bool have no mean")
	case updates.Rank() == 0:
	case !fitsWithin(indices.layout.Dims(), updates.layout.Dims()):
		s.fail(ErrShape, "the updates must be a scalar, or have at least the indices' shape %v, not %v", indices.Shape(), updates.Shape())
	default:
		updates = s.permute(s.leadingPart(updates, indices.layout.Dims()), p.order)
	}
	y := s.combine(p, how, o.has(optExcludeSelf), s.permute(s.leadingPart(data, p.reached), p.order), updates)
	y = s.permute(s.conform(y, op.Dense(t, p.dataShape...)), inverse(p.order))
	return s.end(m, s.withLeadingPart(data, y))
}

// places describes indices that name single elements as a gather of blocks. That needs
// the axes in another order, with those along which the indices vary before the indexed one.
type places struct {
	op.Gather
	indices *Tensor
	order   []int
	reached []int // the shape of the part of the data that the indices can name
	// These two have their axes in the new order, in which the indexed one is at axis.
	dataShape, pickedShape []int
	axis                   int
}

func (s *Scope) locate(data, indices *Tensor, axis int, o *settings) *places {
	axis = s.axis(axis, data.Rank())
	p, l := &places{reached: indices.Shape()}, indices.layout
	if l.Rank == data.Rank() {
		p.reached[axis] = data.Dim(axis)
	}
	if !fitsWithin(p.reached, data.layout.Dims()) {
		s.fail(ErrShape, "the indices' shape %v must fit within the data's %v, except along axis %d", indices.Shape(), data.Shape(), axis)
	}
	varies := func(axis int) bool { return l.Shape[axis] > 1 && l.Strides[axis] != 0 }
	blockStart := l.Rank
	for blockStart > axis+1 && !varies(blockStart-1) {
		blockStart--
	}
	p.axis = blockStart - 1
	p.order = slices.Insert(slices.Delete([]int{0, 1, 2, 3, 4, 5, 6, 7}[:l.Rank], axis, axis+1), p.axis, axis)
	outer := p.order[:p.axis]
	p.Gather = op.Gather{
		Type: data.layout.Type, IndexType: l.Type, Wrap: o.has(optWrapNegative), MatchOuter: slices.ContainsFunc(outer, varies),
		Outer: sizeOf(&l, outer), Length: data.Dim(axis), Block: sizeOf(&l, p.order[blockStart:]), Count: l.Shape[axis],
	}
	s.validate(p.Gather)
	l = l.Permute(p.order...)
	p.pickedShape, p.dataShape = slices.Clone(l.Dims()), slices.Clone(l.Dims())
	p.dataShape[p.axis] = p.Length
	for i := range l.Rank {
		if i > p.axis || i < p.axis && !p.MatchOuter {
			l.Shape[i] = min(l.Shape[i], 1)
		}
	}
	p.indices = s.contiguous(s.alias(indices, l))
	return p
}

// forBlocks returns the same places with one element standing for each block.
func (p places) forBlocks() *places {
	p.Block, p.dataShape, p.pickedShape = 1, slices.Clone(p.dataShape), slices.Clone(p.pickedShape)
	for i := p.axis + 1; i < len(p.dataShape); i++ {
		p.dataShape[i], p.pickedShape[i] = 1, 1
	}
	return &p
}

func fitsWithin(shape, bounds []int) bool {
	return slices.EqualFunc(shape, bounds, func(size, bound int) bool { return size <= bound })
}

// leadingPart returns the first positions along each axis of x, as many as a shape has.
func (s *Scope) leadingPart(x *Tensor, shape []int) *Tensor {
	for axis, size := range shape {
		if size < x.Dim(axis) {
			x = s.slice(x, axis, 0, size, 1)
		}
	}
	return x
}

// withLeadingPart returns x with its leading part replaced. It never returns x's memory.
func (s *Scope) withLeadingPart(x, part *Tensor) *Tensor {
	shape := part.Shape()
	if slices.Equal(shape, x.layout.Dims()) {
		return part
	}
	y := s.copyOf(x, x.layout.Packed(x.layout.Type))
	s.copyInto(s.leadingPart(y, shape), part)
	if n := s.track(y, x, part); n != nil {
		n.backward = func(s *Scope, dy *Tensor) {
			if s.give(n.inputs[1], s.leadingPart(dy, shape)); n.inputs[0].wanted() {
				dx := s.copyOf(dy, n.layout)
				s.fill(s.leadingPart(dx, shape), 0)
				s.give(n.inputs[0], dx)
			}
		}
	}
	return y
}

var quotientByCountProgram = expr.Compile(2, in0.Div(expr.Apply(expr.OpMax, in1, expr.Const(1))))

// combine is Scatter for tensors in the order of the places. Its result may have the wide type.
func (s *Scope) combine(p *places, how op.Combine, excludeSelf bool, data, updates *Tensor) *Tensor {
	t := data.layout.Type
	if how != op.CombineReplace && t != t.Wide() && (how != op.CombineSum || !t.IsFloat()) {
		t = t.Wide()
		data = s.conform(data, op.Dense(t, p.dataShape...))
	}
	updates = s.conform(updates, op.Dense(t, p.pickedShape...))
	number := func(v float64) *Tensor { return s.full(op.Dense(t), v) }
	switch { // The old value is first replaced by one that changes nothing.
	case !excludeSelf || how == op.CombineReplace:
	case t.IsFloat() || how <= op.CombineProduct:
		neutral := [...]float64{op.CombineProduct: 1, op.CombineMax: math.Inf(-1), op.CombineMin: math.Inf(1), op.CombineMean: 0}[how]
		data = s.scatter(p, op.CombineReplace, data, number(neutral))
	case how == op.CombineMean:
		how = op.CombineMeanOfUpdates
	default:
		data = s.scatter(p, op.CombineReplace, data, updates)
	}
	if how != op.CombineMean || !t.IsFloat() || p.Block == 0 {
		return s.scatter(p, how, data, updates)
	}
	own := number(1)
	if excludeSelf {
		own = number(0)
	}
	counts := s.scatter(p.forBlocks(), op.CombineSum, own, number(1))
	return s.elementwise(quotientByCountProgram, nil, t, s.scatter(p, op.CombineSum, data, updates), counts)
}

// scatter runs one kernel on a copy of data, and puts the result on the tape. Both tensors may need broadcasting.
func (s *Scope) scatter(p *places, how op.Combine, data, updates *Tensor) *Tensor {
	t := data.layout.Type
	y := s.copyOf(data, op.Dense(t, p.dataShape...))
	updates = s.conform(updates, op.Dense(t, p.pickedShape...))
	switch {
	case updates.Len() == 0:
	case p.Length == 0:
		s.fail(ErrIndex, "every index is out of range for an axis of length 0")
	case how == op.CombineSum && t.IsFloat():
		d := p.Gather
		d.Type, d.Backward, d.Accumulate, d.Unordered = t, true, true, s.policy.Nondeterministic
		s.runGather(d, "", y, p.indices, updates)
	default:
		var a arguments
		a.set(op.GatherData, y, true)
		a.set(op.GatherIndex, p.indices, false)
		a.set(op.GatherOut, updates, false)
		launch(s, &op.Scatter{
			Type: t, IndexType: p.IndexType, Outer: p.Outer, Length: p.Length, Block: p.Block, Count: p.Count,
			MatchOuter: p.MatchOuter, Wrap: p.Wrap, Combine: how, Misaligned: s.misaligned(&a),
		}, op.FamilyScatter, &a)
	}
	if n := s.track(y, data, updates); n != nil {
		readsValues := how > op.CombineSum
		g := &scatterGradient{*p, how, n.saveIf(readsValues, data), n.saveIf(readsValues, updates), n.saveIf(how > op.CombineProduct, y)}
		g.indices = n.save(p.indices)
		n.backward = func(s *Scope, dy *Tensor) { g.give(s, n.inputs[0], n.inputs[1], dy) }
	}
	return y
}
