package dist_test

import (
	"errors"
	"math"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/dist"
	"github.com/tenon/tenon/internal/devicetest"
)

// try returns the error of a Do of all ranks.
func try(t *testing.T, w *dist.World, fn func(*tenon.Scope)) error {
	return w.Do(t.Context(), func(s *tenon.Scope) error {
		fn(s)
		return nil
	})
}

func do(t *testing.T, w *dist.World, fn func(*tenon.Scope)) {
	t.Helper()
	if err := try(t, w, fn); err != nil {
		t.Fatal(err)
	}
}

func needError(t *testing.T, err, kind error, phrases ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got the error %v, want one of the kind %q", err, kind)
	}
	devicetest.Mentions(t, err, phrases...)
}

// valuesOf returns small whole numbers that differ by rank. Their sums and their means over two or three ranks are exact in every type.
func valuesOf(rank, count int) []float64 {
	values := make([]float64, count)
	for i := range values {
		values[i] = float64(6 * ((i*(rank+2)+rank)%11 - 5))
	}
	return values
}

func reduced(r dist.Reduction, ranks, count int) []float64 {
	want := valuesOf(0, count)
	for rank := 1; rank < ranks; rank++ {
		for i, v := range valuesOf(rank, count) {
			switch r {
			case dist.Min:
				want[i] = min(want[i], v)
			case dist.Max:
				want[i] = max(want[i], v)
			default:
				want[i] += v
			}
		}
	}
	for i := 0; i < count && r == dist.Mean; i++ {
		want[i] /= float64(ranks)
	}
	return want
}

func gathered(ranks, count int) (all []float64) {
	for rank := range ranks {
		all = append(all, valuesOf(rank, count)...)
	}
	return all
}

func testCollectives(t *testing.T, w *dist.World) {
	const columns = 5
	rows, rank := 2*w.Size(), w.Rank()
	count := rows * columns
	do(t, w, func(s *tenon.Scope) {
		for _, dtype := range []tenon.DType{tenon.Float32, tenon.Float64, tenon.Float16, tenon.BFloat16, tenon.Int32, tenon.Int64, tenon.Int8} {
			x := s.Cast(tenon.FromSlice(s, valuesOf(rank, count), rows, columns), dtype)
			if rank%2 == 0 { // The ranks need not agree about strides.
				x = s.Transpose(s.Contiguous(s.Transpose(x, 0, 1)), 0, 1)
			}
			devicetest.Equal(t, s, w.AllGather(s, x), gathered(w.Size(), count)...)
			devicetest.Equal(t, s, w.Broadcast(s, x, w.Size()-1), valuesOf(w.Size()-1, count)...)
			for r := dist.Sum; r <= dist.Max && dtype != tenon.Int8; r++ {
				if want := reduced(r, w.Size(), count); r != dist.Mean || dtype.IsFloat() {
					devicetest.Equal(t, s, w.AllReduce(s, x, r), want...)
					devicetest.Equal(t, s, w.ReduceScatter(s, x, r), want[2*columns*rank:][:2*columns]...)
				}
			}
			devicetest.Equal(t, s, x, valuesOf(rank, count)...)
		}

		if got := w.AllGather(s, s.Full(tenon.Float32, 1)).Shape(); !slices.Equal(got, []int{w.Size()}) {
			t.Errorf("scalars gather to the shape %v", got)
		}
		empty := s.Zeros(tenon.Float32, 0, 3)
		for _, y := range []*tenon.Tensor{w.AllReduce(s, empty, dist.Max), w.AllGather(s, empty), w.Broadcast(s, empty, 0), w.ReduceScatter(s, empty, dist.Sum)} {
			if !slices.Equal(y.Shape(), []int{0, 3}) {
				t.Errorf("an empty tensor gave %v", y)
			}
		}
		ones := make([]float64, w.Size()+1)
		ones[rank] = math.NaN()
		for _, r := range []dist.Reduction{dist.Min, dist.Max} {
			got := devicetest.Values(s, w.AllReduce(s, tenon.FromSlice(s, ones), r))
			if slices.IndexFunc(got, func(v float64) bool { return !math.IsNaN(v) }) != w.Size() {
				t.Errorf("%v of a NaN on each rank in turn is %v", r, got)
			}
		}

		graph := s.Capture(func(s *tenon.Scope, in ...*tenon.Tensor) []*tenon.Tensor {
			sum := w.AllReduce(s, s.Scale(in[0], 2), dist.Sum)
			beside := s.Neg(s.Neg(in[0]))
			w.Barrier(s)
			return []*tenon.Tensor{s.Scale(sum, 0.5), w.AllGather(s, beside)}
		}, s.Zeros(tenon.Float64, count))
		defer graph.Free()
		for turn := range 3 {
			factor := float64(turn + 1)
			out := s.Replay(graph, s.Scale(tenon.FromSlice(s, valuesOf(rank, count)), factor))
			devicetest.Equal(t, s, s.Div(out[0], s.Full(tenon.Float64, factor)), reduced(dist.Sum, w.Size(), count)...)
			devicetest.Equal(t, s, s.Div(out[1], s.Full(tenon.Float64, factor)), gathered(w.Size(), count)...)
		}
		w.Barrier(s)
	})
}

