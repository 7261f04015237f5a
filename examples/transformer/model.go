package main

import (
	"math/rand/v2"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/nn"
)

type size struct{ vocabulary, context, layers, width, heads int }

type block struct {
	First, Second      *nn.LayerNorm
	QKV, Mix, Up, Down *nn.Linear
}

// A model predicts each character from those before it. Its weights are
// float32, so that small steps add up, and it computes in any float type.
type model struct {
	Tokens, Places *nn.Embedding
	Blocks         []block
	Last           *nn.LayerNorm
	Head           *nn.Linear

	size
	compute   tenon.DType
	recompute bool
}

func newModel(s *tenon.Scope, random *rand.Rand, z size, compute tenon.DType) *model {
	w := z.width
	linear := func(in, out int) *nn.Linear { return nn.NewLinear(s, random, in, out) }
	m := &model{
		Tokens: nn.NewEmbedding(s, random, z.vocabulary, w), Places: nn.NewEmbedding(s, random, z.context, w),
		Last: nn.NewLayerNorm(s, w), Head: linear(w, z.vocabulary), size: z, compute: compute,
	}
	for range z.layers {
		m.Blocks = append(m.Blocks, block{nn.NewLayerNorm(s, w), nn.NewLayerNorm(s, w), linear(w, 3*w), linear(w, w), linear(w, 4*w), linear(4*w, w)})
	}
	return m
}

func (m *model) linear(s *tenon.Scope, l *nn.Linear, x *tenon.Tensor, options ...tenon.Option) *tenon.Tensor {
	return s.Linear(x, s.Cast(l.Weight, m.compute), s.Cast(l.Bias, m.compute), options...)
}

func (m *model) block(s *tenon.Scope, b block, x *tenon.Tensor) *tenon.Tensor {
	x = m.linear(s, b.Mix, s.SelfAttention(m.linear(s, b.QKV, b.First.Forward(s, x)), m.heads, tenon.Causal(0)), tenon.Residual(x))
	return m.linear(s, b.Down, m.linear(s, b.Up, b.Second.Forward(s, x), tenon.GELUTanh), tenon.Residual(x))
}

// logits takes [Batch, Tokens] to [Batch·Tokens, Vocabulary].
func (m *model) logits(s *tenon.Scope, text *tenon.Tensor) *tenon.Tensor {
	x := s.Cast(s.Add(m.Tokens.Forward(s, text), s.Slice(m.Places.Weight, 0, 0, text.Dim(1))), m.compute)
	for _, b := range m.Blocks {
		if m.recompute {
			x = s.Recompute(func(s *tenon.Scope, in ...*tenon.Tensor) []*tenon.Tensor {
				return []*tenon.Tensor{m.block(s, b, in[0])}
			}, x)[0]
		} else {
			x = m.block(s, b, x)
		}
	}
	return s.Cast(s.Reshape(m.linear(s, m.Head, m.Last.Forward(s, x)), -1, m.vocabulary), tenon.Float32)
}

// captureStep records one step of training, whose loss has a weight. A replay takes where each of a batch's windows starts in the text, as [Batch, 1].
func (m *model) captureStep(s *tenon.Scope, opt nn.Optimizer, text *tenon.Tensor, batch int, weight float64) *tenon.Graph {
	offsets := make([]int, m.context)
	for i := range offsets {
		offsets[i] = i
	}
	window := tenon.FromSlice(s, offsets)
	return s.Capture(func(s *tenon.Scope, starts ...*tenon.Tensor) []*tenon.Tensor {
		places := s.Add(starts[0], window)
		next := s.Gather(text, s.Reshape(s.AddScalar(places, 1), -1), 0)
		loss := s.Scale(s.CrossEntropy(m.logits(s, s.Gather(text, places, 0)), next), weight)
		s.Backward(loss)
		opt.Step(s)
		return []*tenon.Tensor{loss}
	}, s.Zeros(tenon.Int64, batch, 1))
}

// continuation draws so many characters to follow a start.
func (m *model) continuation(s *tenon.Scope, random *rand.Rand, start []int, count int) []int {
	text := append([]int{}, start...)
	for range count {
		s.Infer(func(s *tenon.Scope) {
			recent := text[max(len(text)-m.context, 0):]
			last := s.Slice(m.logits(s, tenon.FromSlice(s, recent, 1, -1)), 0, len(recent)-1, len(recent))
			odds, pick := tenon.ToSlice[float32](s, s.Softmax(last, 1)), 0
			for left := random.Float32() - odds[0]; left > 0 && pick < len(odds)-1; left -= odds[pick] {
				pick++
			}
			text = append(text, pick)
		})
	}
	return text[len(start):]
}
