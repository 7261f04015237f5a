package tenon

import (
	"cmp"
	"math"
	"slices"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// Einsum multiplies its operands and sums over the axes that the result lacks, as the equation says:
// "bij,bjk->bik" is a batch of matrix products. The operands share a float or an integer type, which
// the result has too. With one operand and nothing to sum, the result is a view of it.
//
// The equation is PyTorch's. Each operand has a term with a letter, a to z or A to Z, for each axis,
// and spaces are ignored. Axes with the same letter have one size, or size 1 to broadcast. A letter
// repeated within a term takes a diagonal. An ellipsis, "...", stands for any other axes, which
// broadcast. Without "->", the result has the ellipsis and then, in alphabetical order with capitals
// first, the letters that appear only once.
//
// Operands are multiplied in pairs, floats by [Scope.MatMul]. Each time it takes the pair that leaves the least data.
func (s *Scope) Einsum(equation string, operands ...*Tensor) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Einsum", operands...)
	e := s.parseEquation(equation, operands)
	s.sameType(operands[0], operands...)
	s.needNumber(operands[0])
	factors, wanted := make([]factor, len(operands)), setOf(e.output)
	for i, x := range operands {
		factors[i] = s.newFactor(x, e.inputs[i])
	}
	shared, _ := sharedLabels(factors)
	for i, f := range factors {
		factors[i] = s.sumOver(f, f.set&^wanted&^shared)
	}
	for len(factors) > 1 {
		i, j, summed := e.nextPair(factors)
		factors[i] = s.contract(e, factors[i], factors[j], summed)
		factors = slices.Delete(factors, j, j+1)
	}
	y := s.reshape(s.arrange(factors[0], e.output), e.shape(e.output)...)
	if t := operands[0].layout.Type; y.layout.Type != t {
		y = s.copyOf(y, y.layout.Packed(t))
	}
	return s.endView(m, operands[0], y)
}

// A factor is a tensor with a different label for each axis, and no axis of size 1.
type factor struct {
	*Tensor
	labels []label
	set    labelSet
}

// newFactor returns a view of x with its diagonals taken, and without its axes of size 1.
func (s *Scope) newFactor(x *Tensor, labels []label) factor {
	var kept []label
	for axis, l := range labels {
		if x.Dim(axis) != 1 && !slices.Contains(kept, l) {
			kept = append(kept, l)
		}
	}
	view := func(s *Scope, t *Tensor) *Tensor {
		l := op.Layout{Type: t.layout.Type, Rank: len(kept)}
		for axis, name := range labels {
			if at := slices.Index(kept, name); at >= 0 {
				l.Shape[at], l.Strides[at] = t.Dim(axis), l.Strides[at]+t.layout.Strides[axis]
			}
		}
		return s.alias(t, l)
	}
	y := view(s, x)
	if y.Len() == x.Len() && y.Len() > 0 {
		return factor{s.reshapeView(x, y.layout), kept, setOf(kept)}
	}
	if n := s.track(y, x); n != nil {
		n.backward = func(s *Scope, dy *Tensor) { s.addInto(view(s, s.zeroedGradBuffer(n.inputs[0])), dy) }
	}
	return factor{y, kept, setOf(kept)}
}

// sharedLabels returns the labels that at least two of the factors have, and those that at least three have.
func sharedLabels(factors []factor) (twice, thrice labelSet) {
	var once labelSet
	for _, f := range factors {
		once, twice, thrice = once|f.set, twice|once&f.set, thrice|twice&f.set
	}
	return twice, thrice
}

// nextPair picks the factors whose product frees the most elements, and returns the labels that it sums over.
// Factors with no label in common come last, as their product sums nothing.
func (e *equation) nextPair(factors []factor) (first, second int, summed labelSet) {
	_, needed := sharedLabels(factors)
	needed |= setOf(e.output)
	best, bestShares := math.Inf(1), false
	for j, b := range factors {
		for i, a := range factors[:j] {
			common, size := a.set&b.set, 1.0
			for _, l := range ((a.set | b.set) &^ (common &^ needed)).list() {
				size *= float64(e.sizes[l])
			}
			growth, shares := size-float64(a.Len())-float64(b.Len()), common != 0
			if shares && !bestShares || shares == bestShares && growth < best {
				first, second, summed, best, bestShares = i, j, common&^needed, growth, shares
			}
		}
	}
	return first, second, summed
}

