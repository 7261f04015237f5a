package tenon

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// A scatterGradient holds what the backward pass of a scatter needs. The tensors that it does not need are nil.
type scatterGradient struct {
	places
	how                   op.Combine
	data, updates, result *Tensor
}

var (
	isZero    = expr.Apply(expr.OpEqual, in0, expr.Const(0))
	oneIfZero = expr.Select(isZero, expr.Const(1), in0)

	isZeroProgram    = expr.Compile(1, isZero)
	oneIfZeroProgram = expr.Compile(1, oneIfZero)
	// otherFactorsProgram takes a factor, the product of all that are not 0, and the number of those that are.
	otherFactorsProgram = expr.Compile(3, expr.Select(expr.Apply(expr.OpEqual, in2, isZero), in1.Div(oneIfZero), expr.Const(0)))
	// winsProgram takes a value and the extreme that it took part in. A NaN always wins.
	winsProgram     = expr.Compile(2, expr.Select(expr.Apply(expr.OpEqual, in0, in0), expr.Apply(expr.OpEqual, in0, in1), expr.Const(1)))
	onlyWhenProgram = expr.Compile(2, expr.Select(in1, in0, expr.Const(0)))
)

// pick returns the elements of x, which has the data's shape, that the indices name.
func (p *places) pick(s *Scope, x *Tensor) *Tensor {
	d := p.Gather
	d.Type = x.layout.Type
	return s.pickBlocks(d, "", x, p.indices, p.pickedShape)
}

func (g *scatterGradient) give(s *Scope, toData, toUpdates target, dy *Tensor) {
	p, t := &g.places, dy.layout.Type
	apply := func(program *expr.Program, inputs ...*Tensor) *Tensor {
		return s.elementwise(program, nil, t, inputs...)
	}
	var ofData, ofUpdates func() *Tensor
	switch {
	case op.Product(p.pickedShape) == 0:
		s.give(toData, dy)
		s.giveZeros(toUpdates)
		return
	case g.how == op.CombineReplace:
		ofData = func() *Tensor { return s.scatter(p, g.how, dy, s.full(op.Dense(t), 0)) }
		ofUpdates = func() *Tensor { return apply(onlyWhenProgram, p.pick(s, dy), p.lastUpdates(s)) }
	case g.how == op.CombineSum:
		ofData = func() *Tensor { return dy }
		ofUpdates = func() *Tensor { return p.pick(s, dy) }
	case g.how == op.CombineProduct:
		ofData = func() *Tensor { return s.scatter(p, g.how, dy, g.updates) }
		ofUpdates = func() *Tensor {
			first := apply(primitives[expr.OpMul], dy, apply(oneIfZeroProgram, g.data))
			product := s.scatter(p, g.how, first, apply(oneIfZeroProgram, g.updates))
			zeros := s.scatter(p, op.CombineSum, apply(isZeroProgram, g.data), apply(isZeroProgram, g.updates))
			return apply(otherFactorsProgram, g.updates, p.pick(s, product), p.pick(s, zeros))
		}
	default:
		dataWins, updateWins := apply(winsProgram, g.data, g.result), apply(winsProgram, g.updates, p.pick(s, g.result))
		share := apply(primitives[expr.OpDiv], dy, s.scatter(p, op.CombineSum, dataWins, updateWins))
		ofData = func() *Tensor { return apply(onlyWhenProgram, share, dataWins) }
		ofUpdates = func() *Tensor { return apply(onlyWhenProgram, p.pick(s, share), updateWins) }
	}
	if toUpdates.wanted() {
		s.give(toUpdates, ofUpdates())
	}
	if toData.wanted() {
		s.give(toData, ofData())
	}
}

// lastUpdates marks each block of updates that no later one replaces.
func (p *places) lastUpdates(s *Scope) *Tensor {
	p = p.forBlocks()
	numbers := make([]int64, p.Count)
	for i := range numbers {
		numbers[i] = int64(i)
	}
	own := s.uploadOnce(op.Dense(op.Int64, p.pickedShape[p.axis:]...), backend.Bytes(numbers))
	last := s.scatter(p, op.CombineReplace, s.full(op.Dense(op.Int64), 0), own)
	return s.elementwise(primitives[expr.OpEqual], nil, op.Bool, p.pick(s, last), own)
}
