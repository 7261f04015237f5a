package kerneltest

import (
	"math"
	"math/rand/v2"

	"github.com/tenon/tenon"
)

// A trial is one set of inputs.
type trial struct {
	n      int
	layout string
	values *distribution
}

const dense, shifted, strided = "contiguous", "misaligned", "strided"

// A distribution says how inputs are drawn, and what a right kernel owes on them.
type distribution struct {
	name            string
	mean, deviation float64
	// marked values take the place of every second element.
	marked []float64
	// magnitude is about the size of the largest finite value, where that is beyond the ordinary.
	// Rounding a number of that size is an error that a right kernel may make.
	magnitude float64
	// Inputs that are kinked hold ties and points such as 0, where a function may have several right gradients.
	kinked bool
	// extreme inputs are those that Test.Finite leaves out.
	extreme bool
}

var (
	negativeZero = math.Copysign(0, -1)

	ordinary = &distribution{deviation: 2}
	// One NaN hides all else in a sum or a softmax, so the awkward values also come a kind at a time.
	mixed = &distribution{
		name: "infinities and NaN", deviation: 2, extreme: true,
		// No value is subnormal: bfloat16 instructions take those as zero, and zero times an infinity is NaN.
		marked: []float64{0, negativeZero, 1, -1, 1e-30, 1e-6, 20, -20, 100, -100, math.Inf(1), math.Inf(-1), math.NaN()},
	}
	awkward = []*distribution{
		{name: "0 and ±1", deviation: 2, marked: []float64{0, negativeZero, 1, -1}, kinked: true},
		{name: "only zeros", kinked: true},
		{name: "values spread over ±100", deviation: 50, magnitude: 100, extreme: true},
		// The exponential leaves the range of float32 at about ±100, and that of float64 at about ±700.
		{name: "values near 200", mean: 200, deviation: 10, magnitude: 200, kinked: true, extreme: true},
		{name: "values near -200", mean: -200, deviation: 10, magnitude: 200, kinked: true, extreme: true},
		{name: "values near 1000", mean: 1000, deviation: 50, magnitude: 1000, kinked: true, extreme: true},
		{name: "values near -1000", mean: -1000, deviation: 50, magnitude: 1000, kinked: true, extreme: true},
		{name: "tiny values", deviation: 2, marked: []float64{1e-40, -1e-40, 1e-6, -1e-6}, kinked: true, extreme: true},
		{name: "huge values", deviation: 2, marked: []float64{6e4, -6e4}, magnitude: 6e4, kinked: true, extreme: true},
		{name: "a mask of -Inf", deviation: 2, marked: []float64{math.Inf(-1)}, kinked: true, extreme: true},
	}
)

// needsFiniteReference reports whether a trial is void if the reference has an
// infinity or a NaN. A plain softmax that overflows in one element is wrong in the others too.
func (d *distribution) needsFiniteReference() bool { return math.Abs(d.mean) > 700 }

func (t *Test) trials() (all []trial) {
	// These end around vectors, warps and blocks. The last outgrows a grid that was fixed for small inputs.
	for _, n := range []int{1, 0, 2, 3, 7, 31, 33, 255, 256, 257, 1023, 1025, 4099, 1<<20 + 3} {
		all = append(all, trial{n, dense, ordinary})
	}
	const n = 1030
	all = append(all, trial{n, shifted, ordinary}, trial{n, strided, ordinary})
	for _, values := range append([]*distribution{mixed}, awkward...) {
		if !t.Finite || !values.extreme {
			all = append(all, trial{n, dense, values})
		}
	}
	return all
}

func (d *distribution) draw(s *tenon.Scope, random *rand.Rand, t tenon.DType, shape []int) *tenon.Tensor {
	values := make([]float64, s.Broadcast(s.Zeros(t), shape...).Len())
	for i := range values {
		if values[i] = d.mean + d.deviation*random.NormFloat64(); d.marked != nil && i%2 == 0 {
			values[i] = d.marked[random.IntN(len(d.marked))]
		}
	}
	return s.Cast(s.Reshape(tenon.FromSlice(s, values), shape...), t)
}

// arrange returns x's values in a view of the given layout.
func arrange(s *tenon.Scope, x *tenon.Tensor, layout string) *tenon.Tensor {
	flat, filler := s.Reshape(x, x.Len()), s.Full(x.Type(), math.NaN(), x.Len())
	switch layout {
	case shifted:
		flat = s.Slice(s.Concat([]*tenon.Tensor{s.Full(x.Type(), math.NaN(), 1), flat}, 0), 0, 1, 1+x.Len())
	case strided:
		flat = s.Slice(s.Contiguous(s.Concat([]*tenon.Tensor{s.Unsqueeze(flat, 1), s.Unsqueeze(filler, 1)}, 1)), 1, 0, 1)
	}
	return s.Reshape(flat, x.Shape()...)
}

// nearInfinities returns float64 tensors with a huge finite number in place of each infinity.
func nearInfinities(s *tenon.Scope, tensors []*tenon.Tensor) (near []*tenon.Tensor) {
	for _, x := range tensors {
		values := read(s, x)
		for i, v := range values {
			if math.IsInf(v, 0) {
				values[i] = math.Copysign(1e100, v)
			}
		}
		near = append(near, s.Reshape(tenon.FromSlice(s, values), x.Shape()...))
	}
	return near
}
