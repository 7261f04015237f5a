package nn_test

import (
	"bytes"
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
	"github.com/tenon/tenon/safetensors"
)

type smallModel struct {
	Table  *nn.Embedding
	Conv   *nn.Conv2D
	Head   *nn.Linear
	Random *tenon.Tensor
}

func newSmallModel(s *tenon.Scope, seed uint64) *smallModel {
	random := rand.New(rand.NewPCG(seed, 0))
	return &smallModel{
		nn.NewEmbedding(s, random, 5, 16), nn.NewConv2D(s, random, nn.ConvConfig{In: 1, Out: 2, Kernel: 3}),
		nn.NewLinear(s, random, 8, 3), s.Keep(s.RandomState(seed)),
	}
}

func (m *smallModel) train(s *tenon.Scope, opt nn.Optimizer, steps int) {
	for range steps {
		x := s.Reshape(m.Table.Forward(s, tenon.FromSlice(s, []int{4, 0, 4})), 3, 1, 4, 4)
		x = s.Dropout(s.Reshape(m.Conv.Forward(s, x, tenon.GELU), 3, -1), 0.2, m.Random)
		s.Backward(s.CrossEntropy(m.Head.Forward(s, x), tenon.FromSlice(s, []int{0, 1, 2})))
		opt.Step(s)
	}
}

func contentOf(s *tenon.Scope, model any) map[string][]byte {
	content := map[string][]byte{}
	for name, x := range nn.Tensors(model) {
		content[name] = tenon.ToArray(s, x).Data
	}
	return content
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestResumedTrainingContinuesExactly(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		for name, newOptimizer := range optimizers {
			path, first, resumed := filepath.Join(t.TempDir(), name), newSmallModel(s, 1), newSmallModel(s, 2)
			opt, resumedOpt := newOptimizer(s, first), newOptimizer(s, resumed)
			first.train(s, opt, 3)
			succeed(t, nn.Save(s, path, first, opt))
			first.train(s, opt, 4)
			succeed(t, nn.Load(s, path, resumed, resumedOpt))
			resumed.train(s, resumedOpt, 4)
			if !maps.EqualFunc(contentOf(s, first), contentOf(s, resumed), bytes.Equal) {
				t.Errorf("with %s, the resumed model differs", name)
			}
			succeed(t, nn.Load(s, path, resumed, nil))
		}
	})
}

// The files hold a Linear of weight [[1 2]] and bias [3], after one step at the rate 0.5 on the sum of its result for [2 −4].
func TestOpensCheckpointsOfFormat1(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		layer := nn.NewLinear(s, rand.New(rand.NewPCG(1, 1)), 2, 1)
		adam := nn.NewAdamW(s, layer, 1)
		succeed(t, nn.Load(s, "testdata/checkpoint-1-adamw.safetensors", layer, adam))
		devicetest.Near(t, s, "weight", layer.Weight, []float64{0.495, 2.49}, 1e-6)
		devicetest.Near(t, s, "mean", adam.State()["exp_avg.weight"], []float64{0.2, -0.4}, 1e-6)
		devicetest.Near(t, s, "variance", adam.State()["exp_avg_sq.weight"], []float64{0.004, 0.016}, 1e-6)
		if adam.Steps(s) != 1 || s.Item(adam.Rate()) != 0.5 {
			t.Errorf("got %d steps at the rate %v", adam.Steps(s), s.Item(adam.Rate()))
		}
		sgd := nn.NewSGD(s, layer, 1, 0.9)
		succeed(t, nn.Load(s, "testdata/checkpoint-1-sgd.safetensors", layer, sgd))
		devicetest.Equal(t, s, layer.Weight, 0, 4)
		devicetest.Equal(t, s, layer.Bias, 2.5)
		devicetest.Equal(t, s, sgd.State()["momentum_buffer.weight"], 2, -4)
	})
}

func TestLoadConvertsFloatTypes(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		path, layer := filepath.Join(t.TempDir(), "half"), nn.NewEmbedding(s, rand.New(rand.NewPCG(1, 1)), 1, 2)
		succeed(t, safetensors.Save(s, path, map[string]*tenon.Tensor{"weight": s.Full(tenon.BFloat16, 1.5, 1, 2)}, nil))
		succeed(t, nn.Load(s, path, layer, nil))
		devicetest.Equal(t, s, layer.Weight, 1.5, 1.5)
	})
}

func TestFailedLoadChangesNothing(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		type tensors = map[string]*tenon.Tensor
		layer, path := nn.NewLinear(s, rand.New(rand.NewPCG(1, 1)), 2, 3), filepath.Join(t.TempDir(), "bad")
		before, weight, bias := contentOf(s, layer), s.Zeros(tenon.Float32, 3, 2), s.Zeros(tenon.Float32, 3)
		for phrase, file := range map[string]tensors{
			`lacks ["weight"]`:            {"bias": bias},
			`has ["kernel"] instead`:      {"bias": bias, "kernel": weight},
			`nothing takes its ["extra"]`: {"bias": bias, "weight": weight, "extra": bias},
			"float32[2 3] there":          {"bias": bias, "weight": s.Transpose(weight, 0, 1)},
			"int32[3 2] there":            {"bias": bias, "weight": s.Cast(weight, tenon.Int32)},
		} {
			succeed(t, safetensors.Save(s, path, file, nil))
			devicetest.Mentions(t, nn.Load(s, path, layer, nil), path, phrase)
		}
		good := tensors{"bias": bias, "weight": weight}
		succeed(t, safetensors.Save(s, path, good, map[string]string{"tenon.checkpoint": "3"}))
		devicetest.Mentions(t, nn.Load(s, path, layer, nil), "format 3", "newer")
		succeed(t, safetensors.Save(s, path, good, nil))
		devicetest.Mentions(t, nn.Load(s, path, layer, nn.NewAdamW(s, layer, 1)), "lacks", "optimizer/")
		succeed(t, os.Truncate(path, 150))
		if err := nn.Load(s, path, layer, nil); !errors.Is(err, safetensors.ErrTruncated) {
			t.Errorf("a truncated file gave the error %v", err)
		}
		if !maps.EqualFunc(before, contentOf(s, layer), bytes.Equal) {
			t.Error("the layer has changed")
		}
	})
}