// testLargeTensors takes more than one of MPI's pieces.
func testLargeTensors(t *testing.T, w *dist.World) {
	const count = 6 * 200_003
	do(t, w, func(s *tenon.Scope) {
		x, want, part := tenon.FromSlice(s, valuesOf(w.Rank(), count)), reduced(dist.Sum, w.Size(), count), count/w.Size()
		devicetest.Equal(t, s, w.AllReduce(s, x, dist.Sum), want...)
		devicetest.Equal(t, s, w.ReduceScatter(s, x, dist.Sum), want[part*w.Rank():][:part]...)
		devicetest.Equal(t, s, w.AllGather(s, x), gathered(w.Size(), count)...)
		devicetest.Equal(t, s, w.Broadcast(s, x, 0), valuesOf(0, count)...)
	})
}

func testMisuse(t *testing.T, w *dist.World) {
	for _, c := range []struct {
		kind   error
		phrase string
		fn     func(s *tenon.Scope)
	}{
		{tenon.ErrType, "use Cast", func(s *tenon.Scope) { w.AllReduce(s, s.Zeros(tenon.Int32, 2), dist.Mean) }},
		{tenon.ErrType, "use Cast", func(s *tenon.Scope) { w.AllReduce(s, s.Zeros(tenon.Bool, 2), dist.Sum) }},
		{tenon.ErrArgument, "Reduction(9)", func(s *tenon.Scope) { w.AllReduce(s, s.Zeros(tenon.Float32), 9) }},
		{tenon.ErrArgument, "nil", func(s *tenon.Scope) { w.AllGather(s, nil) }},
		{tenon.ErrArgument, "root", func(s *tenon.Scope) { w.Broadcast(s, s.Zeros(tenon.Float32), w.Size()) }},
		{tenon.ErrShape, "does not divide", func(s *tenon.Scope) { w.ReduceScatter(s, s.Zeros(tenon.Float32), dist.Sum) }},
		{tenon.ErrGradient, "dist.AllReduce", func(s *tenon.Scope) {
			p := s.Parameter(s.Zeros(tenon.Float32))
			s.Backward(s.Add(p, w.AllReduce(s, p, dist.Sum)))
		}},
	} {
		needError(t, try(t, w, c.fn), c.kind, c.phrase)
	}
	devicetest.Fails(t, devicetest.Open(t, "cpu"), tenon.ErrMixed, w.Barrier, "world's device")
	do(t, w, w.Barrier)
}

// testSignals checks that Go still has the signals, for which MPI's libraries install handlers.
func testSignals(t *testing.T, _ *dist.World) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux loads those libraries")
	}
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	defer signal.Stop(hangUps)
	self, _ := os.FindProcess(os.Getpid())
	if err := self.Signal(syscall.SIGHUP); err != nil {
		t.Fatal(err)
	}
	select {
	case <-hangUps:
	case <-time.After(time.Minute):
		t.Error("SIGHUP did not reach os/signal")
	}
	defer func() {
		if _, ok := recover().(runtime.Error); !ok {
			t.Error("a nil pointer did not panic")
		}
	}()
	t.Log(*nowhere)
}

var nowhere *int
