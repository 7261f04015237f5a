package tenon

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

const volumeConvOptions = optStride | optPadding | optDilation | optGroups | optResidual | optActivation | optAlgorithm

// Conv3D convolves x, [N, C, D, H, W], with the filter w, [Out, C/groups, KD, KH, KW], and adds a
// bias of [Out] or nil. The result is channels-last in memory. It takes [Stride], [Padding],
// [Dilation], [Groups], [Residual], an [Activation] and [Algorithm].
//
// It runs as one 2-D convolution, on a copy of x that has the KD planes of each window as channels.
func (s *Scope) Conv3D(x, w, bias *Tensor, options ...Option) *Tensor {
	defer s.takeTurn().end()
	const name = "Conv3D"
	m := s.begin(name, x, w)
	o := s.readVolumeConv(x, w, bias, options, volumeConvOptions)
	if x.Dim(1) != w.Dim(1)*o.groups {
		s.fail(ErrShape, "the input has %d channels, but the filter is for %d", x.Dim(1), w.Dim(1)*o.groups)
	}
	depth, plane := s.splitWindow(&o, w.Dim(2), 1)
	depth.In = [2]int{x.Dim(2), 1}
	s.fitWindow(&depth, false)
	flat := append(plane.windowOptions(), Groups(o.groups), Activation(o.activation), Algorithm(o.algorithm))
	if o.residual != nil {
		window := s.window(&plane, 2, [2]int{w.Dim(3), w.Dim(4)}, [2]int{1, 1})
		window.In = [2]int{x.Dim(3), x.Dim(4)}
		s.fitWindow(&window, false)
		s.begin(name, o.residual)
		shape := []int{x.Dim(0), w.Dim(0), depth.Out[0], window.Out[0], window.Out[1]}
		s.broadcastTo(o.residual, shape)
		flat = append(flat, Residual(s.asImages(s.conform(o.residual, s.packedLike(x.layout.Type, shape, volumeOrder)))))
	}
	// Each operand is prepared by a step of its own, so that its copy depends on no other.
	s.begin(name, w)
	filter := s.reshape(w, w.Dim(0), w.Dim(1)*w.Dim(2), w.Dim(3), w.Dim(4))
	s.begin(name, x)
	windows := s.permute(s.depthWindows(s.padDepth(x, depth.Pad[0], depth.PadAfter[0]), &depth), []int{0, 2, 3, 4, 1, 5})
	images := s.reshape(windows, x.Dim(0)*depth.Out[0], x.Dim(3), x.Dim(4), x.Dim(1)*w.Dim(2))
	y := s.convolve(name, 2, op.ConvForward, s.permute(images, []int{0, 3, 1, 2}), filter, bias, flat)
	return s.end(m, s.asVolumes(y, x.Dim(0), depth.Out[0]))
}

// ConvTranspose3D is the transposed convolution of x, [N, C, D, H, W], with the filter w,
// [C, Out/groups, KD, KH, KW]. It takes the options of [Scope.Conv3D], and [OutputPadding].
func (s *Scope) ConvTranspose3D(x, w, bias *Tensor, options ...Option) *Tensor {
	defer s.takeTurn().end()
	const name = "ConvTranspose3D"
	m := s.begin(name, x, w)
	o := s.readVolumeConv(x, w, bias, options, volumeConvOptions|optOutputPadding)
	channels := w.Dim(1) * o.groups
	if bias != nil {
		s.needVector(bias, "the bias", channels)
	}
	depth, plane := s.splitWindow(&o, w.Dim(2), 1)
	extra := s.valuePerAxis("OutputPadding", o.outputPadding, 3, 0)
	s.fitTransposed(&depth, [2]int{x.Dim(2), 1}, [2]int{extra[0], 0})

	// A 2-D pass gives each plane's share of KD planes of the result, as channels.
	s.begin(name, w)
	filter := s.reshape(w, w.Dim(0), w.Dim(1)*w.Dim(2), w.Dim(3), w.Dim(4))
	s.begin(name, x)
	flat := append(plane.windowOptions(), Groups(o.groups), OutputPadding(extra[1:]...), Algorithm(o.algorithm))
	z := s.convolve(name, 2, op.ConvInputGrad, s.asImages(x), filter, nil, flat)
	s.begin(name, z)
	s.optional(bias, o.residual)
	shares := s.reshape(s.permute(z, []int{0, 2, 3, 1}), x.Dim(0), x.Dim(2), z.Dim(2), z.Dim(3), channels, w.Dim(2))
	sum := s.addDepthWindows(s.permute(shares, []int{0, 4, 1, 2, 3, 5}), &depth)
	terms := []*Tensor{s.slice(sum, 2, depth.Pad[0], depth.Pad[0]+depth.In[0], 1)}
	if bias != nil {
		terms = append(terms, s.reshape(bias, channels, 1, 1, 1))
	}
	if o.residual != nil {
		s.broadcastTo(o.residual, terms[0].Shape())
		terms = append(terms, o.residual)
	}
	y := s.elementwise(sumPrograms[len(terms)-1], nil, x.layout.Type, terms...)
	if o.activation != op.Identity {
		y = s.elementwise(activationPrograms[o.activation], nil, y.layout.Type, y)
	}
	return s.end(m, y)
}

