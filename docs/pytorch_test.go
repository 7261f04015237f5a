// Package docs_test runs the manual's code.
package docs_test

import (
	"context"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
)

type Net struct{ FC1, FC2 *nn.Linear } // The weights are named fc1.weight and so on.

func (n *Net) Forward(s *tenon.Scope, x *tenon.Tensor) *tenon.Tensor {
	return n.FC2.Forward(s, n.FC1.Forward(s, x, tenon.ReLU)) // The product applies the activation.
}

func Example_training() {
	dev, err := tenon.Open("auto")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = dev.Close() }()
	ctx, points, labels := context.Background(), []float32{0, 0, 0, 1, 1, 0, 1, 1}, []int{0, 1, 1, 0}

	var net *Net
	err = dev.Do(ctx, func(s *tenon.Scope) error {
		random := rand.New(rand.NewPCG(1, 2))
		net = &Net{nn.NewLinear(s, random, 2, 16), nn.NewLinear(s, random, 16, 2)}
		opt := nn.NewAdamW(s, net, 0.05)
		for range 100 {
			s.Nested(func(s *tenon.Scope) {
				x, y := tenon.FromSlice(s, points, -1, 2), tenon.FromSlice(s, labels)
				s.Backward(s.CrossEntropy(net.Forward(s, x), y))
				opt.Step(s)
			})
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	err = dev.Infer(ctx, func(s *tenon.Scope) error {
		scores := net.Forward(s, tenon.FromSlice(s, points, -1, 2))
		fmt.Println(tenon.ToSlice[int](s, s.ArgMax(scores, 1)))
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [0 1 1 0]
}

func TestPhrases(t *testing.T) {
	devicetest.Do(t, devicetest.Open(t, "cpu"), func(s *tenon.Scope) {
		data, indices := []float32{1, 2, 3, 4, 5, 6}, tenon.FromSlice(s, []int{-1})
		x, w := tenon.FromSlice(s, data, 2, 3), s.Full(tenon.Float32, 1, 2, 3)
		image, filter := s.Reshape(x, 1, 1, 2, 3), s.Full(tenon.Float32, 1, 1, 1, 3, 3)
		q, k, v := s.Zeros(tenon.Float32, 1, 1, 2, 3), image, image
		equal := func(x *tenon.Tensor, want ...float64) {
			t.Helper()
			devicetest.Equal(t, s, x, want...)
		}
		equal(tenon.Wrap(s, data), 1, 2, 3, 4, 5, 6)
		equal(tenon.FromSlice(s, tenon.ToSlice[float32](s, x)), 1, 2, 3, 4, 5, 6)
		equal(s.Cast(x, tenon.Float16), 1, 2, 3, 4, 5, 6)
		equal(s.MatMul(x, s.Transpose(w, 0, 1)), 6, 6, 15, 15)
		equal(s.AddScalar(s.Scale(x, 2), 1), 3, 5, 7, 9, 11, 13)
		equal(s.Slice(x, 1, 1, 3), 2, 3, 5, 6)
		equal(s.Gather(x, indices, 0, tenon.WrapNegative()), 4, 5, 6)
		equal(s.Sum(s.Broadcast(x, 4, 2, 3)), 84)
		equal(s.Concat([]*tenon.Tensor{x, w}, 1), 1, 2, 3, 1, 1, 1, 4, 5, 6, 1, 1, 1)
		equal(s.Unsqueeze(s.Sum(x, 1), 1), 6, 15)
		equal(s.Conv2D(image, filter, nil, tenon.Stride(2), tenon.Padding(1)), 12, 16)
		equal(s.Attention(q, k, v, tenon.Causal(0)), 1, 2, 3, 2.5, 3.5, 4.5)
		values := func(values, _ *tenon.Tensor) *tenon.Tensor { return values }
		nearLog2 := func(loss *tenon.Tensor) { devicetest.Near(t, s, "the loss", loss, []float64{math.Ln2}, 1e-6) }
		filled := func(v float64, shape ...int) *tenon.Tensor { return s.Full(tenon.Float32, v, shape...) }
		grid, places, updates := filled(5, 1, 1, 1, 2), tenon.FromSlice(s, []int{2, 0}, 2, 1), filled(9, 2, 1)
		pair, cos, sin := tenon.FromSlice(s, []float32{1, 2}, 1, 2), filled(0, 1), filled(1, 1)
		state, chances, rate := s.RandomState(1), tenon.FromSlice(s, []float32{0, 1}, 1, 2), 0.0
		volume, half, total, bias := s.Unsqueeze(image, 0), s.Cast(w, tenon.Float16), filled(9, 1, 1, 1, 1), filled(7)
		logits, weights, label := filled(0, 1, 2), filled(1, 2), tenon.FromSlice(s, []int{1})
		equal(s.Split(x, 1, 1, 2)[1], 2, 3, 5, 6)
		equal(s.Sum(s.Stack([]*tenon.Tensor{x, w}, 0), 1, 2), 21, 6)
		equal(s.Sum(s.Clone(s.Squeeze(image, 0)), 1), 5, 7, 9)
		equal(s.Flip(x, 1), 3, 2, 1, 6, 5, 4)
		equal(s.Pad(x, []int{1, 0}, tenon.PadValue(9)), 9, 1, 2, 3, 9, 4, 5, 6)
		equal(s.Pad(x, []int{1, 0}, tenon.PadReflect), 2, 1, 2, 3, 5, 4, 5, 6)
		equal(s.Resize(image, []int{1, 5}, tenon.Bilinear, tenon.AlignCorners()), 1, 1.5, 2, 2.5, 3)
		equal(s.Sum(s.ResizeBy(image, []float64{2})), 84)
		equal(s.Resize(image, []int{1, 3}, tenon.Area), 2.5, 3.5, 4.5)
		equal(s.GridSample(image, grid, tenon.PadReplicate), 6)
		equal(s.GatherElements(x, places, 1), 3, 4)
		equal(s.Scatter(x, places, updates, 1), 1, 2, 9, 9, 5, 6)
		equal(s.Scatter(x, places, updates, 1, tenon.CombineSum), 1, 2, 12, 13, 5, 6)
		equal(s.CumSum(x, 1), 1, 3, 6, 4, 9, 15)
		equal(values(s.Sort(x, 1, tenon.Descending())), 3, 2, 1, 6, 5, 4)
		equal(values(s.TopK(x, 1, -1, tenon.Smallest())), 1, 4)
		equal(s.Einsum("ij,kj->ik", x, w), 6, 6, 15, 15)
		equal(s.Rotary(pair, cos, sin), -2, 1)
		equal(s.Sum(s.Equal(s.Normal(state, 2, 3), x)), 0)
		equal(s.Multinomial(state, chances, 2, tenon.Replacement()), 1, 1)
		equal(s.Conv3D(volume, volume, nil), 91)
		equal(s.GroupNorm(pair, 1, nil, nil, 0), -1, 1)
		equal(s.Linear(x, half, nil), 6, 6, 15, 15)
		equal(s.Conv2D(image, image, nil, tenon.AddTo(total)), 100)
		equal(s.Attention(q, k, v, tenon.Bias(bias), tenon.Dropout(rate, state)), 2.5, 3.5, 4.5, 2.5, 3.5, 4.5)
		equal(s.MSE(x, w, tenon.SumReduction), 55)
		equal(s.BinaryCrossEntropy(chances, chances), 0)
		nearLog2(s.BinaryCrossEntropyWithLogits(logits, chances, tenon.PositiveWeight(weights)))
		nearLog2(s.CrossEntropy(logits, label, tenon.ClassWeights(weights), tenon.LabelSmoothing(0.1)))
		p := s.Parameter(w)
		loss := s.Sum(s.Mul(p, x))
		equal(s.Full(tenon.Float64, s.Item(loss)), 21)
		s.Backward(loss)
		equal(s.Grad(p), 1, 2, 3, 4, 5, 6)
		s.Copy(x, w)
		equal(x, 1, 1, 1, 1, 1, 1)
	})
}

func TestThePageShowsThisCode(t *testing.T) {
	read := func(name string) string {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		return strings.NewReplacer("\t", "", "\r", "").Replace(string(text))
	}
	blocksAndPhrases := regexp.MustCompile("(?ms)^```go\n(.*?)^```|\\| `([^`]*\\))` \\|$")
	source, shown := read("pytorch_test.go"), blocksAndPhrases.FindAllStringSubmatch(read("pytorch.md"), -1)
	if len(shown) < 20 {
		t.Errorf("only %d pieces of code were found", len(shown))
	}
	for _, match := range shown {
		if code := match[1] + match[2]; !strings.Contains(source, code) {
			t.Errorf("nothing here runs:\n%s", code)
		}
	}
}
