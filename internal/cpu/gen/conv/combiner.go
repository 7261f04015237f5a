package main

import (
	"cmp"
	"math"
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

type matrix [][]float64

func (m matrix) transposed() matrix {
	t := make(matrix, len(m[0]))
	for _, row := range m {
		for j, v := range row {
			t[j] = append(t[j], v)
		}
	}
	return t
}

// mirrored reports whether row i and the next differ in signs alone, as those
// of the points p and −p do. Such a pair shares its sums.
func (m matrix) mirrored(i int) bool {
	return i+1 < len(m) && slices.EqualFunc(m[i], m[i+1], func(a, b float64) bool { return math.Abs(a) == math.Abs(b) })
}

// halves splits a mirrored pair into its half sum and half difference.
func (m matrix) halves(i int) (even, odd []float64) {
	for j := range m[i] {
		even, odd = append(even, (m[i][j]+m[i+1][j])/2), append(odd, (m[i][j]-m[i+1][j])/2)
	}
	return even, odd
}

// A combiner multiplies a constant matrix by a column of float32 vectors.
type combiner struct {
	*vec.Unit
	matrix    matrix
	free      []Register
	constants map[float64]Register
}

// newCombiner loads the matrix's constants.
func newCombiner(u *vec.Unit, m matrix) *combiner {
	c := &combiner{Unit: u, matrix: m, free: slices.Clone(u.Registers), constants: map[float64]Register{}}
	for _, v := range slices.Concat(m...) {
		if v = math.Abs(v); v != 0 && v != 1 && c.constants[v] == nil {
			bits := GP64()
			MOVL(U32(math.Float32bits(float32(v))), bits.As32())
			c.constants[v] = c.take()
			u.Splat(bits, c.constants[v])
		}
	}
	return c
}

func (c *combiner) take() Register {
	r := c.free[0]
	c.free = c.free[1:]
	return r
}

// apply reads all inputs, and hands each output to a function that may change it.
func (c *combiner) apply(input func(int) Mem, output func(int, Register)) {
	defer func(free []Register) { c.free = free }(c.free)
	inputs := make([]Register, len(c.matrix[0]))
	for j := range inputs {
		inputs[j] = c.take()
		c.Move(input(j), inputs[j])
	}
	result, columns := c.take(), c.matrix.transposed()
	for j := 0; j < len(columns); j++ {
		if columns.mirrored(j) {
			c.Add(inputs[j+1], inputs[j], result)
			c.Sub(inputs[j+1], inputs[j], inputs[j+1])
			inputs[j], result = result, inputs[j]
			columns[j], columns[j+1] = columns.halves(j)
			j++
		}
	}
	m, evenSum, oddSum := columns.transposed(), c.take(), c.take()
	for i := 0; i < len(m); i++ {
		if !m.mirrored(i) {
			c.combine(m[i], inputs, result)
			output(i, result)
			continue
		}
		even, odd := m.halves(i)
		c.combine(even, inputs, evenSum)
		c.combine(odd, inputs, oddSum)
		c.Add(oddSum, evenSum, result)
		output(i, result)
		c.Sub(oddSum, evenSum, result)
		i++
		output(i, result)
	}
}

// combine sets sum to a weighted sum of inputs.
func (c *combiner) combine(weights []float64, inputs []Register, sum Register) {
	var terms []int
	for j, w := range weights {
		if w != 0 {
			terms = append(terms, j)
		}
	}
	// The cheapest start is a weight of 1, and then a positive one.
	cost := func(j int) int { return slices.Index([]bool{weights[j] == 1, weights[j] > 0, true}, true) }
	slices.SortStableFunc(terms, func(a, b int) int { return cmp.Compare(cost(a), cost(b)) })
	switch first := terms[0]; {
	case weights[first] == 1:
		c.Move(inputs[first], sum)
		terms = terms[1:]
	case weights[first] > 0:
		c.Mul(c.constants[weights[first]], inputs[first], sum)
		terms = terms[1:]
	default:
		c.Zero(sum)
	}
	for _, j := range terms {
		switch w := weights[j]; {
		case w == 1:
			c.Add(inputs[j], sum, sum)
		case w == -1:
			c.Sub(inputs[j], sum, sum)
		case w > 0:
			c.MulAdd(c.constants[w], inputs[j], sum)
		default:
			c.MulSub(c.constants[-w], inputs[j], sum)
		}
	}
}
