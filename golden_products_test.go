package tenon_test

import (
	"maps"

	"github.com/tenon/tenon"
)

// These are the twins of the cases in testdata/golden_products.py.
func init() {
	labels := func(s *scope) *tensor { return ints(s, []int{1, tenon.IgnoredLabel, 4, 1}) }
	weights := func(s *scope) *tensor { return tenon.FromSlice(s, []float32{0.5, 2, 1, 0, 3}) }
	unit := func(s *scope, x *tensor) *tensor { return s.AddScalar(s.Scale(x, 0.375), 0.5) }
	maps.Copy(operators, map[string]func(s *scope, x ...*tensor) *tensor{
		"attention bias": func(s *scope, x ...*tensor) *tensor {
			mask := s.Cast(ints(s, []int{1, 1, 1, 0, 0, 1, 1, 1}, 2, 1, 1, 4), tenon.Bool)
			return s.Attention(x[0], x[1], x[2], tenon.Bias(x[3]), tenon.Mask(mask), tenon.Causal(1))
		},
		"self attention bias of keys": func(s *scope, x ...*tensor) *tensor { return s.SelfAttention(x[0], 2, tenon.Bias(x[1])) },
		"mse":                         func(s *scope, x ...*tensor) *tensor { return s.MSE(x[0], x[1]) },
		"mse sum":                     func(s *scope, x ...*tensor) *tensor { return s.MSE(x[0], x[1], tenon.SumReduction) },
		"mse unreduced":               func(s *scope, x ...*tensor) *tensor { return s.MSE(x[0], x[1], tenon.NoReduction) },
		"bce":                         func(s *scope, x ...*tensor) *tensor { return s.BinaryCrossEntropy(unit(s, x[0]), unit(s, x[1])) },
		"bce logits": func(s *scope, x ...*tensor) *tensor {
			return s.BinaryCrossEntropyWithLogits(s.Scale(x[0], 4), unit(s, x[1]))
		},
		"bce logits weighted": func(s *scope, x ...*tensor) *tensor {
			return s.BinaryCrossEntropyWithLogits(s.Scale(x[0], 4), unit(s, x[1]), tenon.PositiveWeight(weights(s)), tenon.NoReduction)
		},
		"bce logits learned weight": func(s *scope, x ...*tensor) *tensor {
			return s.BinaryCrossEntropyWithLogits(x[0], unit(s, x[1]), tenon.PositiveWeight(s.Exp(x[2])), tenon.SumReduction)
		},
		"cross entropy smoothed": func(s *scope, x ...*tensor) *tensor {
			return s.CrossEntropy(x[0], labels(s), tenon.LabelSmoothing(0.1))
		},
		"cross entropy weighted": func(s *scope, x ...*tensor) *tensor {
			return s.CrossEntropy(x[0], labels(s), tenon.ClassWeights(weights(s)))
		},
		"cross entropy smoothed weighted": func(s *scope, x ...*tensor) *tensor {
			return s.CrossEntropy(x[0], labels(s), tenon.ClassWeights(weights(s)), tenon.LabelSmoothing(0.25))
		},
		"cross entropy sum": func(s *scope, x ...*tensor) *tensor { return s.CrossEntropy(x[0], labels(s), tenon.SumReduction) },
		"cross entropy unreduced": func(s *scope, x ...*tensor) *tensor {
			return s.CrossEntropy(x[0], ints(s, []int{3, tenon.IgnoredLabel, 4, 1}, 2, 2),
				tenon.ClassWeights(weights(s)), tenon.LabelSmoothing(0.25), tenon.NoReduction)
		},
		"conv accumulate": func(s *scope, x ...*tensor) *tensor {
			return s.Conv2D(x[0], x[1], x[2], tenon.Padding(1), tenon.ReLU, tenon.AddTo(s.Exp(x[3])))
		},
		"conv transposed 1d overwrite": func(s *scope, x ...*tensor) *tensor {
			return s.ConvTranspose1D(x[0], x[1], nil, tenon.Stride(2), tenon.SiLU, tenon.Into(s.Full(x[0].Type(), 7, 2, 3, 6)))
		},
		"matmul list accumulate": func(s *scope, x ...*tensor) *tensor {
			return s.MatMulList([]*tensor{x[0], x[2]}, []*tensor{x[1], x[3]}, tenon.AddTo(s.Exp(x[4])))[0]
		},
		"matmul list accumulate each": func(s *scope, x ...*tensor) *tensor {
			c := []*tensor{s.Exp(x[2]), s.Tanh(x[2])}
			s.MatMulList([]*tensor{x[0], x[0]}, []*tensor{x[1], s.Exp(x[1])}, tenon.AddToEach(c))
			return s.Mul(c[0], c[1])
		},
	})
}
