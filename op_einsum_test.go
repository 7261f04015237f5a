package tenon_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

// plainEinsum visits every combination of the positions of the labels a to e. The terms may have axes of size 1.
func plainEinsum(s *scope, terms []string, output string, operands []*tensor) (shape []int, y []float64) {
	sizes, combinations, length := [5]int{1, 1, 1, 1, 1}, 1, 1
	var values [][]float64
	for i, x := range operands {
		for axis, l := range terms[i] {
			if x.Dim(axis) != 1 {
				sizes[l-'a'] = x.Dim(axis)
			}
		}
		values = append(values, dt.Values(s, x))
	}
	for _, size := range sizes {
		combinations *= size
	}
	for _, l := range output {
		shape, length = append(shape, sizes[l-'a']), length*sizes[l-'a']
	}
	y = make([]float64, length)
	for n := range combinations {
		var at [5]int
		for l, size := range sizes {
			at[l], n = n%size, n/size
		}
		offset := func(term string, shape []int) (i int) {
			for axis, l := range term {
				i = i*shape[axis] + at[l-'a']%shape[axis]
			}
			return i
		}
		product := 1.0
		for i, x := range operands {
			product *= values[i][offset(terms[i], x.Shape())]
		}
		y[offset(output, shape)] += product
	}
	return shape, y
}

func TestRandomEquations(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		random := rand.New(rand.NewPCG(1, 2))
		for round := range 200 {
			dtype, sizes := []tenon.DType{tenon.Float64, tenon.Int32}[round%2], []int{2, 3, 4, 2, random.IntN(4)}
			var terms []string
			var operands []*tensor
			for i := range 1 + random.IntN(4) {
				term, shape, broadcast := "", []int{}, random.IntN(10)
				for range random.IntN(4) {
					l := random.IntN(5)
					if term, shape = term+"abcde"[l:l+1], append(shape, sizes[l]); l == broadcast {
						shape[len(shape)-1] = 1
					}
				}
				whole := s.Cast(s.Scale(dt.Random(s, uint64(4*round+i), shape...), 9), tenon.Int32)
				terms, operands = append(terms, term), append(operands, s.Cast(whole, dtype))
			}
			left, output := strings.Join(terms, ","), ""
			for _, l := range random.Perm(5)[:random.IntN(5)] {
				if strings.Contains(left, "abcde"[l:l+1]) {
					output += "abcde"[l : l+1]
				}
			}
			y := s.Einsum(left+"->"+output, operands...)
			if shape, want := plainEinsum(s, terms, output, operands); y.Type() != dtype || !slices.Equal(y.Shape(), shape) || !slices.Equal(dt.Values(s, y), want) {
				t.Fatalf("%s->%s on %v gives %v, %v, want %v", left, output, operands, y, dt.Values(s, y), want)
			}
		}
	})
}

func TestEinsumAvoidsLargeIntermediates(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		const n = 1 << 19 // From left to right, the first product would take a terabyte.
		tall, vector := s.Full(tenon.Float32, 1, n, 2), s.Full(tenon.Float32, 1, n)
		dt.Equal(t, s, s.Max(s.Einsum("ik,jk,j->i", tall, tall, vector)), 2*n)
	})
}

func TestEinsumRefusesBadEquations(t *testing.T) {
	dev := dt.Open(t, "cpu")
	for equation, want := range map[string]struct {
		kind   error
		phrase string
	}{
		"ij":           {tenon.ErrArgument, "1 terms for 2 operands"},
		"ij,j1":        {tenon.ErrArgument, "only the letters"},
		"...i...,jk":   {tenon.ErrArgument, "one ellipsis"},
		"ij,jk->iz":    {tenon.ErrArgument, "the label z, which no operand has"},
		"ij,jk->ii":    {tenon.ErrArgument, "the label i twice"},
		"ijk...,jk":    {tenon.ErrShape, "does not fit"},
		"i,jk":         {tenon.ErrShape, "does not fit"},
		"ii,jk":        {tenon.ErrShape, "one size, not 2 and 3"},
		"ij,ik":        {tenon.ErrShape, "the sizes 2 and 3"},
		"ij,jk->i->jk": {tenon.ErrArgument, "only the letters"},
	} {
		dt.Fails(t, dev, want.kind, func(s *scope) { s.Einsum(equation, s.Zeros(tenon.Float32, 2, 3), s.Zeros(tenon.Float32, 3, 4)) }, want.phrase)
	}
	dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) { s.Einsum("") }, "0 operands")
}