// sumPrograms add up one, two and three tensors.
var sumPrograms = [...]*expr.Program{copyProgram, addProgram, expr.Compile(3, in0.Add(in1).Add(in2))}

// readVolumeConv checks the operands of a 3-D convolution, and returns a copy of its options.
func (s *Scope) readVolumeConv(x, w, bias *Tensor, options []Option, allowed optionSet) settings {
	s.optional(bias)
	o := s.readOptions(options, allowed)
	s.needRank(x, "the input", "[N, C, D, H, W]", 5)
	s.needRank(w, "the filter", "of rank 5", 5)
	s.needFloat(x)
	s.sameType(x, w, bias, o.residual)
	if o.groups < 1 || o.groups > math.MaxInt32 {
		s.fail(ErrArgument, "Groups must be from 1 to 2³¹−1, not %d", o.groups)
	}
	return *o
}

// MaxPool3D is [Scope.MaxPool2D] for x of [N, C, D, H, W].
func (s *Scope) MaxPool3D(x *Tensor, depth, height, width int, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("MaxPool3D", x)
	return s.end(m, s.poolVolume(x, false, [3]int{depth, height, width}, s.readOptions(options, poolOptions)))
}

// AvgPool3D is [Scope.AvgPool2D] for x of [N, C, D, H, W].
func (s *Scope) AvgPool3D(x *Tensor, depth, height, width int, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("AvgPool3D", x)
	return s.end(m, s.poolVolume(x, true, [3]int{depth, height, width}, s.readOptions(options, poolOptions|optExcludePadding)))
}

// poolVolume pools each plane and then along the depth, which gives the same maximum and the same average.
func (s *Scope) poolVolume(x *Tensor, average bool, size [3]int, o *settings) *Tensor {
	if s.needRank(x, "the input", "[N, C, D, H, W]", 5); x.Dim(2) == 0 {
		s.fail(ErrShape, "the input's depth must not be 0")
	}
	depth, plane := s.splitWindow(o, size[0], size[0])
	y := s.asVolumes(s.pool(s.asImages(x), average, [2]int(size[1:]), &plane), x.Dim(0), x.Dim(2))
	shape, along := y.Shape(), *o
	along.stride, along.dilation, along.padding = depth.Stride[:], depth.Dilation[:], slices.Concat(depth.Pad[:], depth.PadAfter[:])
	y = s.pool(s.reshape(y, shape[0], shape[1], shape[2], shape[3]*shape[4]), average, depth.Size, &along)
	shape[2] = y.Dim(2)
	return s.reshape(y, shape...)
}

// valuePerAxis spreads an option's values over so many spatial axes.
func (s *Scope) valuePerAxis(name string, values []int, axes, unset int) []int {
	switch len(values) {
	case 0:
		return slices.Repeat([]int{unset}, axes)
	case 1:
		return slices.Repeat(values, axes)
	case axes:
	default:
		s.fail(ErrArgument, "%s has %d values for %d spatial axes", name, len(values), axes)
	}
	return values
}

