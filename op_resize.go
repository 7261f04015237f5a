package tenon

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/op"
)

// Resize returns x, [N, C, ...], with the axes after the channels stretched to the given
// sizes: one for all of them, or one for each. It is PyTorch's interpolate. The result's
// axes lie in memory in the order of x's, and its gradient is reproducible.
//
// It takes an [Interpolation], which is [Nearest] by default. [Bilinear] and [Bicubic]
// also take [AlignCorners] and [Antialias]. x may have any type: interpolated integers
// are rounded to the nearest value that the type has. A pixel of weight 0 takes no part
// in a result, even if it is NaN. For other ways to place the pixels, see [Scope.Resample].
func (s *Scope) Resize(x *Tensor, sizes []int, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Resize", x)
	axes := s.resizedAxes(x, len(sizes))
	for i := range axes {
		a := &axes[i]
		if a.out = sizes[i%len(sizes)]; a.out < 0 {
			s.fail(ErrShape, "the sizes %v must not be negative", slices.Clone(sizes))
		}
		a.step = float64(a.in) / float64(a.out)
	}
	return s.end(m, s.resize(x, axes, options))
}

// ResizeBy is [Scope.Resize] with positive factors in place of sizes. Each new size is rounded
// down. As in PyTorch, the pixels are spaced by the factor itself, and not by the ratio of the sizes.
func (s *Scope) ResizeBy(x *Tensor, factors []float64, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("ResizeBy", x)
	axes := s.resizedAxes(x, len(factors))
	for i := range axes {
		a, factor := &axes[i], factors[i%len(factors)]
		if !(factor > 0) || math.IsInf(factor, 0) {
			s.fail(ErrArgument, "the factors %v must be positive and finite", slices.Clone(factors))
		}
		a.out, a.step = int(op.Truncate(float64(a.in)*factor)), 1/factor
	}
	return s.end(m, s.resize(x, axes, options))
}

// A resizedAxis goes from one length to another. Its new pixels lie step old ones apart.
type resizedAxis struct {
	axis, in, out int
	step          float64
}

// resizedAxes lists the axes after the channels, for so many sizes or factors.
func (s *Scope) resizedAxes(x *Tensor, given int) []resizedAxis {
	if x.Rank() < 3 {
		s.fail(ErrShape, "the input must be [N, C, ...], with at least one more axis, not %v", x.Shape())
	}
	axes := make([]resizedAxis, x.Rank()-2)
	if given != 1 && given != len(axes) {
		s.fail(ErrShape, "it needs one value, or one for each of the %d axes after the channels, but has %d", len(axes), given)
	}
	for i := range axes {
		axes[i] = resizedAxis{axis: i + 2, in: x.Dim(i + 2)}
	}
	return axes
}

func (s *Scope) resize(x *Tensor, axes []resizedAxis, options []Option) *Tensor {
	o := s.readOptions(options, optInterpolation|optAlignCorners|optAntialias)
	mode, shape := o.spatial.interpolation, x.Shape()
	if mode > Area {
		s.fail(ErrArgument, "%v is not an interpolation", mode)
	} else if mode != Bilinear && mode != Bicubic && o.has(optAlignCorners|optAntialias) {
		s.fail(ErrArgument, "AlignCorners and Antialias need Bilinear or Bicubic, not %v", mode)
	}
	for _, a := range axes {
		shape[a.axis] = a.out
	}
	if y := s.emptyResampling(x, shape); y != nil {
		return y
	}
	tables := make([]*tapTable, len(axes))
	for i, a := range axes {
		switch mode {
		case Nearest, NearestExact:
			tables[i] = s.copyingTable(a.axis, a.in, a.out, func(position int) int { return a.nearest(position, mode) })
		case Area:
			tables[i] = s.areaTable(a)
		default:
			tables[i] = s.resizingTable(a, mode, o.has(optAlignCorners), o.has(optAntialias))
		}
	}
	return s.resample(x, tables)
}

// emptyResampling checks the shape of a result. If that is empty it returns the result, and otherwise nil.
func (s *Scope) emptyResampling(x *Tensor, shape []int) *Tensor {
	l := s.dense(x.layout.Type, shape)
	if l.Len() > 0 && x.Len() == 0 {
		s.fail(ErrShape, "an empty axis has no values to make the shape %v from", shape)
	} else if l.Len() > 0 {
		if slices.Max(append(shape, 0)) > 1<<16 && s.run.recorder == nil {
			s.run.drop(s.empty(l)) // A result that does not fit is refused before its tables are made.
		}
		return nil
	}
	y := s.empty(l)
	if n := s.track(y, x); n != nil {
		n.backward = func(s *Scope, _ *Tensor) { s.giveZeros(n.inputs...) }
	}
	return y
}

// nearest returns the pixel that a position copies. It rounds as PyTorch does,
// in float32, but for axes so long that float32 would skip pixels.
func (a resizedAxis) nearest(position int, mode Interpolation) int {
	at := float64(position)
	if mode == NearestExact {
		at += 0.5
	} else if a.out == a.in || a.out == 2*a.in { // PyTorch ignores the factor here.
		return position / (a.out / a.in)
	}
	if max(a.in, a.out) > 1<<22 {
		return min(int(at*a.step), a.in-1)
	}
	return min(int(float32(at)*float32(a.step)), a.in-1)
}

