package kerneltest_test

import (
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/fuse"
	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/kerneltest"
)

func relu(s *tenon.Scope, x ...*tenon.Tensor) *tenon.Tensor { return s.ReLU(x[0]) }

func inGo(kernel func(x, y []float32)) kerneltest.Func {
	return func(s *tenon.Scope, x ...*tenon.Tensor) *tenon.Tensor {
		y := s.Empty(tenon.Float32, x[0].Shape()...)
		s.RunGo(x, []*tenon.Tensor{y}, func(in, out []tenon.Buffer) error {
			kernel(tenon.Elements[float32](in[0]), tenon.Elements[float32](out[0]))
			return nil
		})
		return y
	}
}

func rectify(x, y []float32) {
	for i, v := range x {
		y[i] = max(v, 0)
	}
}

func expression(text string) kerneltest.Func {
	return func(s *tenon.Scope, x ...*tenon.Tensor) *tenon.Tensor { return fuse.MustParse(text).Apply(s, x[0]) }
}

func TestRightKernelsPass(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		product := kerneltest.Test{
			Kernel: func(s *tenon.Scope, x ...*tenon.Tensor) *tenon.Tensor {
				return fuse.MustParse("x * y").Apply(s, x[0], x[1])
			},
			Reference: func(s *tenon.Scope, x ...*tenon.Tensor) *tenon.Tensor { return s.Mul(x[0], x[1]) },
			Shapes:    func(n int) [][]int { return [][]int{{n / 2, 2}, {n / 2, 1}} }, Type: tenon.Float16, Gradients: true,
		}
		if err := product.Check(t.Context(), dev); err != nil {
			t.Error(err)
		}
		if r, err := product.Measure(t.Context(), dev, 1000); err != nil || r.Bytes != 2*2500 || min(r.Kernel, r.Reference, r.Copy) <= 0 {
			t.Errorf("got %+v and the error %v", r, err)
		}
	})
}

func TestWrongKernelsAreFound(t *testing.T) {
	dev := dt.Open(t, "cpu")
	for phrase, test := range map[string]kerneltest.Test{
		"[[1]]: element 0 is -12345": {Kernel: inGo(func(x, y []float32) { rectify(x[:len(x)/4*4], y) })},
		"element 65536":              {Kernel: inGo(func(x, y []float32) { rectify(x[:min(len(x), 1<<16)], y) })},
		"changed input 0":            {Kernel: inGo(func(x, y []float32) { rectify(x, y); clear(x) })},
		"should be NaN":              {Kernel: expression("where(x > 0, x, 0)")},
		"the gradient of input 0":    {Kernel: expression("x + detach(relu(x) - x)"), Gradients: true, Finite: true},
		"the result is float32[]":    {Kernel: func(s *tenon.Scope, x ...*tenon.Tensor) *tenon.Tensor { return s.Sum(x[0]) }},
		"needs a Kernel":             {},
	} {
		test.Reference = relu
		dt.Mentions(t, test.Check(t.Context(), dev), phrase)
	}
}

func TestReport(t *testing.T) {
	const want = "2ms, 3.00 times the reference's speed, 4 GB/s, 50% of a copy's"
	if got := (kerneltest.Report{Kernel: 2e6, Reference: 6e6, Copy: 1e6, Bytes: 8e6}).String(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
