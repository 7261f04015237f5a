package nn_test

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
)

func TestTensorsAreNamedAsInPyTorch(t *testing.T) {
	type inner struct{ Scale *tenon.Tensor }
	type model struct {
		inner
		Blocks  []struct{ QKVProj, FC1 *nn.Linear }
		Heads   map[string]any
		Renamed *tenon.Tensor `nn:"proj"`
		Skipped *tenon.Tensor `nn:"-"`
		Absent  *nn.Linear
		Device  *tenon.Device
		Self    *model
		hidden  *tenon.Tensor
	}
	devicetest.Do(t, devicetest.Open(t, "cpu"), func(s *tenon.Scope) {
		constant, weight := s.Zeros(tenon.Float32), s.Parameter(s.Zeros(tenon.Float32))
		m := &model{inner: inner{constant}, Heads: map[string]any{"a": weight}, Renamed: constant, Skipped: constant, hidden: constant, Device: s.Device()}
		m.Blocks, m.Self = []struct{ QKVProj, FC1 *nn.Linear }{{&nn.Linear{Weight: weight}, &nn.Linear{Bias: weight}}}, m
		want := []string{"blocks.0.fc1.bias", "blocks.0.qkv_proj.weight", "heads.a", "hidden", "proj", "scale"}
		if got := slices.Sorted(maps.Keys(nn.Tensors(m))); !slices.Equal(got, want) {
			t.Errorf("got the names %q, want %q", got, want)
		}
		if got := nn.Parameters(m); !slices.Equal(got, []*tenon.Tensor{weight}) {
			t.Errorf("got the parameters %v, want the one weight", got)
		}
	})
}

func TestSeedGivesTheSameLayerOnEveryDevice(t *testing.T) {
	weights := func(dev *tenon.Device, seed uint64) (values []float64) {
		devicetest.Do(t, dev, func(s *tenon.Scope) {
			values = devicetest.Values(s, nn.NewLinear(s, rand.New(rand.NewPCG(seed, 0)), 100, 30).Weight)
		})
		return values
	}
	want := weights(devicetest.Open(t, "cpu"), 1)
	if low, high := slices.Min(want), slices.Max(want); math.Abs(low+0.1) > 1e-3 || math.Abs(high-0.1) > 1e-3 {
		t.Errorf("100 inputs gave weights from %v to %v, want ±0.1", low, high)
	}
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		if !slices.Equal(weights(dev, 1), want) || slices.Equal(weights(dev, 2), want) {
			t.Error("the weights do not follow the seed")
		}
	})
}

// imported gives its tensors as an ONNX model does.
type imported struct {
	weights map[string]*tenon.Tensor `nn:"-"`
}

func (m *imported) Parameters() map[string]*tenon.Tensor { return m.weights }

// listed has the method too, but its fields show its tensors.
type listed struct{ Scale *tenon.Tensor }

func (m *listed) Parameters() map[string]*tenon.Tensor { return nn.Tensors(m) }

func TestModelGivesItsTensorsThroughAMethod(t *testing.T) {
	type embedding struct {
		*imported
		Head *tenon.Tensor
	}
	type holding struct {
		body *imported
		Head *tenon.Tensor
	}
	devicetest.Do(t, devicetest.Open(t, "cpu"), func(s *tenon.Scope) {
		const name = "onnx::MatMul_7/Ünï.0"
		w, head := s.Parameter(s.Zeros(tenon.Float32)), s.Parameter(s.Zeros(tenon.Float32))
		m := &imported{map[string]*tenon.Tensor{name: w}}
		for _, c := range []struct {
			model any
			want  []string
		}{
			{m, []string{name}}, {&embedding{m, head}, []string{"head", name}}, {holding{m, head}, []string{"body." + name, "head"}},
			{[]any{m, head}, []string{"0." + name, "1"}}, {&embedding{}, nil}, {&listed{w}, []string{"scale"}},
		} {
			if got := slices.Sorted(maps.Keys(nn.Tensors(c.model))); !slices.Equal(got, c.want) {
				t.Errorf("%T has the names %q, want %q", c.model, got, c.want)
			}
		}
	})
}
