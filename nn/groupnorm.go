package nn

import "github.com/tenon/tenon"

// GroupNorm normalises each group of channels of each sample to a mean of 0 and a variance of 1, and then scales and shifts each channel.
type GroupNorm struct {
	Weight, Bias *tenon.Tensor // [Channels], or nil
	Groups       int
	Epsilon      float64
}

// NewGroupNorm returns a float32 layer with an Epsilon of 1e-5. It takes half types too. The groups must divide the channels.
func NewGroupNorm(s *tenon.Scope, groups, channels int) *GroupNorm {
	const name = "NewGroupNorm"
	return &GroupNorm{Weight: initialise(s, name, always(1), channels), Bias: initialise(s, name, always(0), channels), Groups: groups, Epsilon: 1e-5}
}

// Forward applies the layer to x of [N, Channels, ...].
func (l *GroupNorm) Forward(s *tenon.Scope, x *tenon.Tensor) *tenon.Tensor {
	return s.GroupNorm(x, l.Groups, l.Weight, l.Bias, l.Epsilon)
}
