package tenon_test

import (
	"errors"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

func f32(s *scope, shape ...int) *tensor { return s.Full(tenon.Float32, 1, shape...) }

func TestMisuseNamesItsCause(t *testing.T) {
	conv := func(options ...tenon.Option) func(*scope) {
		return func(s *scope) { s.Conv2D(f32(s, 1, 4, 5, 5), f32(s, 6, 4, 3, 3), nil, options...) }
	}
	cases := []struct {
		kind    error
		message string
		misuse  func(*scope)
	}{
		{tenon.ErrShape, "tenon: Add(float32[2 3], float32[4]): the shapes [2 3] and [4] do not broadcast", func(s *scope) { s.Add(f32(s, 2, 3), f32(s, 4)) }},
		{tenon.ErrType, "Mul(float32[2], int64[2]): the operands must have one type", func(s *scope) { s.Mul(f32(s, 2), ints(s, []int{1, 2})) }},
		{tenon.ErrType, "div needs a float type", func(s *scope) { s.Div(ints(s, []int{1}), ints(s, []int{2})) }},
		{tenon.ErrType, "exp needs a float type", func(s *scope) { s.Exp(s.Zeros(tenon.Int32, 0)) }},
		{tenon.ErrType, "the tensor is float32, not float64", func(s *scope) { tenon.ToSlice[float64](s, f32(s)) }},
		{tenon.ErrType, "condition must be bool", func(s *scope) { s.Where(f32(s), f32(s), f32(s)) }},
		{tenon.ErrType, "DType(99) is not an element type", func(s *scope) { s.Zeros(99) }},
		{tenon.ErrArgument, "int64 cannot hold the number 0.5", func(s *scope) { s.Scale(ints(s, []int{4}), 0.5) }},
		{tenon.ErrArgument, "uint8 cannot hold the number 256", func(s *scope) { s.Full(tenon.Uint8, 256) }},
		{tenon.ErrArgument, "a tensor is nil", func(s *scope) { s.Add(f32(s), nil) }},
		{tenon.ErrShape, "5 elements do not fit the shape [2 3]", func(s *scope) { tenon.FromSlice(s, make([]float32, 5), 2, 3) }},
		{tenon.ErrShape, "6 elements do not fit the shape [4 -1]", func(s *scope) { s.Reshape(f32(s, 6), 4, -1) }},
		{tenon.ErrShape, "negative size", func(s *scope) { s.Zeros(tenon.Float32, 2, -2) }},
		{tenon.ErrShape, "at most 8 axes", func(s *scope) { s.Zeros(tenon.Float32, make([]int, 9)...) }},
		{tenon.ErrShape, "takes 8 bytes, not 7", func(s *scope) {
			tenon.FromArray(s, tenon.Array{Type: tenon.Float32, Shape: []int{2}, Data: make([]byte, 7)})
		}},
		{tenon.ErrShape, "axis 2 is out of range", func(s *scope) { s.Sum(f32(s, 2, 2), 2) }},
		{tenon.ErrShape, "axis 1 is named twice", func(s *scope) { s.Permute(f32(s, 2, 2), 1, -1) }},
		{tenon.ErrShape, "the range 1 to 3 is outside axis 0", func(s *scope) { s.Slice(f32(s, 2), 0, 1, 3) }},
		{tenon.ErrShape, "no largest or smallest", func(s *scope) { s.Max(f32(s, 2, 0), 1) }},
		{tenon.ErrShape, "one element, not 2", func(s *scope) { s.Item(f32(s, 2)) }},
		{tenon.ErrShape, "Linear(float32[2 3], float32[4 5]): the input's last axis", func(s *scope) { s.Linear(f32(s, 2, 3), f32(s, 4, 5), nil) }},
		{tenon.ErrType, "not float32 and float64", func(s *scope) { s.MatMul(f32(s, 2), s.Zeros(tenon.Float64, 2)) }},
		{tenon.ErrArgument, "could overflow int32", func(s *scope) { s.MatMul(s.Zeros(tenon.Uint8, 70000), s.Zeros(tenon.Int8, 70000)) }},
		{tenon.ErrArgument, "does not take Stride", func(s *scope) { s.MatMul(f32(s, 2), f32(s, 2), tenon.Stride(2)) }},
		{tenon.ErrArgument, "an activation is given twice", conv(tenon.ReLU, tenon.GELU)},
		{tenon.ErrShape, "divide into Groups of 4", conv(tenon.Groups(4))},
		{tenon.ErrShape, "the input has 4 channels, but the filter is for 8", conv(tenon.Groups(2))},
		{tenon.ErrShape, "spans 7, more than the padded input's 5", conv(tenon.Dilation(3))},
		{tenon.ErrArgument, "the stride must be from 1", conv(tenon.Stride(0))},
		{tenon.ErrArgument, "Padding has 3 values", conv(tenon.Padding(1, 1, 1))},
		{tenon.ErrOutOfMemory, "out of memory", conv(tenon.Padding(1 << 30))},
		{tenon.ErrShape, "must be [N, C, H, W]", func(s *scope) { s.MaxPool2D(f32(s, 2, 4, 4), 2, 2) }},
		{tenon.ErrArgument, "padding must be less than", func(s *scope) { s.MaxPool2D(f32(s, 1, 1, 4, 4), 2, 2, tenon.Padding(2)) }},
		{tenon.ErrType, "indices must be int32 or int64", func(s *scope) { s.Gather(f32(s, 3), f32(s, 1), 0) }},
		{tenon.ErrIndex, "index 3 is out of range for an axis of length 3", func(s *scope) { s.Gather(f32(s, 3), ints(s, []int{3}), 0) }},
		{tenon.ErrIndex, "index -4", func(s *scope) { s.Item(s.Gather(f32(s, 3), ints(s, []int{-4}), 0, tenon.WrapNegative())) }},
		{tenon.ErrIndex, "length 0", func(s *scope) { s.Gather(f32(s, 0), ints(s, []int{0}), 0) }},
		{tenon.ErrShape, "labels must have the shape [2]", func(s *scope) { s.CrossEntropy(f32(s, 2, 3), ints(s, []int{0})) }},
		{tenon.ErrArgument, "from 0 to 1", func(s *scope) { s.Dropout(f32(s), 1.5, s.RandomState(0)) }},
		{tenon.ErrArgument, "broadcast view", func(s *scope) { s.Copy(s.Broadcast(f32(s), 2), f32(s, 2)) }},
		{tenon.ErrArgument, "overlaps", func(s *scope) { x := f32(s, 4); s.Copy(s.Slice(x, 0, 0, 3), s.Slice(x, 0, 1, 4)) }},
		{tenon.ErrArgument, "overlaps", func(s *scope) { x := f32(s, 2, 2); s.Copy(x, s.Transpose(x, 0, 1)) }},
		{tenon.ErrArgument, `no operator family is called "gemm"`, func(s *scope) { s.SetPolicy(tenon.Policy{Algorithms: map[string]string{"gemm": "x"}}) }},
		{tenon.ErrFreed, "Exp(float32[2]): float32[2] was freed", func(s *scope) { x := f32(s, 2); x.Free(); s.Exp(x) }},
		{tenon.ErrGradient, "depends on no parameter", func(s *scope) { s.Backward(f32(s)) }},
		{tenon.ErrGradient, "not a parameter", func(s *scope) { s.Grad(f32(s)) }},
		{tenon.ErrShape, "the loss must have one element", func(s *scope) { s.Backward(s.Parameter(f32(s, 2))) }},
		{tenon.ErrGradient, "already passed through this Exp", func(s *scope) {
			h := s.Exp(s.Parameter(f32(s)))
			s.Backward(s.Neg(h))
			s.Backward(s.Abs(h))
		}},
		{tenon.ErrGradient, "Mul needs float32[] for its gradient, but that was written to", func(s *scope) {
			x := f32(s)
			loss := s.Mul(s.Parameter(x), x)
			s.Copy(x, s.Zeros(tenon.Float32))
			s.Backward(loss)
		}},
		{tenon.ErrGradient, "destination is on the tape", func(s *scope) { s.Copy(s.Exp(s.Parameter(f32(s))), f32(s)) }},
		{tenon.ErrGradient, "a kept tensor or a view", func(s *scope) {
			s.MatMul(f32(s, 2, 2), s.Parameter(f32(s, 2, 2)), tenon.Into(s.Slice(f32(s, 3, 2), 0, 0, 2)))
		}},
	}
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, c := range cases {
			t.Run(c.message, func(t *testing.T) { dt.Fails(t, dev, c.kind, c.misuse, c.message) })
		}
	})
}

