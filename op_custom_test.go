package tenon_test

import (
	"errors"
	"io"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

// runningSum adds x up from its start, or from its end.
func runningSum(s *scope, x *tensor, backwards bool) []*tensor {
	y := []*tensor{s.Empty(tenon.Float32, x.Len())}
	s.RunGo([]*tensor{x}, y, func(in, out []tenon.Buffer) error {
		from, to, total := tenon.Elements[float32](in[0]), tenon.Elements[float32](out[0]), float32(0)
		for i := range from {
			if backwards {
				i = len(from) - 1 - i
			}
			total += from[i]
			to[i] = total
		}
		return nil
	})
	return y
}

var cumulativeSum = tenon.Operator{
	Name:     "CumSum",
	Forward:  func(s *scope, in []*tensor) []*tensor { return runningSum(s, in[0], false) },
	Backward: func(s *scope, _, _, dy []*tensor) []*tensor { return runningSum(s, dy[0], true) },
}

func TestOperatorInGoHasAGradientAndReplays(t *testing.T) {
	dev := dt.Open(t, "cpu")
	dt.Do(t, dev, func(s *scope) {
		p := s.Parameter(tenon.FromSlice(s, []float32{1, 2, 3}))
		defer p.Free()
		graph := s.Capture(func(s *scope, in ...*tensor) []*tensor {
			y := s.Apply(cumulativeSum, awkward(s, s.Mul(p, in[0])))
			s.Backward(s.Sum(y[0]))
			return y
		}, s.Zeros(tenon.Float32))
		defer graph.Free()
		dt.Equal(t, s, s.Replay(graph, s.Full(tenon.Float32, 1))[0], 1, 3, 6)
		dt.Equal(t, s, s.Replay(graph, s.Full(tenon.Float32, 10))[0], 10, 30, 60)
		dt.Equal(t, s, s.Grad(p), 33, 22, 11)
	})
	if leaked := dev.Memory().InUse; leaked != 0 {
		t.Errorf("%d bytes leaked", leaked)
	}
}

func TestOperatorWithSeveralOutputs(t *testing.T) {
	reversing := tenon.Operator{
		Forward: func(s *scope, in []*tensor) []*tensor { return []*tensor{in[0], s.Exp(in[1]), s.Less(in[0], in[1])} },
		Backward: func(s *scope, in, out, dy []*tensor) []*tensor {
			in[0].Free()
			if dy[2] != nil {
				t.Error("a comparison has a gradient")
			}
			return []*tensor{s.Neg(dy[0]), s.Mul(dy[1], out[1])}
		},
	}
	dt.EachScope(t, func(t *testing.T, s *scope) {
		a, b := s.Parameter(s.Full(tenon.Float32, 5, 2)), s.Parameter(s.Zeros(tenon.Float32, 2))
		s.Backward(s.Sum(s.Apply(reversing, a, b)[0]))
		dt.Equal(t, s, s.Concat([]*tensor{a, s.Grad(a), s.Grad(b)}, 0), 5, 5, -1, -1, 0, 0)
		y := s.Apply(reversing, a, b)
		s.Backward(s.Sum(s.Mul(y[0], y[1])))
		dt.Equal(t, s, s.Concat([]*tensor{s.Grad(a), s.Grad(b)}, 0), -2, -2, 5, 5)
	})
}

func TestOperatorMistakesAreNamed(t *testing.T) {
	dev := dt.Open(t, "cpu")
	differentiate := func(backward func(s *scope, _, _, _ []*tensor) []*tensor) func(*scope) {
		return func(s *scope) {
			o := cumulativeSum
			o.Backward = backward
			s.Backward(s.Sum(s.Apply(o, s.Parameter(s.Zeros(tenon.Float32, 3)))[0]))
		}
	}
	dt.Fails(t, dev, tenon.ErrGradient, differentiate(nil), "CumSum", "no Backward")
	dt.Fails(t, dev, tenon.ErrGradient, differentiate(func(*scope, []*tensor, []*tensor, []*tensor) []*tensor { return nil }), "each of the 1 inputs")
	dt.Fails(t, dev, tenon.ErrGradient, differentiate(func(s *scope, _, _, _ []*tensor) []*tensor {
		return []*tensor{s.Zeros(tenon.Float32, 4)}
	}), "float32[4]", "float32[3]")
	dt.Fails(t, dev, tenon.ErrType, func(s *scope) { s.Apply(cumulativeSum, s.Zeros(tenon.Int32, 3)) }, "int32")
	failing := func([]tenon.Buffer, []tenon.Buffer) error { return io.EOF }
	dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) { s.RunGo(nil, []*tensor{awkward(s, s.Zeros(tenon.Float32, 3))}, failing) }, "contiguous")
	if err := dt.Try(t, dev, func(s *scope) { s.RunGo(nil, nil, failing) }); !errors.Is(err, io.EOF) {
		t.Errorf("got %v, want the function's own error", err)
	}
}
