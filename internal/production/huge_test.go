package production

import (
	"fmt"
	"os"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
)

type (
	scope  = tenon.Scope
	tensor = tenon.Tensor
)

const (
	past31Bits = 1<<31 + 1<<24
	// Two such tensors of float16 fit, with some room for work.
	hugeDevice = 9 << 30
)

func eachHugeScope(t *testing.T, test func(t *testing.T, s *scope)) {
	if os.Getenv("TENON_LONG") == "" {
		t.Skip("it takes minutes and 10 GB; set TENON_LONG")
	}
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		devicetest.Do(t, dev, func(s *scope) { s.Infer(func(s *scope) { test(t, s) }) })
	}, tenon.WithMemoryLimit(hugeDevice))
}

func half(s *scope, seed uint64, shape ...int) *tensor {
	return s.Cast(devicetest.Random(s, seed, shape...), tenon.Float16)
}

// A batchOperator treats each item along the first axis by itself.
type batchOperator struct {
	name string
	item []int
	run  func(s *scope, x *tensor) *tensor
}

var batchOperators = []batchOperator{
	{"elementwise", []int{1001}, func(s *scope, x *tensor) *tensor { return s.Mul(x, half(s, 2, 1001)) }},
	{"transpose", []int{33, 31}, func(s *scope, x *tensor) *tensor { return s.Contiguous(s.Transpose(x, 1, 2)) }},
	{"sum", []int{3, 1001}, func(s *scope, x *tensor) *tensor { return s.Sum(x, 1) }},
	{"softmax", []int{1001}, func(s *scope, x *tensor) *tensor { return s.Softmax(x, 1) }},
	{"norm", []int{1001}, func(s *scope, x *tensor) *tensor { return s.LayerNorm(x, nil, nil, 1e-5) }},
	{"product", []int{33}, func(s *scope, x *tensor) *tensor { return s.Linear(x, half(s, 2, 33, 33), half(s, 3, 33)) }},
	{"gather", []int{3, 1001}, func(s *scope, x *tensor) *tensor { return s.BatchGather(x, tenon.FromSlice(s, []int{2, 0, 1})) }},
	{"convolution", []int{31, 31, 8}, func(s *scope, x *tensor) *tensor {
		return s.Conv2D(s.Permute(x, 0, 3, 1, 2), half(s, 2, 8, 8, 1, 3), nil, tenon.Padding(0, 1))
	}},
	{"attention", []int{1, 9, 32}, func(s *scope, x *tensor) *tensor { return s.Attention(x, x, x) }},
}

// The batch repeats an odd number of items, so an offset that wrapped around would land on another.
func (o batchOperator) check(t *testing.T, dtype tenon.DType, tolerance float64) {
	const period = 7
	t.Run(o.name, func(t *testing.T) {
		eachHugeScope(t, func(t *testing.T, s *scope) {
			few := s.Cast(devicetest.Random(s, 1, append([]int{period}, o.item...)...), dtype)
			want, repeats := devicetest.Values(s, o.run(s, few)), past31Bits/few.Len()
			x := s.Contiguous(s.Broadcast(few, append([]int{repeats}, few.Shape()...)...))
			y := o.run(s, s.Reshape(x, append([]int{-1}, o.item...)...))
			for _, at := range []int{0, 1 << 30 / few.Len(), 1 << 31 / few.Len(), repeats - 1} {
				devicetest.Near(t, s, fmt.Sprint("repeat ", at), s.Slice(y, 0, at*period, (at+1)*period), want, tolerance)
			}
		})
	})
}

func TestBatchesPast31Bits(t *testing.T) {
	for _, o := range batchOperators {
		o.check(t, tenon.Float16, 2e-3)
	}
	// The CPU widens a half type before it pools, so float32 takes less memory.
	pool := func(s *scope, x *tensor) *tensor { return s.MaxPool2D(s.Permute(x, 0, 3, 1, 2), 4, 4) }
	batchOperator{"pool", []int{31, 31, 8}, pool}.check(t, tenon.Float32, 0)
}

func TestAnAxisPast31Bits(t *testing.T) {
	eachHugeScope(t, func(t *testing.T, s *scope) {
		const marked = past31Bits - 5
		x := s.Full(tenon.Uint8, 1, past31Bits)
		s.Copy(s.Slice(x, 0, marked, marked+1), s.Full(tenon.Uint8, 9))
		devicetest.Equal(t, s, s.Sum(x), past31Bits+8)
		devicetest.Equal(t, s, s.ArgMax(x, 0), marked)
		devicetest.Equal(t, s, s.Gather(x, tenon.FromSlice(s, []int{marked - 1, marked}), 0), 1, 9)
		joined := s.Concat([]*tensor{s.AddScalar(x, 1), s.Full(tenon.Uint8, 7, 1)}, 0)
		devicetest.Equal(t, s, s.Slice(joined, 0, marked, past31Bits+1), 10, 2, 2, 2, 2, 7)
		joined.Free()
		if values := tenon.ToSlice[uint8](s, x); len(values) != past31Bits || values[marked] != 9 {
			t.Errorf("reading gave %d values, without the marked one", len(values))
		}
	})
}