func (s *Scope) sumOver(f factor, summed labelSet) factor {
	if summed == 0 {
		return f
	}
	var axes []int
	for _, l := range summed.list() {
		axes = append(axes, slices.Index(f.labels, l))
	}
	y := s.reduce(op.Sum, f.Tensor, axes)
	if n := s.track(y, f.Tensor); n != nil {
		n.trackReduction(op.Sum, f.Tensor, y, axes)
	}
	return factor{y, slices.DeleteFunc(slices.Clone(f.labels), summed.has), f.set &^ summed}
}

// arrange returns a view of f with its axes in the order of the labels. It skips labels that f lacks.
func (s *Scope) arrange(f factor, labels []label) *Tensor {
	var order []int
	for _, l := range labels {
		if f.set.has(l) {
			order = append(order, slices.Index(f.labels, l))
		}
	}
	return s.permute(f.Tensor, order)
}

// inMemoryOrder lists some of f's labels from the largest stride down. In that order, their axes often merge without a copy.
func (f factor) inMemoryOrder(set labelSet) []label {
	stride := func(l label) int { return f.layout.Strides[slices.Index(f.labels, l)] }
	return slices.SortedStableFunc(slices.Values(set.list()), func(a, b label) int { return cmp.Compare(stride(b), stride(a)) })
}

// contract multiplies two factors as one batch of matrix products.
func (s *Scope) contract(e *equation, a, b factor, summed labelSet) factor {
	larger := a
	if b.Len() > a.Len() {
		larger = b
	}
	batch, inner := larger.inMemoryOrder(a.set&b.set&^summed), larger.inMemoryOrder(summed)
	rows, columns := a.inMemoryOrder(a.set&^b.set), b.inMemoryOrder(b.set&^a.set)
	labels, batchShape := slices.Concat(batch, rows, columns), e.shape(batch)
	s.dense(a.layout.Type, e.shape(labels))
	if len(batch) > op.MaxRank-3 { // An integer product needs three more axes.
		batchShape = []int{op.Product(batchShape)}
	}
	matrices := func(f factor, down, across []label) *Tensor {
		shape := append(slices.Clone(batchShape), op.Product(e.shape(down)), op.Product(e.shape(across)))
		return s.reshape(s.arrange(f, slices.Concat(batch, down, across)), shape...)
	}
	var y *Tensor
	switch left, right := matrices(a, rows, inner), matrices(b, inner, columns); {
	case !a.layout.Type.IsFloat():
		y = s.integerProduct(left, right)
	case len(inner) == 0:
		y = s.elementwise(primitives[expr.OpMul], nil, a.layout.Type, left, right)
	default:
		y = s.endProduct(mark(len(s.owned)), left, right, s.readOptions(nil, 0))
	}
	return factor{s.reshape(y, e.shape(labels)...), labels, setOf(labels)}
}

// integerProduct multiplies batches of matrices of any integer types, in 64 bits. It takes a part of the inner axis at a time, to bound its memory.
func (s *Scope) integerProduct(a, b *Tensor) *Tensor {
	const mostTerms = 1 << 20
	inner, wide := a.Rank()-1, a.layout.Type.Wide()
	y := s.full(op.Dense(wide, append(a.Shape()[:inner], b.Dim(-1))...), 0)
	a, b = s.unsqueeze(a, inner+1), s.unsqueeze(b, inner-1)
	for start, step := 0, max(mostTerms/max(y.Len(), 1), 1); start < a.Dim(inner) && y.Len() > 0; start += step {
		m, end := mark(len(s.owned)), min(start+step, a.Dim(inner))
		terms := s.elementwise(primitives[expr.OpMul], nil, wide, s.slice(a, inner, start, end, 1), s.slice(b, inner, start, end, 1))
		s.addInto(y, s.reduce(op.Sum, terms, []int{inner}))
		if s.end(m); s.run.isCancelled() {
			s.failCancelled()
		}
	}
	return y
}
