package tenon

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/op"
)

// A Code is the integer type that a [Quantized] tensor is written in.
type Code uint8

// The codes. CodeInt32 is for a convolution's sums, and has no zero point.
const (
	CodeUint4 = Code(op.CodeUint4)
	CodeUint8 = Code(op.CodeUint8)
	CodeInt8  = Code(op.CodeInt8)
	CodeInt32 = Code(op.CodeInt32)
)

func (c Code) String() string { return op.Code(c).String() }

func (c Code) valid() bool { return c >= CodeUint4 && c <= CodeInt32 }

// Range returns the least and the greatest value.
func (c Code) Range() (low, high int) {
	if !c.valid() {
		return 0, 0
	}
	return op.Code(c).Range()
}

// A Quantization says that the integer v stands for scale · (v − zero point).
// Operators never change its slices, and their results may share them.
type Quantization struct {
	Code Code
	// Scales has one positive value, or one for each position along Axis.
	Scales []float32
	// Zeros has one zero point, one for each position along Axis, or none for 0.
	Zeros []int
	// Axis is 0 for a filter's output channels, or 1 for an image's channels.
	Axis int
}

func (q *Quantization) scale(i int) float32 { return q.Scales[i%len(q.Scales)] }

func (q *Quantization) zero(i int) int {
	if len(q.Zeros) == 0 {
		return 0
	}
	return q.Zeros[i%len(q.Zeros)]
}

func (q *Quantization) perChannel() bool { return len(q.Scales) > 1 || len(q.Zeros) > 1 }

// Quantized is a tensor of the logical shape [N, Channels, H, W], held as
// integers in blocks of eight channels. To keep or free it, keep or free Data.
type Quantized struct {
	// Data is [N, ⌈Channels/8⌉, H, W, 8], of the code's type. For CodeUint4 it is
	// Uint8 with a last axis of 4, and the even channel is in the low nibble.
	Data     *Tensor
	Channels int
	Quantization
}

// Shape returns the logical shape.
func (q Quantized) Shape() []int {
	shape := q.shape()
	return shape[:]
}

func (q *Quantized) shape() [4]int {
	data := &q.Data.layout.Shape
	return [4]int{data[0], q.Channels, data[2], data[3]}
}

func blockedLayout(c Code, shape [4]int) op.Layout {
	return op.Code(c).Blocked(shape[0], shape[1], shape[2], shape[3])
}

// checkQuantized returns the logical shape of an operand that it finds sound.
func (s *Scope) checkQuantized(role string, q *Quantized) [4]int {
	shape := q.shape()
	if q.Channels < 0 || q.Channels > math.MaxInt/2 {
		s.fail(ErrShape, "the %s cannot have %d Channels", role, q.Channels)
	}
	s.checkQuantization(role, &q.Quantization, shape)
	want, got := blockedLayout(q.Code, shape), &q.Data.layout
	if got.Type != want.Type {
		s.fail(ErrType, "the %s's Data must be %v for the code %v, not %v", role, want.Type, q.Code, got.Type)
	}
	if !slices.Equal(got.Dims(), want.Dims()) {
		s.fail(ErrShape, "the %s's Data must be [N, %d, H, W, %d] for %d Channels of %v, not %v",
			role, want.Shape[1], want.Shape[4], q.Channels, q.Code, q.Data.Shape())
	}
	return shape
}

func (s *Scope) checkQuantization(role string, q *Quantization, shape [4]int) {
	if !q.Code.valid() {
		s.fail(ErrType, "the %s's Code must be CodeUint4, CodeUint8, CodeInt8 or CodeInt32, not %v", role, q.Code)
	}
	if q.Axis != 0 && q.Axis != 1 {
		s.fail(ErrArgument, "the %s's Axis must be 0 or 1, not %d", role, q.Axis)
	}
	positions := shape[q.Axis]
	if n := len(q.Scales); n != 1 && (n != positions || n == 0) {
		s.fail(ErrArgument, "the %s needs one scale, or %d for its axis %d, not %d", role, positions, q.Axis, n)
	}
	if n := len(q.Zeros); n > 1 && n != positions {
		s.fail(ErrArgument, "the %s needs one zero point, or %d for its axis %d, not %d", role, positions, q.Axis, n)
	}
	for _, scale := range q.Scales {
		if !isScale(scale) {
			s.fail(ErrArgument, "the %s's scale must be positive and finite, not %v", role, scale)
		}
	}
	low, high := q.Code.Range()
	if q.Code == CodeInt32 {
		low, high = 0, 0
	}
	for _, zero := range q.Zeros {
		if zero < low || zero > high {
			s.fail(ErrArgument, "the %s's zero point must be from %d to %d for %v, not %d", role, low, high, q.Code, zero)
		}
	}
}

func isScale(v float32) bool { return v > 0 && v <= math.MaxFloat32 }
