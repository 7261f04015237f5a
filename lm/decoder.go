package lm

import (
	"github.com/tenon/tenon"
	"github.com/tenon/tenon/fuse"
)

// A decoder is a model's weights, and the operators that run them. The residual stream is float32.
type decoder struct {
	config
	activationType, cacheType tenon.DType
	exact                     bool // products may not round their input

	embedding, output              *tenon.BlockMatrix
	layers                         []layer
	finalNorm                      *tenon.Tensor
	frequencies, windowFrequencies *tenon.Tensor

	held  []interface{ Free() }
	bytes int
}

// A layer's biases and norms are nil where its family has none.
type layer struct {
	qkv, attentionOutput, gateAndUp, down      linear
	attentionNorm, feedForwardNorm             *tenon.Tensor
	queryNorm, keyNorm                         *tenon.Tensor
	attentionResultNorm, feedForwardResultNorm *tenon.Tensor
}

type linear struct {
	weight *tenon.BlockMatrix
	bias   *tenon.Tensor
}

// A batch has the int32 tensors that describe one step's tokens.
type batch struct {
	tokens, positions *tenon.Tensor // [Sequences, Tokens]
	// table, lengths and counts are those of a tenon.KeyValueCache.
	table, lengths, counts *tenon.Tensor
	// wanted, if set, has the positions in the first sequence whose logits are needed.
	wanted *tenon.Tensor
}

var (
	anglesKernel = fuse.MustParse("a = float32(position) * frequency; cos(a), sin(a)", "position", "frequency")
	capKernel    = fuse.MustParse("tanh(x / limit) * limit", "x", "limit")
)

// forward adds a batch to the cache, which has a tensor for each layer. If asked, it returns the logits, as [Rows, Vocabulary].
func (d *decoder) forward(s *tenon.Scope, b batch, cache []*tenon.Tensor, wantsLogits bool) *tenon.Tensor {
	x := s.BlockGather(d.embedding, b.tokens, tenon.Float32)
	if d.embeddingScale != 0 {
		x = s.Scale(x, d.embeddingScale)
	}
	rotate := func(frequencies *tenon.Tensor) tenon.Option {
		angles := anglesKernel.ApplyAll(s, s.Unsqueeze(b.positions, -1), frequencies)
		return tenon.Rotated(angles[0], angles[1])
	}
	rotation := rotate(d.frequencies)
	windowRotation := rotation
	if d.windowFrequencies != nil {
		windowRotation = rotate(d.windowFrequencies)
	}
	for i := range d.layers {
		l, options := &d.layers[i], []tenon.Option{rotation}
		if d.windows[i] > 0 {
			options = []tenon.Option{windowRotation, tenon.Window(d.windows[i])}
		}
		attended := d.attend(s, l, x, b, cache[i], options)
		// The cache is now complete after the last layer, so only the wanted tokens go on.
		if last := i == len(d.layers)-1; last && !wantsLogits {
			return nil
		} else if last && b.wanted != nil {
			x, attended = s.Gather(x, b.wanted, 1), s.Gather(attended, b.wanted, 1)
		}
		x = d.addResult(s, x, attended, l.attentionOutput, l.attentionResultNorm)
		x = d.addResult(s, x, d.gate(s, l, x), l.down, l.feedForwardResultNorm)
	}
	logits := d.product(s, s.Reshape(x, -1, d.width), linear{weight: d.output}, tenon.Float32, tenon.RMSNormed(d.finalNorm, d.epsilon))
	if d.logitCap != 0 {
		logits = capKernel.Apply(s, logits, d.logitCap)
	}
	return logits
}

func (d *decoder) product(s *tenon.Scope, x *tenon.Tensor, l linear, result tenon.DType, options ...tenon.Option) *tenon.Tensor {
	if options = append(options, tenon.OutputType(result)); d.exact {
		options = append(options, tenon.Exact())
	}
	return s.BlockLinear(x, l.weight, l.bias, options...)
}

// attend returns a layer's attention, before its output projection. The pages are [2, Pages, KeyHeads, PageLength, Width].
func (d *decoder) attend(s *tenon.Scope, l *layer, x *tenon.Tensor, b batch, pages *tenon.Tensor, options []tenon.Option) *tenon.Tensor {
	sequences, tokens := x.Dim(0), x.Dim(1)
	qkv := d.product(s, x, l.qkv, d.activationType, tenon.RMSNormed(l.attentionNorm, d.epsilon))
	heads := s.Split(s.Reshape(qkv, sequences, tokens, -1, d.headWidth), 2, d.heads, d.keyHeads, d.keyHeads)
	if options = append(options, tenon.Alpha(d.attentionScale)); d.interleaved {
		options = append(options, tenon.Interleaved())
	}
	if d.headNorms {
		options = append(options, tenon.HeadsNormed(l.queryNorm, l.keyNorm, d.epsilon))
	}
	halves := s.Split(pages, 0, 1, 1)
	cache := tenon.KeyValueCache{Keys: s.Squeeze(halves[0], 0), Values: s.Squeeze(halves[1], 0), Table: b.table, Lengths: b.lengths, Counts: b.counts}
	return s.Reshape(s.CachedAttention(heads[0], heads[1], heads[2], cache, options...), sequences, tokens, -1)
}

// gate returns the first half of a layer's feed-forward part.
func (d *decoder) gate(s *tenon.Scope, l *layer, x *tenon.Tensor) *tenon.Tensor {
	normed := tenon.RMSNormed(l.feedForwardNorm, d.epsilon)
	if l.gateAndUp.bias == nil {
		return d.product(s, x, l.gateAndUp, d.activationType, normed, tenon.Gated(), d.activation)
	}
	halves := s.Split(d.product(s, x, l.gateAndUp, d.activationType, normed), -1, d.hidden, d.hidden)
	if d.activation == tenon.GELUTanh {
		return s.Mul(s.GELUTanh(halves[0]), halves[1])
	}
	return s.Mul(s.SiLU(halves[0]), halves[1])
}

// addResult projects y, normalises that if there is a norm, and adds it to the residual stream x.
func (d *decoder) addResult(s *tenon.Scope, x, y *tenon.Tensor, projection linear, norm *tenon.Tensor) *tenon.Tensor {
	if norm == nil {
		return d.product(s, y, projection, tenon.Float32, tenon.Residual(x))
	}
	return s.Add(x, s.RMSNorm(d.product(s, y, projection, tenon.Float32), norm, d.epsilon))
}

func (d *decoder) cacheBytesPerToken() int {
	return len(d.layers) * 2 * d.keyHeads * d.headWidth * d.cacheType.Size()
}

func (d *decoder) free() {
	for _, weight := range d.held {
		weight.Free()
	}
	d.held = nil
}
