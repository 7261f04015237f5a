package tenon

import (
	"math/bits"
	"slices"
	"strings"

	"github.com/tenon/tenon/internal/op"
)

// A label names an axis in an equation. The axes of an ellipsis come first, with its last
// axis at op.MaxRank−1. The letters follow, so an implicit result has its labels in order.
type label uint8

const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

func (l label) String() string {
	if l < op.MaxRank {
		return "..."
	}
	return letters[l-op.MaxRank:][:1]
}

// A labelSet has bit i for label i.
type labelSet uint64

func setOf(labels []label) (set labelSet) {
	for _, l := range labels {
		set |= 1 << l
	}
	return set
}

func (set labelSet) has(l label) bool { return set>>l&1 != 0 }

func (set labelSet) list() (labels []label) {
	for ; set != 0; set &= set - 1 {
		labels = append(labels, label(bits.TrailingZeros64(uint64(set))))
	}
	return labels
}

// An equation is that of an Einsum, checked against its operands.
type equation struct {
	inputs [][]label
	output []label
	sizes  [op.MaxRank + len(letters)]int // by label, after broadcasting
}

func (e *equation) shape(labels []label) []int {
	shape := make([]int, len(labels))
	for i, l := range labels {
		shape[i] = e.sizes[l]
	}
	return shape
}

func (s *Scope) parseEquation(text string, operands []*Tensor) *equation {
	left, right, explicit := strings.Cut(text, "->")
	terms := strings.Split(left, ",")
	if len(terms) != len(operands) {
		s.fail(ErrArgument, "the equation %q has %d terms for %d operands", text, len(terms), len(operands))
	}
	e, ellipsis := &equation{}, 0
	var seen, repeated labelSet
	for i, x := range operands {
		spare := x.Rank() - len(s.parseTerm(terms[i], 0))
		labels := s.parseTerm(terms[i], spare)
		if len(labels) != x.Rank() {
			s.fail(ErrShape, "the term %q does not fit the shape %v", terms[i], x.Shape())
		}
		for axis, l := range labels {
			size, first := x.Dim(axis), x.Dim(slices.Index(labels, l))
			switch {
			case size != first:
				s.fail(ErrShape, "the label %v is repeated in the term %q, so its axes must have one size, not %d and %d", l, terms[i], first, size)
			case !seen.has(l) || e.sizes[l] == 1:
				e.sizes[l] = size
			case size != 1 && size != e.sizes[l]:
				s.fail(ErrShape, "the label %v stands for axes of the sizes %d and %d, which do not broadcast", l, e.sizes[l], size)
			}
			repeated, seen = repeated|seen&(1<<l), seen|1<<l
		}
		e.inputs, ellipsis = append(e.inputs, labels), max(ellipsis, spare)
	}
	if e.output = s.parseTerm(right, ellipsis); !explicit {
		e.output = (seen &^ (repeated >> op.MaxRank << op.MaxRank)).list()
	}
	for i, l := range e.output {
		if !seen.has(l) {
			s.fail(ErrArgument, "the result has the label %v, which no operand has", l)
		} else if slices.Contains(e.output[:i], l) {
			s.fail(ErrArgument, "the result has the label %v twice", l)
		}
	}
	s.checkRank(len(e.output))
	return e
}

// parseTerm returns the labels of a term whose ellipsis, if it has one, stands for so many axes.
func (s *Scope) parseTerm(term string, ellipsis int) (labels []label) {
	addLetters := func(text string) {
		for _, r := range text {
			if at := strings.IndexRune(letters, r); at >= 0 {
				labels = append(labels, label(op.MaxRank+at))
			} else if r != ' ' {
				s.fail(ErrArgument, "the term %q has a %q, but may have only the letters a to z and A to Z, and one ellipsis", term, r)
			}
		}
	}
	before, after, found := strings.Cut(term, "...")
	addLetters(before)
	for ; found && ellipsis > 0; ellipsis-- {
		labels = append(labels, label(op.MaxRank-ellipsis))
	}
	addLetters(after)
	return labels
}
