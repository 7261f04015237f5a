package nn

import "github.com/tenon/tenon"

// LayerNorm normalises the last axis to a mean of 0 and a variance of 1, and then scales and shifts it.
type LayerNorm struct {
	Weight, Bias *tenon.Tensor // [Width], or nil
	Epsilon      float64
}

// NewLayerNorm returns a float32 layer with an Epsilon of 1e-5. It takes half types too.
func NewLayerNorm(s *tenon.Scope, width int) *LayerNorm {
	return &LayerNorm{Weight: initialise(s, "NewLayerNorm", always(1), width), Bias: initialise(s, "NewLayerNorm", always(0), width), Epsilon: 1e-5}
}

// Forward applies the layer to x of [..., Width].
func (l *LayerNorm) Forward(s *tenon.Scope, x *tenon.Tensor) *tenon.Tensor {
	return s.LayerNorm(x, l.Weight, l.Bias, l.Epsilon)
}

// RMSNorm divides the last axis by its root mean square, and then scales it.
type RMSNorm struct {
	Weight  *tenon.Tensor // [Width], or nil
	Epsilon float64
}

// NewRMSNorm returns a float32 layer whose Epsilon is 2⁻²³, as PyTorch's is. It takes half types too.
func NewRMSNorm(s *tenon.Scope, width int) *RMSNorm {
	return &RMSNorm{Weight: initialise(s, "NewRMSNorm", always(1), width), Epsilon: 0x1p-23}
}

// Forward applies the layer to x of [..., Width].
func (l *RMSNorm) Forward(s *tenon.Scope, x *tenon.Tensor) *tenon.Tensor {
	return s.RMSNorm(x, l.Weight, l.Epsilon)
}

func always(v float64) func() float64 { return func() float64 { return v } }
