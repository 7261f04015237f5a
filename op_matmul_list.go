package tenon

import (
	"slices"

	"github.com/tenon/tenon/internal/op"
)

// IntoEach has [Scope.MatMulList] overwrite c[i] with its i-th product, as [Into] would.
func IntoEach(c []*Tensor) Option { return option{optIntoEach, func(s *settings) { s.intoEach = c }} }

// AddToEach has [Scope.MatMulList] add its i-th product to c[i], as [AddTo] would. A tensor may be in c more than once.
func AddToEach(c []*Tensor) Option {
	return option{optIntoEach, func(s *settings) { s.intoEach, s.accumulate = c, true }}
}

// MatMulList returns the product of each a[i] and b[i], for a batch whose matrices lie apart in
// memory or differ in shape. It runs one [Scope.MatMul] after another, and gives each the same
// options. It does not take [Into], [Save], [Derivative], [SumA] or [SumB].
//
// With [AddTo], it adds all the products to that one tensor. [IntoEach] and [AddToEach] give each
// product a destination of its own. The results are then the destinations, none of which may
// overlap any a or b.
func (s *Scope) MatMulList(a, b []*Tensor, options ...Option) []*Tensor {
	defer s.takeTurn().end()
	const allowed = (productOptions | optBias | optIntoEach) &^ (optSave | optSum | optDerivative)
	s.begin("MatMulList")
	if len(a) != len(b) {
		s.fail(ErrShape, "the lists must have one length, not %d and %d", len(a), len(b))
	}
	destinations := s.listDestinations(s.readOptions(options, allowed), len(a))
	begin := func(i int) (mark, *settings) {
		m := s.begin("MatMulList", a[i], b[i])
		o := s.readOptions(options, allowed)
		if o.has(optIntoEach) {
			o.into = destinations[i]
			s.run.opOperands = append(s.run.opOperands, o.into)
			s.admit(o.into)
		}
		return m, o
	}
	// A wrong shape or type in a later product must not leave the earlier ones written.
	for i := range destinations {
		m, o := begin(i)
		s.checkListed(a[i], b[i], o)
		s.end(m)
	}
	s.checkListOverlap(destinations, a, b)

	products := make([]*Tensor, len(a))
	for i := range a {
		m, o := begin(i)
		products[i] = s.endProduct(m, a[i], b[i], o)
	}
	return products
}

// listDestinations returns a destination for each of n products, or nil if the options name none.
func (s *Scope) listDestinations(o *settings, n int) []*Tensor {
	switch {
	case o.has(optInto) && (o.has(optIntoEach) || !o.accumulate):
		s.fail(ErrArgument, "it takes one of AddTo, IntoEach and AddToEach, and not Into")
	case o.has(optInto):
		return slices.Repeat([]*Tensor{o.into}, n)
	case o.has(optIntoEach) && len(o.intoEach) != n:
		s.fail(ErrShape, "%d products need as many destinations, not %d", n, len(o.intoEach))
	}
	return o.intoEach
}

// checkListed checks the shapes and the types of one product and its destination.
func (s *Scope) checkListed(a, b *Tensor, o *settings) {
	p, v := s.newProduct(a, b, o)
	full := s.productLayout(&p, o)
	s.needResultShape(o.into, v.without(full.Dims()))
	s.validate(op.MatMul{A: op.Matrix{Type: a.layout.Type}, B: op.Matrix{Type: b.layout.Type}, C: op.Matrix{Type: full.Type}})
}

// checkListOverlap compares each destination with the operands that could share its memory.
func (s *Scope) checkListOverlap(destinations, a, b []*Tensor) {
	if len(destinations) == 0 {
		return
	}
	memoryOf := func(t *Tensor) *storage {
		if t.mem.wrapped { // Any two of the caller's slices may overlap.
			return nil
		}
		return t.mem
	}
	operands := map[*storage][]*Tensor{}
	for _, t := range slices.Concat(a, b) {
		operands[memoryOf(t)] = append(operands[memoryOf(t)], t)
	}
	for _, c := range destinations {
		s.checkDestination(c, operands[memoryOf(c)]...)
	}
}
