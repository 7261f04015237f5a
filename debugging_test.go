package tenon_test

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

func nextLine() int {
	_, _, line, _ := runtime.Caller(1)
	return line + 1
}

func failsAt(t *testing.T, err, kind error, operator string, line int) {
	t.Helper()
	var e *tenon.Error
	if !errors.As(err, &e) || !errors.Is(err, kind) || e.Op != operator || !strings.HasSuffix(err.Error(), fmt.Sprintf(" (at debugging_test.go:%d)", line)) {
		t.Errorf("got the error %v, want %q from %s at line %d", err, kind, operator, line)
	}
}

func TestErrorGivesTheCallersLine(t *testing.T) {
	dev, line := dt.Open(t, "cpu"), 0
	misuse := func(s *scope) {
		line = nextLine()
		s.Add(s.Zeros(tenon.Float32, 2), s.Zeros(tenon.Float32, 3))
	}
	for _, way := range []func(*scope){
		misuse,
		func(s *scope) { s.Capture(func(s *scope, _ ...*tensor) []*tensor { s.Infer(misuse); return nil }) },
		func(s *scope) {
			var group sync.WaitGroup
			group.Go(func() { misuse(s) })
			group.Wait()
		},
	} {
		err := dt.Try(t, dev, way)
		failsAt(t, err, tenon.ErrShape, "Add", line)
	}
}

func TestFindNaNNamesTheFirstOperator(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, c := range []struct {
			x        float64
			operator string
		}{{-1, "Sqrt"}, {0, "Sqrt gradient"}, {1, ""}} {
			for _, way := range []string{"eager", "replayed", "captured earlier"} {
				line := 0
				err := dt.Try(t, dev, func(s *scope) {
					p := s.Parameter(s.Full(tenon.Float32, c.x, 3))
					step := func(s *scope, _ ...*tensor) []*tensor {
						line = nextLine()
						root := s.Sqrt(s.Scale(p, 2))
						s.Backward(s.Sum(s.Mul(root, root)))
						return nil
					}
					s.SetPolicy(tenon.Policy{FindNaN: way != "captured earlier"})
					if way == "eager" {
						step(s)
					} else {
						g := s.Capture(step)
						s.SetPolicy(tenon.Policy{FindNaN: true})
						s.Replay(g)
					}
					dt.Near(t, s, "gradient", s.Grad(p), []float64{2, 2, 2}, 1e-5)
				})
				if c.operator != "" {
					failsAt(t, err, tenon.ErrNaN, c.operator, line)
				} else if err != nil {
					t.Error(err)
				}
			}
		}
		dt.Fails(t, dev, tenon.ErrNaN, func(s *scope) { s.Exp(tenon.FromSlice(s, []float64{1, math.NaN()})) }, "Exp(float64[2])", "already in its input")
	}, tenon.WithPolicy(tenon.Policy{FindNaN: true}))
}

func TestFindNaNIgnoresMemoryThatWasNotWritten(t *testing.T) {
	eachGolden(t, tenon.Float32, func(t *testing.T, s *scope, g *golden) {
		s.Nested(func(s *scope) {
			for i := range 64 {
				s.Full(tenon.Float32, math.NaN(), 16<<(i%8))
			}
		})
		s.SetPolicy(tenon.Policy{FindNaN: true})
		g.check(t, s, g.pass(s, g.params), 1, 1e-5)
		s.SetPolicy(tenon.Policy{})
	})
}

func TestTensorPrintsItsValues(t *testing.T) {
	prints := func(t *testing.T, format string, x *tensor, want string) {
		t.Helper()
		if got := fmt.Sprintf(format, x); got != want {
			t.Errorf("%s gives\n%s\nwant\n%s", format, got, want)
		}
	}
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		var kept, ended *tensor
		dt.Do(t, dev, func(s *scope) {
			x := tenon.FromSlice(s, []float32{1, -2.5, 1.0 / 3, 40}, 2, 2)
			prints(t, "%v", x, "float32[2 2]")
			prints(t, "%14s", x, "  float32[2 2]")
			prints(t, "%+v", s.Transpose(x, 0, 1), "float32[2 2]\n[[      1 0.33333]\n [   -2.5      40]]")
			prints(t, "%.1f", s.Cast(s.Reshape(x, 4), tenon.BFloat16), "bfloat16[4] [1.0 -2.5 0.3 40.0]")
			prints(t, "%+v", s.Zeros(tenon.Bool), "bool[] false")
			prints(t, "%+v", s.Zeros(tenon.Int8, 1<<40, 0), "int8[1099511627776 0] []")
			prints(t, "%d", tenon.FromSlice(s, []uint64{math.MaxUint64}), "uint64[1] [18446744073709551615]")
			counted := make([]int, 1000)
			for i := range counted {
				counted[i] = i
			}
			prints(t, "%+v", ints(s, counted), "int64[1000] [0 1 2 ... 997 998 999]")
			if text := fmt.Sprintf("%+v", s.Broadcast(s.Full(tenon.Int8, 7), 9, 9, 9, 9, 9, 9, 9, 9)); strings.Count(text, "7") != 256 {
				t.Errorf("eight axes show %d values", strings.Count(text, "7"))
			}
			kept, ended = s.Keep(s.Full(tenon.Float32, 2, 2)), x
			s.Capture(func(s *scope, _ ...*tensor) []*tensor {
				prints(t, "%+v", s.Neg(kept), "float32[2] (no values: it is being captured)")
				prints(t, "%+v", kept, "float32[2] [2 2]")
				return nil
			})
		})
		prints(t, "%+v", kept, "float32[2] [2 2]")
		prints(t, "%+v", ended, "float32[2 2] (no values: it was freed)")
		prints(t, "%+v", nil, "<nil>")
		dt.Do(t, dev, func(s *scope) {
			s.Copy(kept, s.Full(tenon.Float32, 3))
			var group sync.WaitGroup
			group.Go(func() { prints(t, "%+v", kept, "float32[2] [3 3]") })
			group.Wait()
		})
	})
}
