package tenon_test

import "github.com/tenon/tenon"

type (
	scope  = tenon.Scope
	tensor = tenon.Tensor
)

func ints(s *scope, values []int, shape ...int) *tensor { return tenon.FromSlice(s, values, shape...) }

func mlp(a tenon.Activation) func(*scope, ...*tensor) *tensor {
	return func(s *scope, x ...*tensor) *tensor { return s.Linear(s.Linear(x[0], x[1], x[2], a), x[3], x[4]) }
}

func matmul(s *scope, x ...*tensor) *tensor { return s.MatMul(x[0], x[1]) }

// operators holds the twin of each case in testdata/golden_core.py, which gives
// its inputs, and PyTorch's results and gradients.
var operators = map[string]func(s *scope, x ...*tensor) *tensor{
	"add":    func(s *scope, x ...*tensor) *tensor { return s.Add(x[0], x[1]) },
	"sub":    func(s *scope, x ...*tensor) *tensor { return s.Sub(x[0], x[1]) },
	"mul":    func(s *scope, x ...*tensor) *tensor { return s.Mul(x[0], x[1]) },
	"div":    func(s *scope, x ...*tensor) *tensor { return s.Div(x[0], s.AddScalar(s.Mul(x[1], x[1]), 1)) },
	"square": func(s *scope, x ...*tensor) *tensor { return s.Add(s.Add(s.Mul(x[0], x[0]), x[0]), x[0]) },
	"maximum": func(s *scope, x ...*tensor) *tensor {
		return s.Sub(s.Maximum(x[0], x[1]), s.Scale(s.Minimum(x[0], x[1]), 2))
	},
	"where": func(s *scope, x ...*tensor) *tensor { return s.Where(s.Less(x[0], x[1]), s.Neg(x[0]), x[1]) },
	"exp log sqrt abs": func(s *scope, x ...*tensor) *tensor {
		return s.Mul(s.Log(s.AddScalar(s.Exp(x[0]), 1)), s.Sqrt(s.AddScalar(s.Abs(x[0]), 0.5)))
	},
	"tanh erf sigmoid": func(s *scope, x ...*tensor) *tensor { return s.Add(s.Mul(s.Tanh(x[0]), s.Erf(x[0])), s.Sigmoid(x[0])) },
	"relu":             func(s *scope, x ...*tensor) *tensor { return s.ReLU(x[0]) },
	"gelu":             func(s *scope, x ...*tensor) *tensor { return s.GELU(x[0]) },
	"gelu tanh":        func(s *scope, x ...*tensor) *tensor { return s.GELUTanh(x[0]) },
	"silu":             func(s *scope, x ...*tensor) *tensor { return s.SiLU(x[0]) },
	"gate":             func(s *scope, x ...*tensor) *tensor { return s.Gate(x[0]) },
	"gate shift":       func(s *scope, x ...*tensor) *tensor { return s.Gate(x[0], tenon.Shift(2)) },
	"views": func(s *scope, x ...*tensor) *tensor {
		y := s.SliceStep(s.Slice(s.Reshape(s.Permute(x[0], 2, 0, 1), 4, -1), 0, 1, 4), 1, 1, 6, 2)
		return s.Broadcast(s.Unsqueeze(s.Transpose(y, 0, 1), 1), 3, 2, 3)
	},
	"overlapping slices": func(s *scope, x ...*tensor) *tensor {
		return s.Add(s.Mul(s.Slice(x[0], 0, 0, 4), s.Slice(x[0], 0, 2, 6)), s.Slice(x[0], 0, 1, 5))
	},
	"sum":         func(s *scope, x ...*tensor) *tensor { return s.Sum(x[0]) },
	"sum apart":   func(s *scope, x ...*tensor) *tensor { return s.Sum(x[0], 0, -1) },
	"mean":        func(s *scope, x ...*tensor) *tensor { return s.Mean(x[0], 1) },
	"max":         func(s *scope, x ...*tensor) *tensor { return s.Max(x[0], 1, 2) },
	"min":         func(s *scope, x ...*tensor) *tensor { return s.Min(x[0], 0) },
	"softmax":     func(s *scope, x ...*tensor) *tensor { return s.Softmax(x[0], -1) },
	"log softmax": func(s *scope, x ...*tensor) *tensor { return s.LogSoftmax(x[0], 0) },
	"cross entropy": func(s *scope, x ...*tensor) *tensor {
		return s.CrossEntropy(x[0], ints(s, []int{1, tenon.IgnoredLabel, 4, 1}))
	},
	"cross entropy 3d": func(s *scope, x ...*tensor) *tensor {
		return s.CrossEntropy(x[0], ints(s, []int{0, 3, 1, 2, 2, 0}, 2, 3))
	},
	"gather": func(s *scope, x ...*tensor) *tensor { return s.Gather(x[0], ints(s, []int{4, 0, 4, 2}, 2, 2), 0) },
	"gather wrap": func(s *scope, x ...*tensor) *tensor {
		return s.BatchGather(x[0], tenon.FromSlice(s, []int32{-1, 3, 0}), tenon.WrapNegative())
	},
	"gather match outer": func(s *scope, x ...*tensor) *tensor {
		return s.Gather(x[0], ints(s, []int{2, 2, 1, 0, 3, 0}, 2, 3), -1, tenon.MatchOuter())
	},
	"matmul": matmul, "matmul shared b": matmul, "matmul shared a": matmul, "matmul broadcast": matmul,
	"matmul vector left": matmul, "matmul vector right": matmul, "matmul dot": matmul,
	"matmul transposed": func(s *scope, x ...*tensor) *tensor {
		return s.MatMul(s.Transpose(x[0], 0, 1), s.Transpose(x[1], 0, 1))
	},
	"matmul itself": func(s *scope, x ...*tensor) *tensor { return s.MatMul(s.MatMul(x[0], s.Transpose(x[0], 0, 1)), x[0]) },
	"matmul epilogue": func(s *scope, x ...*tensor) *tensor {
		return s.MatMul(x[0], x[1], tenon.Alpha(0.5), tenon.Bias(x[2]), tenon.Residual(x[3]), tenon.SiLU)
	},
	"matmul accumulate": func(s *scope, x ...*tensor) *tensor {
		return s.MatMul(x[0], x[1], tenon.ReLU, tenon.AddTo(s.Exp(x[2])))
	},
	"matmul overwrite": func(s *scope, x ...*tensor) *tensor {
		return s.MatMul(x[0], x[1], tenon.Into(s.Scale(s.MatMul(x[0], x[1]), 7)))
	},
	"matmul list": func(s *scope, x ...*tensor) *tensor {
		y := s.MatMulList([]*tensor{x[0], x[2]}, []*tensor{x[1], x[3]})
		return s.Add(y[0], y[1])
	},
	"linear vector": func(s *scope, x ...*tensor) *tensor { return s.Linear(x[0], x[1], x[2], tenon.ReLU) },
	"mlp relu":      mlp(tenon.ReLU), "mlp gelu": mlp(tenon.GELU), "mlp gelu tanh": mlp(tenon.GELUTanh),
	"mlp two consumers": func(s *scope, x ...*tensor) *tensor {
		h := s.Linear(x[0], x[1], nil, tenon.GELU)
		return s.Linear(h, x[2], nil, tenon.Residual(h))
	},
	"conv": func(s *scope, x ...*tensor) *tensor { return s.Conv2D(x[0], x[1], x[2], tenon.Padding(1), tenon.ReLU) },
	"conv strided": func(s *scope, x ...*tensor) *tensor {
		return s.Conv2D(x[0], x[1], x[2], tenon.Padding(2, 0, 1, 1), tenon.Stride(2, 1), tenon.Dilation(1, 2), tenon.Groups(2), tenon.GELU)
	},
	"conv depthwise residual": func(s *scope, x ...*tensor) *tensor {
		return s.Conv2D(x[0], x[1], nil, tenon.Padding(1), tenon.Groups(3), tenon.Residual(x[0]), tenon.ReLU)
	},
	"conv 1d": func(s *scope, x ...*tensor) *tensor {
		return s.Conv1D(x[0], x[1], x[2], tenon.Stride(2), tenon.Padding(1), tenon.Residual(x[3]))
	},
	"conv transposed": func(s *scope, x ...*tensor) *tensor {
		return s.ConvTranspose2D(x[0], x[1], x[2], tenon.Stride(2), tenon.Padding(1, 0), tenon.OutputPadding(1), tenon.Groups(2), tenon.ReLU)
	},
	"conv transposed 1d": func(s *scope, x ...*tensor) *tensor {
		return s.ConvTranspose1D(x[0], x[1], nil, tenon.Dilation(2), tenon.OutputPadding(1))
	},
	"max pool": func(s *scope, x ...*tensor) *tensor {
		return s.MaxPool2D(x[0], 3, 2, tenon.Stride(2), tenon.Padding(1), tenon.CeilMode())
	},
	"avg pool": func(s *scope, x ...*tensor) *tensor {
		return s.AvgPool2D(x[0], 3, 3, tenon.Stride(2), tenon.Padding(1), tenon.CeilMode())
	},
	"avg pool without padding": func(s *scope, x ...*tensor) *tensor {
		return s.AvgPool2D(x[0], 3, 3, tenon.Stride(1), tenon.Padding(1), tenon.ExcludePadding())
	},
	"pooled twice": func(s *scope, x ...*tensor) *tensor {
		h := s.Conv2D(x[0], x[1], nil, tenon.Padding(1), tenon.ReLU)
		return s.Add(s.MaxPool2D(h, 2, 2), s.AvgPool2D(h, 2, 2))
	},
	"digits": func(s *scope, x ...*tensor) *tensor {
		h := s.MaxPool2D(s.Conv2D(x[0], x[1], x[2], tenon.Padding(1), tenon.ReLU), 2, 2)
		h = s.MaxPool2D(s.Conv2D(h, x[3], x[4], tenon.Padding(1), tenon.ReLU), 2, 2)
		return s.CrossEntropy(s.Gate(s.Linear(s.Reshape(h, 2, -1), x[5], x[6])), ints(s, []int{2, 0}))
	},
	"batch norm": func(s *scope, x ...*tensor) *tensor {
		return s.BatchNorm(x[0], x[1], x[2], tenon.FromSlice(s, []float32{0.25, -0.5, 0}), tenon.FromSlice(s, []float32{1, 0.5, 2}), 1e-3)
	},
	"batch norm training": func(s *scope, x ...*tensor) *tensor { return s.BatchNormTraining(x[0], x[1], x[2], nil, nil, 0, 1e-3) },
	"batch norm of rows":  func(s *scope, x ...*tensor) *tensor { return s.BatchNormTraining(x[0], nil, nil, nil, nil, 0, 1e-3) },
	"layer norm":          func(s *scope, x ...*tensor) *tensor { return s.LayerNorm(x[0], x[1], x[2], 1e-3) },
	"layer norm bare":     func(s *scope, x ...*tensor) *tensor { return s.Add(s.LayerNorm(x[0], nil, nil, 1e-3), x[0]) },
	"rms norm":            func(s *scope, x ...*tensor) *tensor { return s.RMSNorm(x[0], x[1], 1e-3) },
	"attention":           func(s *scope, x ...*tensor) *tensor { return s.Attention(x[0], x[1], x[2]) },
	"attention causal grouped": func(s *scope, x ...*tensor) *tensor {
		return s.Attention(x[0], x[1], x[2], tenon.Causal(0), tenon.Alpha(0.75))
	},
	"attention masked": func(s *scope, x ...*tensor) *tensor {
		mask := s.Cast(ints(s, []int{1, 0, 1, 1, 0, 0, 0, 0, 0, 1, 1, 0}, 3, 4), tenon.Bool)
		return s.Attention(x[0], x[1], x[1], tenon.Mask(mask))
	},
	"self attention": func(s *scope, x ...*tensor) *tensor { return s.SelfAttention(x[0], 2, tenon.Causal(0)) },
	"scatter add":    func(s *scope, x ...*tensor) *tensor { return s.ScatterAdd(x[0], ints(s, []int{3, 0, 3}), x[1], 1) },
	"concat":         func(s *scope, x ...*tensor) *tensor { return s.Concat([]*tensor{x[0], x[1], x[0]}, -2) },
}
