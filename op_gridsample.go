package tenon

import (
	"slices"

	"github.com/tenon/tenon/internal/op"
)

// GridSample interpolates x, [N, C, H, W], at the points of grid, [N, OutH, OutW, 2], to give
// [N, C, OutH, OutW]. A volume, [N, C, D, H, W], takes a grid of [N, OutD, OutH, OutW, 3], and so
// on for any number of axes. A point's first coordinate goes with x's last axis, and each runs
// from −1 to 1 across the input. Both tensors have float types, and get reproducible gradients.
// The result has x's type, and is channels-last in memory if x is.
//
// It takes [AlignCorners]; [Bilinear], the default, [Nearest] or [Bicubic]; and for the
// points outside, [PadConstant], the default, [PadReplicate] or [PadReflect], which PyTorch
// calls "zeros", "border" and "reflection". A coordinate of NaN gives NaN.
func (s *Scope) GridSample(x, grid *Tensor, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("GridSample", x, grid)
	d := s.describeGridSample(x, grid, s.readOptions(options, optInterpolation|optPadMode|optAlignCorners))
	resultOrder := gridOrder(&d)
	// A CPU works on many channels as vectors, which repays two copies unless the points are few.
	d.ChannelsLast = d.ChannelsLast || s.run.device.info.Host && d.Channels >= 16 && d.Points >= d.Pixels()/d.Corners()
	order := gridOrder(&d)
	t, shape := x.layout.Type, slices.Concat(x.Shape()[:2], grid.Shape()[1:d.Axes+1])
	xLayout, yLayout := s.packedLike(d.Type, x.Shape(), order), s.packedLike(d.Type, shape, order)
	x, grid = s.conform(x, xLayout), s.conform(grid, op.Dense(d.Type, grid.layout.Dims()...))
	y, hasWork := s.empty(yLayout), x.Len() > 0 && yLayout.Len() > 0
	if hasWork {
		s.runGridSample(d, op.GridForward, x, grid, y, nil)
	} else {
		s.fill(y, 0)
	}
	if n := s.track(y, x, grid); n != nil {
		x, grid := n.saveIf(n.inputs[1].wanted(), x), n.save(grid)
		n.backward = func(s *Scope, dy *Tensor) {
			if !hasWork {
				s.giveZeros(n.inputs...)
				return
			}
			if dy = s.conform(dy, yLayout); n.inputs[0].wanted() {
				dx := s.empty(xLayout)
				s.runGridSample(d, op.GridInputGrad, dx, grid, dy, nil)
				s.give(n.inputs[0], dx)
			}
			if n.inputs[1].wanted() {
				gridGrad := s.empty(op.Dense(d.Type, grid.layout.Dims()...))
				s.runGridSample(d, op.GridPointGrad, x, grid, dy, gridGrad)
				s.give(n.inputs[1], gridGrad)
			}
		}
	}
	return s.end(m, s.conform(y, s.packedLike(t, shape, resultOrder)))
}

// gridOrder returns the order in memory of the axes of a GridSample's input and result.
func gridOrder(d *op.GridSample) []int {
	order := []int{0, 1, 2, 3, 4, 5, 6, 7}[:d.Axes+2]
	if d.ChannelsLast {
		return append(slices.Delete(order, 1, 2), 1)
	}
	return order
}

func (s *Scope) describeGridSample(x, grid *Tensor, o *settings) op.GridSample {
	s.needFloat(x)
	s.needFloat(grid)
	axes := x.Rank() - 2
	if axes < 1 {
		s.fail(ErrShape, "the input must be [N, C, ...], with at least one more axis, not %v", x.Shape())
	} else if grid.Rank() != x.Rank() || grid.Dim(0) != x.Dim(0) || grid.Dim(-1) != axes {
		s.fail(ErrShape, "the grid must be [%d, ..., %d], of rank %d, not %v", x.Dim(0), axes, x.Rank(), grid.Shape())
	}
	d := op.GridSample{
		Type: x.layout.Type.Wide(), N: x.Dim(0), Channels: x.Dim(1), Points: op.Product(grid.layout.Shape[1 : axes+1]), Axes: axes,
		Mode: o.spatial.padMode, AlignCorners: o.has(optAlignCorners), ChannelsLast: x.layout.Order()[axes+1] == 1,
	}
	copy(d.In[:], x.layout.Dims()[2:])
	switch mode := o.spatial.interpolation; {
	case d.Mode > op.PadReplicate:
		s.fail(ErrArgument, "the padding must be PadConstant, PadReplicate or PadReflect, not %v", d.Mode)
	case mode == Bilinear || !o.has(optInterpolation):
		d.Taps = 2
	case mode == Nearest:
		d.Taps = 1
	case mode == Bicubic:
		d.Taps = 4
	default:
		s.fail(ErrArgument, "the interpolation must be Nearest, Bilinear or Bicubic, not %v", mode)
	}
	return d
}

func (s *Scope) runGridSample(d op.GridSample, pass op.GridPass, x, grid, y, gridGrad *Tensor) {
	var a arguments
	d.Pass = pass
	a.set(op.GridX, x, pass == op.GridInputGrad)
	a.set(op.GridPoints, grid, false)
	a.set(op.GridY, y, pass == op.GridForward)
	a.set(op.GridPointsGrad, gridGrad, true)
	launch(s, &d, op.FamilyGridSample, &a)
}
