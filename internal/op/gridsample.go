package op

import (
	"fmt"
	"math"
)

// MaxGridAxes is the most spatial axes that a GridSample can have.
const MaxGridAxes = MaxRank - 2

// A GridPass says which operand a GridSample writes.
type GridPass uint8

// The passes. Those for a gradient read Y's gradient in Y's place.
const (
	GridForward   GridPass = iota // writes Y
	GridInputGrad                 // writes X's gradient in X's place
	GridPointGrad                 // writes the gradient of the points
)

// A GridSample interpolates X, [N, Channels, pixels], at some points, [N, Points,
// Axes], to give Y, [N, Channels, Points]. A point's first coordinate goes with the
// last axis of In. The type is Float32 or Float64, and no size is 0.
//
// A corner of a point is one tap along each axis, and has the product of their
// weights. A corner of weight 0 adds nothing, even if its pixel is NaN.
type GridSample struct {
	Pass                      GridPass
	Type                      DType
	N, Channels, Points, Axes int
	In                        [MaxGridAxes]int
	// Taps is 1 for the nearest pixel, 2 for linear and 4 for cubic interpolation.
	Taps int
	// Mode is any but PadCircular, and the constant is 0.
	Mode         PadMode
	AlignCorners bool
	// ChannelsLast stores X and Y with the channels innermost.
	ChannelsLast bool
}

// The operands of a GridSample.
const (
	GridX = iota
	GridPoints
	GridY
	GridPointsGrad
)

// Pixels is the number of positions in one channel of X.
func (d *GridSample) Pixels() int { return Product(d.In[:d.Axes]) }

// Corners is the number of pixels that a point reads.
func (d *GridSample) Corners() int { return 1 << (d.Taps / 2 * d.Axes) }

// Layout returns that of X or Y, given the number of its positions.
func (d *GridSample) Layout(positions int) Layout {
	if !d.ChannelsLast {
		return Dense(d.Type, d.N, d.Channels, positions)
	}
	l := Dense(d.Type, d.N, positions, d.Channels)
	return l.Permute(0, 2, 1)
}

// A GridTap is a position along one axis, its weight, and the weight's derivative by the point's coordinate.
type GridTap[F float32 | float64] struct {
	At            int
	Weight, Slope F
}

// GridTaps sets the first d.Taps taps for a coordinate along an axis of the given size. A coordinate
// that names no place, such as NaN, gives weights of NaN. The GPU's kernel has a copy of this.
func GridTaps[F float32 | float64](d *GridSample, coordinate F, size int, taps *[4]GridTap[F]) {
	last, low, width := F(size-1), F(-0.5), F(size)
	if d.AlignCorners {
		low, width = 0, last
	}
	at, slope := F((coordinate+1)*(width/2))+low, width/2 //nolint:unconvert // It keeps the product and the sum from being fused.
	if d.Mode == PadReflect && width > 0 && (at < low || at > low+width) {
		if at -= low; at < 0 {
			at, slope = -at, -slope
		}
		if at = F(math.Mod(float64(at), float64(2*width))); at >= width {
			at, slope = 2*width-at, -slope
		}
		at += low
	}
	// Cubic taps are padded one by one. For the others, the point itself moves inside.
	least, most := F(-3), last+3
	if d.Mode != PadConstant && d.Taps < 4 {
		least, most = 0, last
	}
	switch {
	case at <= least:
		at, slope = least, 0
	case at >= most:
		at, slope = most, 0
	case math.IsNaN(float64(at)):
		*taps = [4]GridTap[F]{{0, at, at}, {0, at, at}, {0, at, at}, {0, at, at}}
		return
	}
	floor := F(math.Floor(float64(at)))
	first, t := int(floor), at-floor
	switch d.Taps {
	case 1:
		taps[0] = GridTap[F]{int(math.RoundToEven(float64(at))), 1, 0}
	case 2:
		taps[0], taps[1] = GridTap[F]{first, 1 - t, -slope}, GridTap[F]{first + 1, t, slope}
	default:
		const a = -0.75
		u := 1 - t
		taps[0] = GridTap[F]{first - 1, a * t * u * u, slope * a * u * (u - 2*t)}
		taps[1] = GridTap[F]{first, u * (1 + t - (a+2)*t*t), slope * t * (3*(a+2)*t - 2*(a+3))}
		taps[2] = GridTap[F]{first + 1, t * (1 + u - (a+2)*u*u), -slope * u * (3*(a+2)*u - 2*(a+3))}
		taps[3] = GridTap[F]{first + 2, a * u * t * t, -slope * a * t * (t - 2*u)}
	}
	for i := range d.Taps {
		switch tap := &taps[i]; {
		case uint(tap.At) < uint(size):
		case d.Mode == PadConstant || d.Taps < 4:
			*tap = GridTap[F]{}
		case d.Mode == PadReplicate:
			tap.At = min(max(tap.At, 0), size-1)
		case d.AlignCorners:
			tap.At = (&PadAxis{In: size}).Source(PadReflect, tap.At)
		default: // The mirror lies at the pixel's outer edge, so the last pixel is repeated.
			tap.At = max(tap.At, -1-tap.At) % (2 * size)
			tap.At = min(tap.At, 2*size-1-tap.At)
		}
	}
}

// FamilyGridSample is the family of every GridSample.
var FamilyGridSample = newFamily("grid-sample")

// Family implements Desc.
func (GridSample) Family() Family { return FamilyGridSample }

// Operands implements Desc.
func (d GridSample) Operands() []Operand {
	role := func(writer GridPass) Role {
		if d.Pass == writer {
			return Out
		}
		return In
	}
	return []Operand{
		GridX:          operand("x", role(GridInputGrad), d.Layout(d.Pixels())),
		GridPoints:     operand("points", In, Dense(d.Type, d.N, d.Points, d.Axes)),
		GridY:          operand("y", role(GridForward), d.Layout(d.Points)),
		GridPointsGrad: operand("points' gradient", Out, Dense(typeIf(d.Pass == GridPointGrad, d.Type), d.N, d.Points, d.Axes)),
	}
}

// Validate implements Desc.
func (d GridSample) Validate() error {
	if d.Type != Float32 && d.Type != Float64 {
		return typeErrorf("the type must be float32 or float64, not %v", d.Type)
	}
	return nil
}

func (d GridSample) String() string {
	return fmt.Sprintf("%v batch %d channels %d %v at %d points taps %d %v", d.Type, d.N, d.Channels, d.In[:d.Axes], d.Points, d.Taps, d.Mode) +
		flag(d.AlignCorners, "align-corners") + flag(d.ChannelsLast, "channels-last") +
		flag(d.Pass == GridInputGrad, "input-gradient") + flag(d.Pass == GridPointGrad, "point-gradient")
}
