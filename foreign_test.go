package tenon_test

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/nn"
)

// slowCopy is foreign work that copies float32 values, late enough that a missing wait would show.
func slowCopy(to, from *tensor) tenon.Foreign {
	return tenon.Foreign{Name: "slowCopy", Tensors: []*tensor{to, from}, Run: func(q tenon.Queue, b []tenon.Buffer) (err error) {
		if q.Stream == 0 {
			time.Sleep(2 * time.Millisecond)
			copy(b[0].Bytes(), b[1].Bytes())
			return nil
		}
		stream, bytes := driver.Stream(q.Stream), b[0].Len()*b[0].Type().Size()
		for range 200 {
			err = errors.Join(err, stream.Fill(b[0].Address(), 0xff, bytes))
		}
		return errors.Join(err, stream.Copy(b[0].Address(), b[1].Address(), bytes))
	}}
}

func TestForkedWorkIsOrderedWithWhatUsesItsMemory(t *testing.T) {
	work := func(s *scope, in ...*tensor) []*tensor {
		source, first, second := s.Scale(in[0], 2), s.Empty(tenon.Float32, 3), s.Empty(tenon.Float32, 3)
		s.Fork(slowCopy(first, source))
		source.Free()
		beside := s.Scale(in[0], 100) // It would take the source's memory, if that were free.
		sum := s.Add(first, beside)
		s.Fork(slowCopy(second, sum))
		return []*tensor{second}
	}
	for _, findNaN := range []bool{false, true} {
		dt.EachScope(t, func(t *testing.T, s *scope) {
			s.SetPolicy(tenon.Policy{FindNaN: findNaN})
			x := tenon.FromSlice(s, []float32{1, 2, 3})
			dt.Equal(t, s, work(s, x)[0], 102, 204, 306)
			if got := fmt.Sprintf("%.0f", work(s, x)[0]); got != fmt.Sprintf("%.0f", s.Scale(x, 102)) {
				t.Errorf("it prints as %s", got)
			}
			graph := s.Capture(work, x)
			outer := s.Capture(func(s *scope, in ...*tensor) []*tensor { return s.Replay(graph, s.Replay(graph, in...)...) }, x)
			dt.Equal(t, s, s.Replay(graph, work(s, x)...)[0], 10404, 20808, 31212)
			dt.Equal(t, s, s.Replay(outer, s.Neg(x))[0], -10404, -20808, -31212)
		})
	}
}

func TestForkedWorkRunsBesideTheScopeAndEndsWithTheDo(t *testing.T) {
	dev, release, done := dt.Open(t, "cpu"), make(chan struct{}), false
	dt.Do(t, dev, func(s *scope) {
		s.Fork(tenon.Foreign{Tensors: []*tensor{s.Zeros(tenon.Float32, 1000)}, Run: func(tenon.Queue, []tenon.Buffer) error {
			<-release
			done = true
			return nil
		}})
		s.Neg(s.Zeros(tenon.Float32, 2))
		close(release)
	})
	if !done || dev.Memory().InUse != 0 {
		t.Errorf("after the Do, the work is done: %v, and %d bytes are in use", done, dev.Memory().InUse)
	}
}

func TestForeignErrors(t *testing.T) {
	failing := tenon.Foreign{Name: "mine", Run: func(tenon.Queue, []tenon.Buffer) error { return io.ErrUnexpectedEOF }}
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		dt.Fails(t, dev, tenon.ErrForeign, func(s *scope) { s.Fork(failing) }, "mine", "unexpected EOF")
		dt.Fails(t, dev, io.ErrUnexpectedEOF, func(s *scope) {
			s.Replay(s.Capture(func(s *scope, _ ...*tensor) []*tensor {
				s.Fork(failing)
				return nil
			}))
		})
		dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) { s.Fork(tenon.Foreign{}) }, "no Run")
		dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) {
			x := s.Zeros(tenon.Float32, 4)
			s.Fork(slowCopy(s.Slice(x, 0, 0, 3), s.Slice(x, 0, 1, 4)))
		}, "overlaps")
		dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) {
			s.Fork(tenon.Foreign{Run: failing.Run, Tensors: slices.Repeat([]*tensor{s.Zeros(tenon.Float32)}, 17)})
		}, "16 tensors")
	})
	dt.Fails(t, dt.Open(t, "cpu"), tenon.ErrForeign, func(s *scope) {
		s.Fork(tenon.Foreign{Run: func(_ tenon.Queue, b []tenon.Buffer) error { return errors.New(fmt.Sprint(b[0].Len())) }})
	}, "panicked")
}

