package cuda_test

import (
	"errors"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/cuda"
	dt "github.com/tenon/tenon/internal/devicetest"
)

const source = `
__global__ void scale(const float* x, const float* bias, float* y, int n, float factor) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * factor + (bias ? *bias : OFFSET);
}

__global__ void reverse(float4* x) {
    extern __shared__ float4 room[];
    int i = threadIdx.y * blockDim.x + threadIdx.x, n = blockDim.x * blockDim.y;
    room[4000 + i] = x[i];
    __syncthreads();
    x[i] = room[4000 + n - 1 - i];
}`

func compile(t *testing.T, dev *tenon.Device, name string) *cuda.Kernel {
	t.Helper()
	k, err := cuda.Compile(dev, source, name, "-DOFFSET=100")
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func TestLaunch(t *testing.T) {
	dev := dt.Open(t, "cuda")
	scale, reverse := compile(t, dev, "scale"), compile(t, dev, "reverse")
	dt.Do(t, dev, func(s *tenon.Scope) {
		x, y := tenon.FromSlice(s, []float32{1, 2, 3, 4, 5, 6, 7, 8}), s.Empty(tenon.Float32, 8)
		scale.Launch(s, cuda.Cover(8), x, nil, y, 8, 2)
		scale.Launch(s, cuda.Cover(0), x, x, y, 8, 0)
		reverse.Launch(s, cuda.Config{Grid: [3]int{1}, Block: [3]int{1, 2}, SharedBytes: 16 * 4002}, y)
		dt.Equal(t, s, y, 110, 112, 114, 116, 102, 104, 106, 108)
	})
}

func TestKernelHasAGradientAndReplays(t *testing.T) {
	dev := dt.Open(t, "cuda")
	scale := compile(t, dev, "scale")
	triple := func(s *tenon.Scope, in []*tenon.Tensor) []*tenon.Tensor {
		y := s.Empty(tenon.Float32, in[0].Shape()...)
		scale.Launch(s, cuda.Cover(y.Len()), in[0], s.Zeros(tenon.Float32), y, y.Len(), 3)
		return []*tenon.Tensor{y}
	}
	operator := tenon.Operator{Forward: triple, Backward: func(s *tenon.Scope, _, _, dy []*tenon.Tensor) []*tenon.Tensor { return triple(s, dy) }}
	dt.Do(t, dev, func(s *tenon.Scope) {
		p := s.Parameter(tenon.FromSlice(s, []float32{1, 2}))
		graph := s.Capture(func(s *tenon.Scope, in ...*tenon.Tensor) []*tenon.Tensor {
			y := s.Apply(operator, s.Mul(p, in[0]))
			s.Backward(s.Sum(y[0]))
			return y
		}, s.Zeros(tenon.Float32))
		defer graph.Free()
		dt.Equal(t, s, s.Replay(graph, s.Full(tenon.Float32, 1))[0], 3, 6)
		dt.Equal(t, s, s.Replay(graph, s.Full(tenon.Float32, 10))[0], 30, 60)
		dt.Equal(t, s, s.Grad(p), 33, 33)
	})
}

func TestArgumentsAreChecked(t *testing.T) {
	dev := dt.Open(t, "cuda")
	scale, reverse, one := compile(t, dev, "scale"), compile(t, dev, "reverse"), cuda.Cover(1)
	fails := func(kind error, phrase string, launch func(s *tenon.Scope, x *tenon.Tensor)) {
		t.Helper()
		dt.Fails(t, dev, kind, func(s *tenon.Scope) { launch(s, s.Zeros(tenon.Float32, 8)) }, phrase)
	}
	fails(tenon.ErrArgument, "takes 5 arguments", func(s *tenon.Scope, x *tenon.Tensor) { scale.Launch(s, one, x, x, x) })
	fails(tenon.ErrType, "parameter 3", func(s *tenon.Scope, x *tenon.Tensor) { scale.Launch(s, one, x, x, s.Cast(x, tenon.Int32), 1, 1) })
	fails(tenon.ErrType, "parameter 4", func(s *tenon.Scope, x *tenon.Tensor) { scale.Launch(s, one, x, x, x, x, 1) })
	fails(tenon.ErrType, "tensor or nil", func(s *tenon.Scope, x *tenon.Tensor) { scale.Launch(s, one, 7, x, x, 1, 1) })
	fails(tenon.ErrArgument, "contiguous", func(s *tenon.Scope, x *tenon.Tensor) { reverse.Launch(s, one, s.SliceStep(x, 0, 0, 8, 2)) })
	fails(tenon.ErrArgument, "aligned to 16", func(s *tenon.Scope, x *tenon.Tensor) { reverse.Launch(s, one, s.Slice(x, 0, 1, 5)) })
	fails(tenon.ErrArgument, "1024 threads", func(s *tenon.Scope, x *tenon.Tensor) { reverse.Launch(s, cuda.Config{Block: [3]int{64, 64}}, x) })
	fails(tenon.ErrArgument, "shared memory", func(s *tenon.Scope, x *tenon.Tensor) {
		reverse.Launch(s, cuda.Config{Block: [3]int{1}, SharedBytes: 1 << 20}, x)
	})
	dt.Fails(t, dt.Open(t, "cpu"), tenon.ErrArgument, func(s *tenon.Scope) { reverse.Launch(s, one, nil) }, "another device")
}

func TestCompileNeedsAGPU(t *testing.T) {
	if _, err := cuda.Compile(dt.Open(t, "cpu"), source, "scale"); !errors.Is(err, tenon.ErrDevice) {
		t.Errorf("got %v, want ErrDevice", err)
	}
}