func TestDevicesDoNotMix(t *testing.T) {
	var foreign *tensor
	dt.Do(t, dt.Open(t, "cpu"), func(s *scope) { foreign = s.Keep(f32(s, 2)) })
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		dt.Fails(t, dev, tenon.ErrMixed, func(s *scope) { s.Add(f32(s, 2), foreign) }, "another device (cpu)", dev.Name())
		if dev.Name() != "cpu" {
			dt.Fails(t, dev, tenon.ErrMixed, func(s *scope) { tenon.Wrap(s, []float32{1}) }, "FromSlice")
		}
	})
}

func TestOpen(t *testing.T) {
	for _, name := range []string{"", "gpu", "cuda:", "cuda:-1", "CPU"} {
		_, err := tenon.Open(name)
		dt.Mentions(t, err, `use "auto", "cpu", "cuda" or "cuda:N"`)
	}
	_, err := tenon.Open("cpu", tenon.WithThreads(-1))
	dt.Mentions(t, err, "threads")
	if _, err := tenon.Open("cuda:4096"); !errors.Is(err, tenon.ErrDevice) {
		t.Errorf("a GPU that is not there gave %v", err)
	}

	auto := dt.Open(t, "auto")
	if gpu, err := tenon.Open("cuda"); err == nil {
		defer func() { _ = gpu.Close() }()
		if auto.Name() != "cuda:0" || auto.WhyNotGPU() != nil {
			t.Errorf("auto took %s although the GPU works: %v", auto.Name(), auto.WhyNotGPU())
		}
	} else if auto.Name() != "cpu" || auto.WhyNotGPU() == nil {
		t.Errorf("without a GPU, auto took %s for the reason %v", auto.Name(), auto.WhyNotGPU())
	}

	for variable, phrase := range map[string]string{"TENON_ISA": "avx2", "TENON_TUNE": "exhaustive"} {
		t.Run(variable, func(t *testing.T) {
			t.Setenv(variable, "best")
			_, err := tenon.Open("cpu")
			dt.Mentions(t, err, variable, phrase)
		})
	}
}
