package onnx

import (
	"math"

	"github.com/tenon/tenon"
)

func (m *Model) deviceType(t tenon.DType) tenon.DType {
	if m.half && t == tenon.Float32 {
		return tenon.Float16
	}
	return t
}

// own returns the type that stands for t in the call's scope.
func (c *call) own(t tenon.DType) tenon.DType {
	if c.hosted {
		return t
	}
	return c.deviceType(t)
}

// outputType undoes WithHalf.
func (m *Model) outputType(port Port, t tenon.DType) tenon.DType {
	if m.half && t == tenon.Float16 && port.Type != tenon.Float16 {
		return tenon.Float32
	}
	return t
}

const largestHalf = 65504

// withinHalf keeps a huge number, such as a mask's, from becoming infinite.
func withinHalf(v float64) float64 {
	if math.IsInf(v, 0) {
		return v
	}
	return min(max(v, -largestHalf), largestHalf)
}

// upload is lend, in the type that the model runs the array in.
func (m *Model) upload(s *tenon.Scope, a tenon.Array) *tensor { return m.narrowed(s, lend(s, a)) }

// narrowed frees x if it has to change its type.
func (m *Model) narrowed(s *tenon.Scope, x *tensor) *tensor {
	if m.deviceType(x.Type()) == x.Type() {
		return x
	}
	defer x.Free()
	return m.kernel("float16(where(isinf(a), a, clamp(a, -65504, 65504)))", 0).Apply(s, x)
}