func TestForeignWorkCanRaiseTheFault(t *testing.T) {
	dev := dt.Open(t, "cuda")
	var p *tensor
	dt.Fails(t, dev, io.ErrUnexpectedEOF, func(s *scope) {
		p = s.Parameter(s.Full(tenon.Float32, 1))
		opt := nn.NewSGD(s, p, 1, 0)
		s.Backward(p)
		s.Fork(tenon.Foreign{
			Run:    func(q tenon.Queue, _ []tenon.Buffer) error { return driver.Stream(q.Stream).Fill(q.Fault, 1, 1) },
			Status: func(bool) error { return io.ErrUnexpectedEOF },
		})
		opt.Step(s)
	})
	dt.Do(t, dev, func(s *scope) { dt.Equal(t, s, p, 1) })
}

func TestGradientHooks(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		parameters := make([]*tensor, 4) // used twice, used once, frozen and unused
		for i := range parameters {
			parameters[i] = s.Parameter(s.Full(tenon.Float32, float64(i+2)))
		}
		s.Freeze(parameters[2])
		var events []string
		remove := s.HookGradients(parameters, tenon.GradientHook{
			Begin: func(_ *scope, reached []bool) { events = append(events, fmt.Sprint(reached)) },
			Complete: func(s *scope, i int) {
				events = append(events, fmt.Sprint(i, "=", s.Item(s.Grad(parameters[i]))))
			},
			End: func(*scope) { events = append(events, "end") },
		})
		check := func(loss *tensor, want ...string) {
			t.Helper()
			events = nil
			if s.Backward(loss); !slices.Equal(events, want) {
				t.Errorf("got %q, want %q", events, want)
			}
		}
		loss := func() *tensor {
			return s.Mul(s.Mul(s.Mul(s.Mul(parameters[0], parameters[2]), parameters[1]), parameters[0]), s.Full(tenon.Float32, 1))
		}
		check(loss(), "[true true false false]", "1=16", "0=48", "end")
		check(parameters[1], "[false true false false]", "1=17", "end")
		check(s.Parameter(s.Zeros(tenon.Float32)))
		remove()
		check(loss())
	})
}

func TestAddGradAndVersion(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		dt.Do(t, dev, func(s *scope) {
			p := s.Parameter(s.Zeros(tenon.Float32, 2, 2))
			s.AddGrad(p, tenon.FromSlice(s, []float32{1, 2}))
			first := s.Version(s.Grad(p))
			if s.Neg(s.Grad(p)); s.Version(s.Grad(p)) != first {
				t.Error("a read changed the version")
			}
			s.AddGrad(p, s.Transpose(s.Grad(p), 0, 1))
			dt.Equal(t, s, s.Grad(p), 2, 3, 3, 4)
			seen := map[uint64]bool{first: true, s.Version(s.Grad(p)): true}
			for range 2 {
				s.Capture(func(s *scope, _ ...*tensor) []*tensor {
					seen[s.Version(s.Grad(p))] = true
					return nil
				})
			}
			if len(seen) != 4 {
				t.Errorf("a write and two captures gave %d versions in all, want 4", len(seen))
			}
			if !p.IsWritable() || s.Broadcast(p, 3, 2, 2).IsWritable() || tenon.Constant(s, tenon.NewArray([]float64{math.Pi})).IsWritable() {
				t.Error("only the parameter should be writable")
			}
		})
		dt.Fails(t, dev, tenon.ErrGradient, func(s *scope) {
			p := s.Parameter(s.Zeros(tenon.Float32))
			s.Freeze(p)
			s.AddGrad(p, p)
		}, "frozen")
	})
}
