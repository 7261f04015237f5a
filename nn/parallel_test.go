package nn_test

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
)

func TestAShardedOptimizerUpdatesItsSpansOfUsedParameters(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		var model []*tenon.Tensor
		var opt *nn.SGD
		backward := func(s *tenon.Scope) { s.Backward(s.Add(s.Sum(model[0]), s.Sum(model[1]))) }
		dt.Do(t, dev, func(s *tenon.Scope) {
			model = []*tenon.Tensor{s.Parameter(s.Transpose(s.Zeros(tenon.Float32, 2, 2), 0, 1)), s.Parameter(s.Zeros(tenon.Float32, 2))}
			opt = nn.NewSGD(s, model, 1, 0.5)
			opt.Shard(s, []nn.Span{{Start: 1, End: 2}, {End: 2}})
			opt.SetUsed(tenon.FromSlice(s, []float32{1, 0}))
			backward(s)
			opt.Step(s)
			dt.Equal(t, s, model[0], 0, 0, -1, 0)
			dt.Equal(t, s, model[1], 0, 0)
			dt.Equal(t, s, opt.State()["momentum_buffer.0"], 1)
			dt.Mentions(t, nn.Save(s, filepath.Join(t.TempDir(), "part"), model, opt), "sharded")
		})
		opt.SetUsed(nil)
		dt.Fails(t, dev, tenon.ErrArgument, func(s *tenon.Scope) {
			backward(s)
			opt.Step(s)
		}, "sharded")
	})
}

func TestParametersInOrder(t *testing.T) {
	dt.Do(t, dt.Open(t, "cpu"), func(s *tenon.Scope) {
		p := make([]*tenon.Tensor, 4)
		for i := range p {
			p[i] = s.Parameter(s.Zeros(tenon.Float32))
		}
		model := struct {
			Z      *tenon.Tensor
			Layers map[string]*tenon.Tensor
			A, Tie *tenon.Tensor
		}{p[0], map[string]*tenon.Tensor{"layer.10": p[2], "layer.2": p[1]}, p[3], p[0]}
		if !slices.Equal(nn.ParametersInOrder(model), p) {
			t.Error("the order is not that of the declarations")
		}
	})
}
