package optest

import (
	"math/rand/v2"

	"pgregory.net/rapid"

	"github.com/tenon/tenon/internal/op"
)

// A suite is a family's chosen cases, and the way to draw more.
type suite struct {
	chosen func() []Case
	draw   func(*rapid.T) Case
	draws  int
	// outliers is how many of the drawn cases run again with an outlier.
	outliers int
}

// suites is filled by each family's file.
var suites = map[op.Family]suite{}

// Cases returns a family's cases: the chosen ones, then seeded random ones.
// A number in TENON_SEED draws another set.
func Cases(family op.Family) []Case {
	s := suites[family]
	seed := int(Seed())
	cases, generator := s.chosen(), rapid.Custom(s.draw)
	for i := range s.draws {
		c := generator.Example(seed*s.draws + i)
		cases = append(cases, c)
		if i >= s.outliers {
			continue
		}
		if c, ok := c.WithRandomOutlier(rand.New(rand.NewPCG(uint64(seed), uint64(i)))); ok {
			cases = append(cases, c)
		}
	}
	return cases
}

// Floats lists the float types.
var Floats = []op.DType{op.Float32, op.Float64, op.Float16, op.BFloat16}

var integers = []op.DType{op.Bool, op.Int8, op.Uint8, op.Int16, op.Uint16, op.Int32, op.Uint32, op.Int64, op.Uint64}

type values = map[int][]float64

// between draws evenly. Rapid's own ranges lean to their ends, which would
// leave most sizes at 1.
func between(t *rapid.T, low, high int) int {
	n := 0
	for range 24 {
		if n *= 2; rapid.Bool().Draw(t, "bit") {
			n++
		}
	}
	return low + n%(high-low+1)
}

func oneIn(t *rapid.T, n int) bool { return between(t, 1, n) == 1 }

func oneOf[T any](t *rapid.T, choices ...T) T { return choices[between(t, 0, len(choices)-1)] }

// size draws from 1 to most, often tiny, and often at or beside a multiple of a vector.
func size(t *rapid.T, most int) int {
	n := between(t, 1, most)
	return min(oneOf(t, n, n, op.RoundUp(n, 8), op.RoundUp(n, 16)+between(t, -1, 1), between(t, 1, 4)), most)
}

func floatType(t *rapid.T) op.DType { return oneOf(t, append(Floats, op.Float32, op.Float32)...) }

func anyType(t *rapid.T) op.DType { return oneOf(t, floatType(t), floatType(t), oneOf(t, integers...)) }

func misaligned(t *rapid.T, operands int) op.OperandSet {
	if !oneIn(t, 4) {
		return 0
	}
	return op.OperandSet(between(t, 1, 1<<operands-1))
}

// strided draws a layout of a shape: mostly dense, else permuted, with gaps or,
// for an input, broadcast.
func strided(t *rapid.T, dtype op.DType, input bool, shape ...int) op.Layout {
	l := op.Dense(dtype, shape...)
	if oneIn(t, 2) {
		return l
	}
	axes := []int{0, 1, 2, 3, 4, 5, 6, 7}[:len(shape)]
	if oneIn(t, 2) {
		axes = rapid.Permutation(axes).Draw(t, "order")
	}
	stride := oneOf(t, 1, 1, 1, 2)
	for i := len(axes) - 1; i >= 0; i-- {
		if input && oneIn(t, 5) {
			l.Strides[axes[i]] = 0
			continue
		}
		l.Strides[axes[i]] = stride
		stride = stride*max(shape[axes[i]], 1) + oneOf(t, 0, 0, 0, 1, 8)
	}
	return l
}