func (s *Scope) areaTable(a resizedAxis) *tapTable {
	t := s.newTapTable(a.axis, a.in, a.out, float64(a.in/a.out+2))
	// The edge between two new pixels lies at start + rest/out old ones.
	for start, rest := 0, 0; t.out() < a.out; t.endPosition() {
		first := start
		start, rest = start+(rest+a.in)/a.out, (rest+a.in)%a.out
		for source := first; source < start+min(rest, 1); source++ {
			t.add(source, 1)
		}
	}
	return t
}

// resizingTable places the pixels of a linear or cubic interpolation as PyTorch does.
func (s *Scope) resizingTable(a resizedAxis, mode Interpolation, alignCorners, antialias bool) *tapTable {
	filter := Sampling{Axis: a.axis, CubicA: -0.75}
	position := func(i int) float64 { return (float64(i)+0.5)*a.step - 0.5 }
	switch {
	case a.in == a.out && (antialias || mode == Bilinear):
		a.step = 1
	case alignCorners && a.out == 1:
		a.step = 0
	case alignCorners:
		a.step = float64(a.in-1) / float64(a.out-1)
	}
	if antialias {
		filter.Width, filter.CubicA, filter.ExcludeOutside = a.step, -0.5, true
	} else if alignCorners {
		position = func(i int) float64 { return float64(i) * float64(a.in-1) / float64(max(a.out-1, 1)) }
	}
	return s.filteringTable(&filter, mode, a.in, a.out, position)
}

// A Sampling says where [Scope.Resample] reads along one axis, and with what filter.
type Sampling struct {
	Axis int
	// Positions has a finite place for each position of the result. The centre of the input's pixel i is at i.
	Positions []float64
	// Width stretches a linear or cubic filter by that factor, if it is above 1, against aliasing.
	Width float64
	// CubicA is the slope of the cubic filter at a distance of 1. It has no default: PyTorch uses −0.75, and Pillow −0.5.
	CubicA float64
	// ExcludeOutside drops the filter's taps beyond the ends of the axis. Without it, they read the pixel at that end.
	ExcludeOutside bool
}

// Resample is [Scope.Resize] for any axes and any positions along them: each [Sampling] replaces
// one axis of x by the values at its positions. The mode is [Nearest], which rounds halves up, [Bilinear]
// or [Bicubic]. A position's weights are scaled to a sum of 1, and one that has none takes the nearest pixel.
func (s *Scope) Resample(x *Tensor, mode Interpolation, samplings ...Sampling) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Resample", x)
	if mode != Nearest && mode != Bilinear && mode != Bicubic {
		s.fail(ErrArgument, "the mode must be Nearest, Bilinear or Bicubic, not %v", mode)
	}
	shape, axes := x.Shape(), make([]int, len(samplings))
	notFinite := func(v float64) bool { return math.IsNaN(v) || math.IsInf(v, 0) }
	for i, sampling := range samplings {
		if slices.ContainsFunc(sampling.Positions, notFinite) || notFinite(sampling.Width) || notFinite(sampling.CubicA) {
			s.fail(ErrArgument, "the sampling of axis %d has a number that is not finite", sampling.Axis)
		}
		axes[i], shape[s.axis(sampling.Axis, x.Rank())] = sampling.Axis, len(sampling.Positions)
	}
	axes = s.distinctAxes(axes, x.Rank())
	if y := s.emptyResampling(x, shape); y != nil {
		return s.end(m, y)
	}
	tables := make([]*tapTable, len(samplings))
	for i, sampling := range samplings {
		sampling.Axis = axes[i]
		tables[i] = s.filteringTable(&sampling, mode, x.Dim(axes[i]), shape[axes[i]], func(i int) float64 { return sampling.Positions[i] })
	}
	return s.end(m, s.resample(x, tables))
}

// filteringTable takes all but the positions from a Sampling.
func (s *Scope) filteringTable(filter *Sampling, mode Interpolation, in, out int, position func(int) float64) *tapTable {
	last, width := float64(in-1), max(filter.Width, 1)
	nearest := func(i int) int { return int(math.Round(min(max(position(i), 0), last))) }
	if mode == Nearest {
		return s.copyingTable(filter.Axis, in, out, nearest)
	}
	reach := width
	if mode == Bicubic {
		reach *= 2
	}
	t := s.newTapTable(filter.Axis, in, out, math.Ceil(2*reach))
	for i := range out {
		at, taps := min(max(position(i), -reach), last+reach), len(t.sources)
		for source := math.Floor(at-reach) + 1; source < at+reach; source++ {
			if inside := min(max(source, 0), last); inside == source || !filter.ExcludeOutside {
				t.add(int(inside), filterWeight(mode, filter.CubicA, math.Abs(source-at)/width))
			}
		}
		if len(t.sources) == taps {
			t.add(nearest(i), 1)
		}
		t.endPosition()
	}
	return t
}

// filterWeight is the triangle filter, or Keys' cubic one, at a distance within its reach.
func filterWeight(mode Interpolation, a, distance float64) float64 {
	switch {
	case mode == Bilinear:
		return max(1-distance, 0)
	case distance < 1:
		return (1 - distance) * (1 + distance - (a+2)*distance*distance)
	}
	return a * (distance - 1) * (2 - distance) * (2 - distance)
}
