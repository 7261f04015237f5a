package workload

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/nn"
	"github.com/tenon/tenon/onnx"
)

// A fineTuning is one replayed AdamW step of a text classifier: an encoder from ONNX, the mean
// over the tokens, and a new linear layer. The weights are float32, whatever the encoder computes in.
type fineTuning struct {
	encoder
	Classes int `json:"classes"`
}

func (f fineTuning) String() string { return fmt.Sprint("one AdamW step of ", f.encoder) }

type classifier struct {
	Encoder *onnx.Model
	Head    *nn.Linear
}

// classifier gives the same weights for Float32 and Float64.
func (f fineTuning) classifier(s *tenon.Scope, t tenon.DType, options ...onnx.Option) classifier {
	return classifier{parse(s, t, f.build, append(options, onnx.WithTraining())...), nn.NewLinear(s, rand.New(rand.NewPCG(5, 6)), f.Width, f.Classes)}
}

// backward computes the gradients, and returns the loss.
func (c classifier) backward(s *tenon.Scope, inputs map[string]*tenon.Tensor, labels *tenon.Tensor) *tenon.Tensor {
	features := s.Mean(c.Encoder.Forward(s, inputs)["y"], 1)
	t := features.Type()
	loss := s.CrossEntropy(s.Linear(features, s.Cast(c.Head.Weight, t), s.Cast(c.Head.Bias, t)), labels)
	s.Backward(loss)
	return loss
}

func (f fineTuning) prepare(src *source) *Trial {
	const rate = 2e-5
	var options []onnx.Option
	tolerance := tolerances[f.Type.DType]
	if f.Type == bf16 {
		options = append(options, onnx.WithBFloat16())
	}
	s := src.scope
	inputs, labels, model := f.inputs(src), src.indices(f.Classes, f.Batch), f.classifier(s, tenon.Float32, options...)
	opt := nn.NewAdamW(s, model, rate)
	step := s.Capture(func(s *tenon.Scope, _ ...*tenon.Tensor) []*tenon.Tensor {
		loss := model.backward(s, inputs, labels)
		opt.Step(s)
		return []*tenon.Tensor{loss}
	})
	run := func(s *tenon.Scope, _ int) *tenon.Tensor { return s.Replay(step)[0] }
	return &Trial{run: run, graph: step, check: func(s *tenon.Scope, a *Accuracy) {
		asReference(s)
		reference := f.classifier(s, tenon.Float64)
		defer func() { _ = reference.Encoder.Close() }()
		a.compare("the loss", read(s, run(s, 0)), read(s, reference.backward(s, inputs, labels)), tolerance)
		// The gradients are compared as one vector, since some, such as that of the keys' bias, are 0 but for rounding.
		var got, want []*tenon.Tensor
		parameters, state := nn.Tensors(reference), opt.State()
		for _, name := range slices.Sorted(maps.Keys(parameters)) {
			got, want = append(got, s.Reshape(state["exp_avg."+name], -1)), append(want, s.Reshape(widen(s, s.Grad(parameters[name])), -1))
		}
		firstMoment := s.Scale(s.Concat(want, 0), 1-opt.Beta1)
		a.compareTensors(s, "the gradient", s.Concat(got, 0), firstMoment, deepTolerances*tolerance)
	}}
}
