package tenon

import (
	"slices"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// MaxPoolIndices returns where max pooling finds the first maximum of each window of x, [N, C, ...], as
// PyTorch's return_indices does. The window has a size for each axis after the channels, and the options
// are those of [Scope.MaxPool2D]. An index is an [Int64], and counts the positions of one channel in
// row-major order. It is −1 for a window that holds only padding. [Scope.Scatter] can put values back there.
func (s *Scope) MaxPoolIndices(x *Tensor, size []int, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("MaxPoolIndices", x)
	o := s.readOptions(options, poolOptions)
	if len(size) == 0 || x.Rank() != len(size)+2 || slices.Contains(x.Shape()[2:], 0) {
		s.fail(ErrShape, "the input must be [N, C, ...] with an axis, not empty, for each size of the window %v, not %v", slices.Clone(size), x.Shape())
	}
	// The axes are pooled one at a time from the last, and each winner brings the index that it has so far.
	values, indices, step := s.contiguous(x), s.full(op.Dense(op.Int64), 0), 1
	for i := len(size) - 1; i >= 0; i-- {
		axis, shape := i+2, values.Shape()
		d := op.Pool{
			Type: x.layout.Type, N: op.Product(shape[:axis]), Channels: op.Product(shape[axis+1:]),
			Window: s.windowAlong(o, i, len(size), size[i], size[i]), Argmax: true,
		}
		d.In = [2]int{shape[axis], 1}
		s.fitWindow(&d.Window, o.has(optCeilMode))
		s.validate(d)
		shape[axis] = d.Out[0]
		pooled, taps := s.empty(op.Dense(d.Type, shape...)), s.empty(op.Dense(d.ArgmaxType(), shape...))
		s.runPool(d, o.algorithm, values, pooled, taps)
		starts := make([]int, d.Out[0])
		for out := range starts {
			starts[out], _ = d.Source(0, out, 0)
		}
		start := s.uploadOnce(op.Dense(op.Int64, append([]int{len(starts)}, slices.Repeat([]int{1}, len(size)-1-i)...)...), backend.Bytes(starts))
		scalars := []float64{float64(size[i]), float64(d.Dilation[0]), float64(step)}
		positions := s.elementwise(tapPositionProgram, scalars[:2], op.Int64, taps, start)
		if indices.Rank() > 0 {
			p := s.locate(indices, positions, axis, &settings{given: optWrapNegative})
			indices = s.permute(p.pick(s, s.permute(indices, p.order)), inverse(p.order))
		}
		values, indices, step = pooled, s.elementwise(joinIndexProgram, scalars[2:], op.Int64, positions, indices), step*d.In[0]
	}
	return s.end(m, indices)
}

var (
	// tapPositionProgram takes the winning tap and its window's start, and as scalars the window's size and dilation.
	tapPositionProgram = expr.Compile(2, expr.Select(expr.Apply(expr.OpLess, in0, expr.Scalar(0)), in0.Mul(expr.Scalar(1)).Add(in1), expr.Const(-1)))
	// joinIndexProgram takes a position along an axis and the index within the later axes, and as a scalar their size.
	joinIndexProgram = expr.Compile(2, expr.Select(
		expr.Apply(expr.OpLess, expr.Apply(expr.OpMin, in0, in1), expr.Const(0)), expr.Const(-1), in0.Mul(expr.Scalar(0)).Add(in1)))
)
