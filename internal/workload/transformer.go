package workload

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/nn"
)

// A transformerTraining is one replayed step of the model in examples/transformer, with float32 weights.
type transformerTraining struct {
	Layers     int         `json:"layers"`
	Width      int         `json:"width"`
	Heads      int         `json:"heads"`
	Batch      int         `json:"batch"`
	Tokens     int         `json:"tokens"`
	Vocabulary int         `json:"vocabulary"`
	Type       elementType `json:"type"`
}

func (t transformerTraining) String() string {
	return fmt.Sprintf("one step: %d layers, width %d, %d×%d tokens, %v", t.Layers, t.Width, t.Batch, t.Tokens, t.Type)
}

type transformerBlock struct {
	First, Second      *nn.LayerNorm
	QKV, Mix, Up, Down *nn.Linear
}

type transformer struct {
	Tokens, Places *nn.Embedding
	Blocks         []transformerBlock
	Last           *nn.LayerNorm
	Head           *nn.Linear
}

func (t transformerTraining) model(src *source) *transformer {
	s, w := src.scope, t.Width
	linear := func(in, out int) *nn.Linear { return nn.NewLinear(s, src.host, in, out) }
	m := &transformer{
		Tokens: nn.NewEmbedding(s, src.host, t.Vocabulary, w), Places: nn.NewEmbedding(s, src.host, t.Tokens, w),
		Last: nn.NewLayerNorm(s, w), Head: linear(w, t.Vocabulary),
	}
	for range t.Layers {
		m.Blocks = append(m.Blocks, transformerBlock{nn.NewLayerNorm(s, w), nn.NewLayerNorm(s, w), linear(w, 3*w), linear(w, w), linear(w, 4*w), linear(4*w, w)})
	}
	return m
}

// backward computes the gradients in a type, and returns the loss.
func (t transformerTraining) backward(s *tenon.Scope, m *transformer, as tenon.DType, text, targets *tenon.Tensor) *tenon.Tensor {
	wide := tenon.Float32
	if as == tenon.Float64 {
		wide = as
	}
	linear := func(l *nn.Linear, x *tenon.Tensor, option tenon.Option) *tenon.Tensor {
		return s.Linear(x, s.Cast(l.Weight, as), s.Cast(l.Bias, as), option)
	}
	norm := func(l *nn.LayerNorm, x *tenon.Tensor) *tenon.Tensor {
		if wide == tenon.Float32 {
			return l.Forward(s, x)
		}
		return s.LayerNorm(x, s.Cast(l.Weight, wide), s.Cast(l.Bias, wide), l.Epsilon)
	}
	x := s.Cast(s.Add(m.Tokens.Forward(s, text), m.Places.Weight), as)
	for _, b := range m.Blocks {
		x = linear(b.Mix, s.SelfAttention(linear(b.QKV, norm(b.First, x), nil), t.Heads, tenon.Causal(0)), tenon.Residual(x))
		x = linear(b.Down, linear(b.Up, norm(b.Second, x), tenon.GELUTanh), tenon.Residual(x))
	}
	loss := s.CrossEntropy(s.Cast(s.Reshape(linear(m.Head, norm(m.Last, x), nil), -1, t.Vocabulary), wide), targets)
	s.Backward(loss)
	return loss
}

// deepTolerances is how many times a type's bound a gradient may be off, after the roundings of every layer, both ways.
const deepTolerances = 5

func (t transformerTraining) prepare(src *source) *Trial {
	s, codes := src.scope, make([]int, 2*t.Batch*t.Tokens)
	for i := range codes {
		codes[i] = src.host.IntN(t.Vocabulary)
	}
	text, targets := tenon.FromSlice(s, codes[:len(codes)/2], t.Batch, t.Tokens), tenon.FromSlice(s, codes[len(codes)/2:])
	m := t.model(src)
	opt := nn.NewAdamW(s, m, learningRate)
	wrapped := src.wrap(m, opt)
	step := s.Capture(func(s *tenon.Scope, _ ...*tenon.Tensor) []*tenon.Tensor {
		loss := t.backward(s, m, t.Type.DType, text, targets)
		wrapped.Step(s)
		return []*tenon.Tensor{loss}
	})
	run := func(s *tenon.Scope, _ int) *tenon.Tensor { return s.Replay(step)[0] }
	return &Trial{run: run, check: func(s *tenon.Scope, a *Accuracy) {
		asReference(s)
		want, parameters, gradients := t.backward(s, m, tenon.Float64, text, targets), nn.Tensors(m), map[string]*tenon.Tensor{}
		for name, p := range parameters {
			gradients[name] = s.Scale(widen(s, s.Grad(p)), 1-opt.Beta1) // This is AdamW's first moment after a step.
			s.ClearGrad(p)
		}
		tolerance := tolerances[t.Type.DType]
		a.compare("the loss", read(s, run(s, 0)), read(s, want), tolerance)
		for _, name := range slices.Sorted(maps.Keys(gradients)) {
			a.compareTensors(s, "the gradient of "+name, opt.State()["exp_avg."+name], gradients[name], deepTolerances*tolerance)
		}
	}}
}
