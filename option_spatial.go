package tenon

import (
	"fmt"

	"github.com/tenon/tenon/internal/op"
)

// spatialSettings holds the options of Pad, Resize, GridSample and Scatter.
type spatialSettings struct {
	padMode       op.PadMode
	padValue      float64
	padTensor     *Tensor
	padsWith      bool // the option was PadWith
	interpolation Interpolation
	combine       Combine
}

// A PadMode says what lies beyond the ends of an axis. It is an [Option] of [Scope.Pad] and [Scope.GridSample].
type PadMode uint8

// The padding modes, each with what it makes of 1 2 3 with two more positions at each end.
const (
	PadConstant  = PadMode(op.PadConstant)  // 0 0 1 2 3 0 0
	PadReflect   = PadMode(op.PadReflect)   // 3 2 1 2 3 2 1
	PadReplicate = PadMode(op.PadReplicate) // 1 1 1 2 3 3 3
	PadCircular  = PadMode(op.PadCircular)  // 2 3 1 2 3 1 2
)

func (m PadMode) String() string { return op.PadMode(m).String() }

func (m PadMode) apply(s *settings) optionSet {
	s.spatial.padMode = op.PadMode(m)
	return optPadMode
}

// PadValue sets the constant that [Scope.Pad] pads with. An integer type must hold it exactly.
func PadValue(v float64) Option {
	return option{optPadValue, func(s *settings) { s.spatial.padValue = v }}
}

// PadWith is [PadValue] for a tensor of one element, of the padded tensor's type. It gets a gradient.
func PadWith(v *Tensor) Option {
	return option{optPadValue, func(s *settings) { s.spatial.padTensor, s.spatial.padsWith = v, true }}
}

// An Interpolation is a way to compute a value between pixels. It is an [Option] of [Scope.Resize] and [Scope.GridSample].
type Interpolation uint8

// The interpolations. Each applies along every axis in question, however many there are.
const (
	// Nearest copies one pixel. In Resize it is PyTorch's "nearest", which rounds positions down.
	Nearest Interpolation = iota
	// NearestExact copies the pixel that holds the centre of the result's pixel.
	NearestExact
	// Bilinear is PyTorch's "linear", "bilinear" and "trilinear".
	Bilinear
	// Bicubic weighs four pixels along each axis by Keys' cubic filter.
	Bicubic
	// Area averages the pixels that the result's pixel touches, as adaptive average pooling does.
	Area
)

func (i Interpolation) String() string {
	if i > Area {
		return fmt.Sprintf("Interpolation(%d)", uint8(i))
	}
	return [...]string{"Nearest", "NearestExact", "Bilinear", "Bicubic", "Area"}[i]
}

func (i Interpolation) apply(s *settings) optionSet {
	s.spatial.interpolation = i
	return optInterpolation
}

// AlignCorners puts the ends of an axis at the centres of its first and last
// pixels, and not at their outer edges, in [Scope.Resize] and [Scope.GridSample].
func AlignCorners() Option { return option{name: optAlignCorners} }

// Antialias widens the filter of [Scope.Resize] along an axis that shrinks, so that every pixel counts, as in Pillow.
func Antialias() Option { return option{name: optAntialias} }

// A Combine says how [Scope.Scatter] joins updates with the value in their place. It is an [Option].
type Combine uint8

// The ways to combine. A NaN wins a maximum and a minimum, and the mean of integers is rounded down.
const (
	CombineReplace = Combine(op.CombineReplace)
	CombineSum     = Combine(op.CombineSum)
	CombineProduct = Combine(op.CombineProduct)
	CombineMax     = Combine(op.CombineMax)
	CombineMin     = Combine(op.CombineMin)
	CombineMean    = Combine(op.CombineMean)
)

func (c Combine) String() string { return op.Combine(c).String() }

func (c Combine) apply(s *settings) optionSet {
	s.spatial.combine = c
	return optCombine
}

// ExcludeSelf makes [Scope.Scatter] combine a place's updates without its old value.
// A place with no updates keeps that value. It is PyTorch's include_self=False.
func ExcludeSelf() Option { return option{name: optExcludeSelf} }