// windowAlong reads the options for one of several spatial axes, as the rows of a window of one column.
func (s *Scope) windowAlong(o *settings, axis, axes, size, defaultStride int) op.Window {
	before, after := o.padding, o.padding
	if len(o.padding) == 2*axes {
		before, after = o.padding[:axes], o.padding[axes:]
	}
	read := func(name string, values []int, unset, neutral int) [2]int {
		return [2]int{s.valuePerAxis(name, values, axes, unset)[axis], neutral}
	}
	return op.Window{
		Size: [2]int{size, 1}, Stride: read("Stride", o.stride, defaultStride, 1), Dilation: read("Dilation", o.dilation, 1, 1),
		Pad: read("Padding", before, 0, 0), PadAfter: read("Padding", after, 0, 0),
	}
}

// splitWindow divides the options of a 3-D window into a window along the depth, and the options for each plane.
func (s *Scope) splitWindow(o *settings, size, defaultStride int) (depth op.Window, plane settings) {
	depth, plane = s.windowAlong(o, 0, 3, size, defaultStride), *o
	for _, values := range []*[]int{&plane.stride, &plane.dilation, &plane.padding} {
		if v := *values; len(v) == 3 {
			*values = v[1:]
		} else if len(v) == 6 {
			*values = slices.Concat(v[1:3], v[4:])
		}
	}
	return depth, plane
}

func (o *settings) windowOptions() []Option {
	return []Option{Stride(o.stride...), Dilation(o.dilation...), Padding(o.padding...)}
}

// volumeOrder is that of a channels-last volume's axes in memory.
var volumeOrder = []int{0, 2, 3, 4, 1}

// asImages makes one batch of all the planes of x, [N, C, D, H, W].
func (s *Scope) asImages(x *Tensor) *Tensor {
	return s.permute(s.reshape(s.permute(x, volumeOrder), x.Dim(0)*x.Dim(2), x.Dim(3), x.Dim(4), x.Dim(1)), []int{0, 3, 1, 2})
}

// asVolumes is the inverse of asImages.
func (s *Scope) asVolumes(x *Tensor, batch, depth int) *Tensor {
	return s.transpose(s.reshape(x, batch, depth, x.Dim(1), x.Dim(2), x.Dim(3)), 1, 2)
}

func (s *Scope) padDepth(x *Tensor, before, after int) *Tensor {
	if before == 0 && after == 0 {
		return x
	}
	axes := unchangedAxes(x)
	axes[2].Out, axes[2].Before = before+x.Dim(2)+after, before
	return s.pad(x, axes, op.PadConstant, nil)
}

// depthWindows returns a view of a padded volume, [N, C, windows, H, W, KD], with the planes of each window along the last axis.
func (s *Scope) depthWindows(x *Tensor, depth *op.Window) *Tensor {
	l, step := x.layout, x.layout.Strides[2]
	l.Rank, l.Shape[2], l.Shape[5] = 6, depth.Out[0], depth.Size[0]
	l.Strides[2], l.Strides[5] = step*min(depth.Stride[0], x.Dim(2)), step*min(depth.Dilation[0], x.Dim(2))
	s.checkSize(l.Type, l.Dims())
	y := s.alias(x, l)
	if n := s.track(y, x); n != nil {
		n.backward = func(s *Scope, dy *Tensor) { s.give(n.inputs[0], s.addDepthWindows(dy, depth)) }
	}
	return y
}

// addDepthWindows is the transpose of depthWindows. It adds each plane of each window to its place in a padded volume of the wide type.
func (s *Scope) addDepthWindows(windows *Tensor, depth *op.Window) *Tensor {
	shape := windows.Shape()[:5]
	shape[2] = depth.Pad[0] + depth.In[0] + depth.PadAfter[0]
	y := s.full(s.packedLike(windows.layout.Type.Wide(), shape, volumeOrder), 0)
	places, shares := s.depthWindows(y, depth), s.alias(windows, windows.layout)
	for k := range depth.Size[0] {
		s.addInto(s.slice(places, 5, k, k+1, 1), s.slice(shares, 5, k, k+1, 1))
	}
	if n := s.track(y, windows); n != nil {
		n.backward = func(s *Scope, dy *Tensor) { s.give(n.inputs[0], s.depthWindows(dy, depth)) }
	}
	return y
}
