package conv

import (
	"slices"

	"github.com/tenon/tenon/internal/op"
)

// A comb is the target's positions along one axis that meet the same taps. In
// the forward pass that is all of them. In the input gradient it is every
// stride-th, so that a strided convolution becomes a set of small ones with no
// multiplication by zero.
type comb struct {
	first, count int
	taps         []int
	offsets      []int // of the source pixel that each tap reads
}

// combs returns the combs of an axis, the distance between a comb's positions, and what they read.
func (p *problem) combs(axis int) (combs []comb, spacing int, r reach) {
	stride, dilation, pad := p.Stride[axis], p.Dilation[axis], p.Pad[axis]
	if p.Pass == op.ConvForward {
		r = newReach(stride, p.Size[axis], dilation, pad)
		return []comb{{count: p.Out[axis], taps: multiples(p.Size[axis], 1), offsets: r.offsets}}, 1, r
	}
	r.stride = 1
	for first := range min(stride, p.In[axis]) {
		c := comb{first: first, count: op.CeilDiv(p.In[axis]-first, stride)}
		for tap := p.Size[axis] - 1; tap >= 0; tap-- {
			if at := first + pad - tap*dilation; at%stride == 0 {
				c.taps, c.offsets = append(c.taps, tap), append(c.offsets, at/stride)
			}
		}
		combs, r.offsets = append(combs, c), append(r.offsets, c.offsets...)
	}
	slices.Sort(r.offsets)
	if r.offsets = slices.Compact(r.offsets); len(r.offsets) == 0 {
		r.offsets = []int{0}
	}
	return combs, stride, r
}

// A combPair is the pixels in a comb of rows and a comb of columns.
type combPair struct{ rows, cols *comb }

func pairCombs(rows, cols []comb) (pairs []combPair) {
	for i := range rows {
		for j := range cols {
			pairs = append(pairs, combPair{&rows[i], &cols[j]})
		}
	}
	return pairs
}

func (c combPair) firstPixel(steps extent) int { return c.rows.first*steps[1] + c.cols.first*steps[2] }

// clip returns the part of a tile that the pair has: its combs may be one shorter than the first.
func (c combPair) clip(t *tile) extent {
	return extent{t.size[0], min(t.size[1], c.rows.count-t.origin[1]), min(t.size[2], c.cols.count-t.origin[2])}
}
