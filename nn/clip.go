package nn

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/hook"
)

// ClipNorm makes each step scale the gradients down, all by one factor, so that their global L2 norm is at most limit. It is
// PyTorch's clip_grad_norm_ before the step, and comes after a loss scale is undone. A limit of +Inf only measures the
// norm, and 0 turns clipping off. A graph keeps the limit that it was captured with, and a checkpoint does not hold it.
func (t *trainer) ClipNorm(s *tenon.Scope, limit float64) {
	if !(limit >= 0) {
		fail("ClipNorm", tenon.ErrArgument, "the limit must be at least 0, not %v", limit)
	}
	t.keepNorm(s)
	t.maxNorm = limit
}

// GradientNorm returns a float64 scalar on the device, in which each step leaves the global norm of its gradients
// before clipping. It is not finite after a skipped step. It is nil until ClipNorm or ScaleLoss is called.
func (t *trainer) GradientNorm() *tenon.Tensor { return t.norm }

func (t *trainer) keepNorm(s *tenon.Scope) {
	if t.norm == nil {
		t.norm = s.Keep(s.Zeros(tenon.Float64))
	}
}

// controlProgram takes the sum of the gradients' squares, and the loss scale. Its scalars are the limit of the norm, and
// 1 if no step may be skipped. It gives the norm, and a step's factor and proceed.
var controlProgram = func() *expr.Program {
	squares, scale, limit, neverSkips := expr.Input(0), expr.Input(1), expr.Scalar(0), expr.Scalar(1)
	one, infinity := expr.Const(1), expr.Const(math.Inf(1))
	norm := squares.Then(expr.OpSqrt).Div(scale)
	clipped := expr.Apply(expr.OpMin, limit.Div(norm.Add(expr.Const(1e-6))), one)
	factor := expr.Select(expr.Apply(expr.OpLess, limit, infinity), clipped, one).Div(scale)
	return expr.Compile(2, norm, factor, expr.Apply(expr.OpMax, expr.Apply(expr.OpLess, norm, infinity), neverSkips))
}()

// measureGradients adds the updates that set the norm, the step's factor and proceed, and the loss scale.
func (st *step) measureGradients() {
	s, neverSkips := st.s, 0.0
	st.factor, st.proceed = s.Empty(st.stateType), s.Empty(st.stateType)
	var scale *tenon.Tensor
	if st.scaler != nil {
		scale = st.scaler.scale
	} else {
		scale, neverSkips = s.Full(tenon.Float64, 1), 1
	}
	st.add(controlProgram, []float64{cmp.Or(st.maxNorm, math.Inf(1)), neverSkips}, []any{st.sumOfSquares(), scale}, st.norm, st.factor, st.proceed)
	if st.scaler != nil {
		st.moveScale()
	}
}

const (
	pieceLength  = 1 << 20 // The sums of this many squares stay in a cache.
	piecesAtOnce = 8
)

// squaresPrograms has, for 1, 2, 4 and 8 inputs, the program that adds their squares to a last input.
var squaresPrograms = func() map[int]*expr.Program {
	programs := map[int]*expr.Program{}
	for count := 1; count <= piecesAtOnce; count *= 2 {
		in := programInputs(count + 1)
		sum := in[0].Mul(in[0])
		for _, x := range in[1:count] {
			sum = x.Mul(x).Add(sum)
		}
		programs[count] = expr.Compile(count+1, sum.Add(in[count]))
	}
	return programs
}()

// sumOfSquares reads each gradient once, in few launches. It cuts the gradients into pieces, adds
// the squares of several pieces of one length to a vector in each launch, and then sums that vector.
func (st *step) sumOfSquares() *tenon.Tensor {
	type kind struct {
		length int
		dtype  tenon.DType
	}
	s, pieces, longest := st.s, map[kind][]any{}, 0
	for _, g := range st.gradients {
		flat := Flatten(s, g)
		for start := 0; start < flat.Len(); start += pieceLength {
			k := kind{min(pieceLength, flat.Len()-start), g.Type()}
			pieces[k], longest = append(pieces[k], s.Slice(flat, 0, start, start+k.length)), max(longest, k.length)
		}
	}
	sums := s.Zeros(st.stateType, longest)
	var updates []hook.Update
	for _, k := range slices.SortedFunc(maps.Keys(pieces), func(a, b kind) int { return cmp.Or(a.length-b.length, cmp.Compare(a.dtype, b.dtype)) }) {
		part, left := s.Slice(sums, 0, 0, k.length), pieces[k]
		for count := piecesAtOnce; count > 0; count /= 2 {
			for ; len(left) >= count; left = left[count:] {
				updates = append(updates, hook.Update{Program: squaresPrograms[count], Inputs: append(left[:count:count], part), Outputs: []any{part}})
			}
		}
	}
	hook.Step(s, st.name, updates, nil)
	return s.Sum(sums)
}
