// Package nn has layers, optimisers and checkpoints.
//
// A model is any Go value that holds tensors: usually a struct of layers.
// [Tensors] says how they are found and named. A layer's parameters belong to
// the device, and start as PyTorch's do, from the generator that is passed in,
// so a seed gives the same model on every device.
package nn

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/tenon/tenon"
)

// Linear is a fully connected layer.
type Linear struct {
	Weight *tenon.Tensor // [Out, In]
	Bias   *tenon.Tensor // [Out], or nil
}

// NewLinear returns a float32 layer with a bias.
func NewLinear(s *tenon.Scope, random *rand.Rand, in, out int) *Linear {
	draw := uniform(random, in)
	return &Linear{Weight: initialise(s, "NewLinear", draw, out, in), Bias: initialise(s, "NewLinear", draw, out)}
}

// Forward applies the layer to x of [..., In]. The options are those of
// [tenon.Scope.Linear], such as an activation.
func (l *Linear) Forward(s *tenon.Scope, x *tenon.Tensor, options ...tenon.Option) *tenon.Tensor {
	return s.Linear(x, l.Weight, l.Bias, options...)
}

// Conv2D is a two-dimensional convolution layer.
type Conv2D struct {
	Weight  *tenon.Tensor  // [Out, In/groups, KH, KW]
	Bias    *tenon.Tensor  // [Out], or nil
	Options []tenon.Option `nn:"-"` // stride, padding, dilation and groups
}

// ConvConfig describes a layer with a square filter. Stride, Dilation and Groups are 1 if left out.
type ConvConfig struct {
	In, Out, Kernel                   int
	Stride, Padding, Dilation, Groups int
	OutputPadding                     int // only for a transposed convolution
	NoBias                            bool
}

// NewConv2D returns a float32 layer.
func NewConv2D(s *tenon.Scope, random *rand.Rand, c ConvConfig) *Conv2D {
	if c.OutputPadding != 0 {
		fail("NewConv2D", tenon.ErrArgument, "OutputPadding is only for a transposed convolution")
	}
	return c.layer(s, "NewConv2D", random, c.Out, c.In)
}

// layer makes a filter of [whole, grouped/groups, Kernel, Kernel], and the rest of a layer.
func (c ConvConfig) layer(s *tenon.Scope, name string, random *rand.Rand, whole, grouped int) *Conv2D {
	groups := cmp.Or(c.Groups, 1)
	if groups < 1 || c.In%groups != 0 || c.Out%groups != 0 {
		fail(name, tenon.ErrArgument, "%d input and %d output channels do not divide into Groups of %d", c.In, c.Out, groups)
	}
	draw := uniform(random, grouped/groups*c.Kernel*c.Kernel)
	l := &Conv2D{
		Weight:  initialise(s, name, draw, whole, grouped/groups, c.Kernel, c.Kernel),
		Options: []tenon.Option{tenon.Stride(cmp.Or(c.Stride, 1)), tenon.Padding(c.Padding), tenon.Dilation(cmp.Or(c.Dilation, 1)), tenon.Groups(groups)},
	}
	if !c.NoBias {
		l.Bias = initialise(s, name, draw, c.Out)
	}
	return l
}

// Forward applies the layer to x of [N, In, H, W]. It takes further options of
// [tenon.Scope.Conv2D], such as an activation.
func (l *Conv2D) Forward(s *tenon.Scope, x *tenon.Tensor, options ...tenon.Option) *tenon.Tensor {
	return s.Conv2D(x, l.Weight, l.Bias, slices.Concat(l.Options, options)...)
}

// ConvTranspose2D is a two-dimensional transposed convolution layer.
type ConvTranspose2D struct {
	Weight  *tenon.Tensor  // [In, Out/groups, KH, KW]
	Bias    *tenon.Tensor  // [Out], or nil
	Options []tenon.Option `nn:"-"` // stride, padding, dilation, groups and output padding
}

// NewConvTranspose2D returns a float32 layer.
func NewConvTranspose2D(s *tenon.Scope, random *rand.Rand, c ConvConfig) *ConvTranspose2D {
	l := (*ConvTranspose2D)(c.layer(s, "NewConvTranspose2D", random, c.In, c.Out))
	l.Options = append(l.Options, tenon.OutputPadding(c.OutputPadding))
	return l
}

// Forward applies the layer to x of [N, In, H, W]. It takes further options of
// [tenon.Scope.ConvTranspose2D], such as an activation.
func (l *ConvTranspose2D) Forward(s *tenon.Scope, x *tenon.Tensor, options ...tenon.Option) *tenon.Tensor {
	return s.ConvTranspose2D(x, l.Weight, l.Bias, slices.Concat(l.Options, options)...)
}

// Embedding is a table with a vector for each index.
type Embedding struct {
	Weight *tenon.Tensor // [Count, Width]
}

// NewEmbedding returns a float32 table of standard normal values.
func NewEmbedding(s *tenon.Scope, random *rand.Rand, count, width int) *Embedding {
	return &Embedding{Weight: initialise(s, "NewEmbedding", random.NormFloat64, count, width)}
}

// Forward looks indices of any shape up, and adds an axis of the table's width.
func (l *Embedding) Forward(s *tenon.Scope, indices *tenon.Tensor) *tenon.Tensor {
	return s.Gather(l.Weight, indices, 0)
}

// uniform draws from ±1/√fanIn.
func uniform(random *rand.Rand, fanIn int) func() float64 {
	bound := 1 / math.Sqrt(float64(fanIn))
	return func() float64 { return (random.Float64() - 0.5) * 2 * bound }
}

func initialise(s *tenon.Scope, name string, draw func() float64, shape ...int) (p *tenon.Tensor) {
	if slices.Min(shape) < 1 {
		fail(name, tenon.ErrShape, "every size must be positive, but the weight would be %v", shape)
	}
	s.Infer(func(s *tenon.Scope) {
		// The device comes first, as it can refuse a size that would crash the Go heap.
		p = s.Parameter(s.Broadcast(s.Zeros(tenon.Float32), shape...))
		values := make([]float32, p.Len())
		for i := range values {
			values[i] = float32(draw())
		}
		s.Copy(p, tenon.FromSlice(s, values, shape...))
	})
	return p
}

// fail ends the scope, as a misused operator does.
func fail(name string, kind error, format string, args ...any) {
	panic(&tenon.Error{Op: "nn." + name, Kind: kind, Err: fmt.Errorf(format, args...)})
}
