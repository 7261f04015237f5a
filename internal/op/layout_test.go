package op

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func randomLayout(random *rand.Rand) Layout {
	l := Layout{Type: []DType{Uint8, Float16, Float32}[random.IntN(3)], Rank: random.IntN(4)}
	for axis := range l.Rank {
		l.Shape[axis], l.Strides[axis] = 1+random.IntN(4), []int{0, 1, 2, 3, 4, 6, 8, 12}[random.IntN(8)]
	}
	return l
}

func offsetsOf(l Layout) (offsets []int) {
	l.Offsets(func(at int) { offsets = append(offsets, at) })
	return offsets
}

func TestOverlapIsExact(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 20000 {
		a, b, gap := randomLayout(random), randomLayout(random), random.IntN(80)-40
		want := slices.ContainsFunc(offsetsOf(a), func(i int) bool {
			return slices.ContainsFunc(offsetsOf(b), func(j int) bool {
				x, y := i*a.Type.Size(), gap+j*b.Type.Size()
				return x < y+b.Type.Size() && y < x+a.Type.Size()
			})
		})
		if got := Overlap(&a, &b, gap); got != want {
			t.Fatalf("%#v and %#v, %d bytes apart: got %v", a, b, gap, got)
		}
		distinct := len(slices.Compact(slices.Sorted(slices.Values(offsetsOf(a)))))
		if got := a.RepeatsElements(); got != (distinct < a.Len()) {
			t.Fatalf("%#v has %d distinct elements, but RepeatsElements is %v", a, distinct, got)
		}
	}
}

func TestReshapeIsAViewWheneverStridesAllow(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 20000 {
		l := randomLayout(random)
		offsets, shape := offsetsOf(l), []int{l.Len()}
		for range 3 {
			if size := 1 + random.IntN(6); shape[0]%size == 0 {
				shape = append(shape, size)
				shape[0] /= size
			}
		}
		// The only strides that could work are the offsets one step along each axis.
		only := Dense(l.Type, shape...)
		for axis := range shape {
			only.Strides[axis] = offsets[only.Strides[axis]%len(offsets)]
		}
		got, ok := l.Reshape(shape)
		if possible := slices.Equal(offsetsOf(only), offsets); ok != possible || ok && !slices.Equal(offsetsOf(got), offsets) {
			t.Fatalf("%#v as %v gave %#v, %v; a view is possible: %v", l, shape, got, ok, possible)
		}
	}
}
