package op

import (
	"cmp"
	"slices"
)

// RepeatsElements reports whether two positions of l share memory.
func (l *Layout) RepeatsElements() bool {
	if l.Len() == 0 {
		return false
	}
	order, reach, nested := l.Order(), 1, true
	for i := l.Rank - 1; i >= 0; i-- {
		if size, stride := l.Shape[order[i]], l.Strides[order[i]]; size > 1 {
			nested = nested && stride >= reach
			reach += (size - 1) * stride
		}
	}
	if nested {
		return false
	}
	if l.Len() > l.Span() {
		return true
	}
	var offsets []int
	l.Offsets(func(at int) { offsets = append(offsets, at) })
	slices.Sort(offsets)
	return len(slices.Compact(offsets)) < l.Len()
}

// Overlap reports whether a, and b placed gap bytes after it, share any byte.
// It is exact: views that interleave, such as two column blocks, do not overlap.
func Overlap(a, b *Layout, gap int) bool {
	if a.Len() == 0 || b.Len() == 0 || gap >= a.Bytes() || -gap >= b.Bytes() {
		return false
	}
	// They share a byte if Σ aᵢ·strideᵢ + Σ (last − bⱼ)·strideⱼ = gap + b.Bytes() − 1
	// has a solution, where the bytes of an element are one more axis.
	var terms []term
	for _, l := range []*Layout{a, b} {
		terms = append(terms, term{1, l.Type.Size() - 1})
		for axis, size := range l.Dims() {
			if l.Strides[axis] > 0 {
				terms = append(terms, term{l.Strides[axis] * l.Type.Size(), size - 1})
			}
		}
	}
	slices.SortFunc(terms, func(x, y term) int { return cmp.Compare(y.stride, x.stride) })
	merged := terms[:1]
	for _, t := range terms[1:] {
		if last := &merged[len(merged)-1]; last.stride == t.stride {
			last.most += t.most
		} else {
			merged = append(merged, t)
		}
	}
	return reaches(merged, gap+b.Bytes()-1)
}

// A term is a stride that may be taken up to most times.
type term struct{ stride, most int }

// reaches reports whether the terms, largest stride first, can add up to target.
func reaches(terms []term, target int) bool {
	if len(terms) == 0 {
		return target == 0
	}
	rest := 0
	for _, t := range terms[1:] {
		rest += t.stride * t.most
	}
	first := terms[0]
	for n := min(first.most, target/first.stride); n >= 0 && target-n*first.stride <= rest; n-- {
		if reaches(terms[1:], target-n*first.stride) {
			return true
		}
	}
	return false
}
