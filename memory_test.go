package tenon_test

import (
	"runtime"
	"testing"
	"time"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
)

func goHeap() int {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// staysFlat runs 10,000 steps, and checks that the first hundred took all the memory.
func staysFlat(t *testing.T, dev *tenon.Device, step func()) {
	t.Helper()
	for range 100 {
		step()
	}
	before, heap := dev.Memory(), goHeap()
	for range 9900 {
		step()
	}
	if after := dev.Memory(); after.Reserved > before.Reserved || after.Allocations > before.Allocations {
		t.Errorf("the device's memory went from %+v to %+v", before, after)
	}
	if grown := goHeap() - heap; grown > 256<<10 {
		t.Errorf("the Go heap grew by %d bytes", grown)
	}
}

func TestTenThousandStepsInOneDoStayFlat(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		x, labels, w := dt.Random(s, 1, 4, 8), ints(s, []int{0, 1, 2, 1}), s.Parameter(dt.Random(s, 2, 3, 8))
		opt := nn.NewAdamW(s, w, 0.01)
		train := func(s *scope, _ ...*tensor) []*tensor {
			loss := s.CrossEntropy(s.Linear(x, w, nil, tenon.GELU), labels)
			s.Backward(loss)
			opt.Step(s)
			return []*tensor{loss}
		}
		graph := s.Capture(train)
		for name, step := range map[string]func(){
			"nested":   func() { s.Nested(func(s *scope) { train(s) }) },
			"replayed": func() { s.Replay(graph)[0].Free() },
			"freed early": func() {
				h := s.Linear(x, w, nil)
				loss := s.CrossEntropy(h, labels)
				h.Free()
				s.Backward(loss)
				loss.Free()
				opt.Step(s)
			},
			"never differentiated": func() { s.Linear(x, w, nil, tenon.ReLU).Free() },
			"kept and freed":       func() { s.Keep(s.Linear(x, w, nil, tenon.ReLU)).Free() },
		} {
			t.Run(name, func(t *testing.T) { staysFlat(t, s.Device(), step) })
		}
	})
}

const megabyte = 1 << 20

func megabyteOfOnes(s *scope) *tensor { return s.Full(tenon.Float32, 1, megabyte/4) }

// chain applies 20 operators, and frees each result once the next exists.
func chain(s *scope, x *tensor) *tensor {
	x = s.Tanh(x)
	for range 19 {
		y := s.Tanh(x)
		x.Free()
		x = y
	}
	return x
}

func TestFreeingAKeptResultFreesItsTape(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		p := s.Parameter(megabyteOfOnes(s))
		for range 20 {
			s.Keep(s.Tanh(p)).Free()
		}
		if peak := s.Device().Memory().Peak; peak > 4*megabyte {
			t.Errorf("the peak is %d bytes, want room for the ones, their copy and a result or two", peak)
		}
	})
}

func TestBackwardFromAKeptGradient(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		p, swap := s.Parameter(s.Zeros(tenon.Float32, 1, 2)), tenon.FromSlice(s, []float32{0, 1, 1, 0}, 2, 2)
		y, dy := s.MatMul(p, swap), s.Keep(tenon.FromSlice(s, []float32{1, 10}, 1, 2))
		if calls := s.Trace(func() { s.BackwardFrom(y, dy) }); len(calls) != 1 {
			t.Errorf("ran %+v, want one product and no copy", calls)
		}
		s.BackwardFrom(s.MatMul(p, swap), s.Grad(p)) // This pass writes what it starts from.
		dt.Equal(t, s, s.Grad(p), 11, 11)
	})
}

func TestInferenceKeepsNoTape(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		var p *tensor
		dt.Do(t, dev, func(s *scope) { p = s.Parameter(megabyteOfOnes(s)) })
		err := dev.Infer(t.Context(), func(s *scope) error {
			s.Backward(s.Sum(chain(s, p)))
			return nil
		})
		dt.Mentions(t, err, "Infer")
		if peak := dev.Memory().Peak; peak > 4*megabyte {
			t.Errorf("the peak was %d bytes", peak)
		}
	})
}

func TestBackwardReleasesAsItGoes(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		p := s.Parameter(megabyteOfOnes(s))
		loss := s.Sum(chain(s, p))
		forward := s.Device().Memory().Peak
		if forward < 20*megabyte {
			t.Fatalf("the tape holds only %d bytes", forward)
		}
		s.Backward(loss)
		for range 15 { // These fit where the tape was.
			megabyteOfOnes(s)
		}
		if grown := s.Device().Memory().Peak - forward; grown > 3*megabyte {
			t.Errorf("the peak grew by %d bytes after the forward pass", grown)
		}
	})
}

func TestScopeReturnsItsMemory(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		var kept *tensor
		dt.Do(t, dev, func(s *scope) {
			megabyteOfOnes(s)
			s.Nested(func(s *scope) { kept = s.Keep(s.Slice(megabyteOfOnes(s), 0, 5, 7)) })
		})
		if inUse := dev.Memory().InUse; inUse != megabyte {
			t.Errorf("%d bytes are in use, want the kept tensor's alone", inUse)
		}
		dt.Do(t, dev, func(s *scope) { dt.Equal(t, s, kept, 1, 1) })
		kept.Free()
		kept.Free()
		if inUse := dev.Memory().InUse; inUse != 0 {
			t.Errorf("%d bytes are in use after Free", inUse)
		}
	})
}

func TestGarbageCollectorIsABackstop(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		dt.Do(t, dev, func(s *scope) {
			p := s.Parameter(megabyteOfOnes(s))
			s.Replay(s.Capture(func(s *scope, _ ...*tensor) []*tensor {
				s.Backward(s.Sum(s.Exp(p)))
				return nil
			}))
		})
		for tries := 0; dev.Memory().InUse > 0; tries++ {
			if tries == 1000 {
				t.Fatalf("%d bytes are still in use", dev.Memory().InUse)
			}
			runtime.GC()
			time.Sleep(time.Millisecond)
		}
	})
}

func TestReturnKeepsTheGradientsPath(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		p := s.Parameter(tenon.FromSlice(s, []float32{1, 2}))
		var cube *tensor
		s.Nested(func(s *scope) { cube = s.Return(s.Mul(s.Mul(p, p), p)) })
		s.Backward(s.Sum(cube))
		dt.Equal(t, s, s.Grad(p), 3, 12)
	})
}

func TestFreeingAViewLeavesItsSource(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		x := tenon.FromSlice(s, []float32{1, 2})
		s.Contiguous(x).Free()
		view := s.Reshape(x, 2, 1)
		x.Free()
		s.Full(tenon.Float32, 9, 2)
		dt.Equal(t, s, view, 1, 2)
	})
}

func TestReadingCopies(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		source := []float32{1, 2}
		x := tenon.FromSlice(s, source)
		source[0] = 7
		read := tenon.ToSlice[float32](s, x)
		read[1] = 8
		dt.Equal(t, s, x, 1, 2)
		s.Copy(x, s.Zeros(tenon.Float32))
		if read[0] != 1 {
			t.Errorf("a later write changed what was read: %v", read)
		}
	})
}

func TestWrappedSliceIsSharedAndNeverPooled(t *testing.T) {
	dev, data := dt.Open(t, "cpu"), make([]float32, 64)
	dt.Do(t, dev, func(s *scope) {
		x := tenon.Wrap(s, data)
		s.Copy(x, s.Full(tenon.Float32, 3))
		x.Free()
		for range 10 {
			s.Full(tenon.Float32, 9, 64)
		}
	})
	if data[0] != 3 || data[63] != 3 {
		t.Errorf("the slice holds %v, want threes", data)
	}
}

func TestStaleHandleNeverSeesReusedMemory(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		var stale *tensor
		var ended *scope
		dt.Do(t, dev, func(s *scope) { stale, ended = megabyteOfOnes(s), s })
		dt.Fails(t, dev, tenon.ErrFreed, func(s *scope) { s.Add(megabyteOfOnes(s), stale) }, "Add", "freed", "Keep")
		dt.Fails(t, dev, tenon.ErrFreed, func(*scope) { ended.Zeros(tenon.Float32) }, "scope has ended")
		dt.Fails(t, dev, tenon.ErrFreed, func(s *scope) {
			s.Nested(func(s *scope) { stale = s.Zeros(tenon.Int32) })
			s.Item(stale)
		})
	})
}

func TestChangingShapesStayBounded(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		for n := 1; n <= 200; n++ {
			s.Zeros(tenon.Uint8, n*100_000).Free()
		}
		if reserved := s.Device().Memory().Reserved; reserved > 300*megabyte {
			t.Errorf("%d bytes are reserved for tensors of 20 MB at most", reserved)
		}
	})
}

func TestOutOfMemory(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		dt.Fails(t, dev, tenon.ErrOutOfMemory, func(s *scope) { s.Zeros(tenon.Float32, 1<<20, 1<<20) }, "Zeros", "4.0 TiB")
		dt.Fails(t, dev, tenon.ErrOutOfMemory, func(s *scope) { s.Zeros(tenon.Float32, 1<<32, 1<<32) }, "larger than any device")
		dt.Fails(t, dev, tenon.ErrOutOfMemory, func(s *scope) {
			tenon.ToSlice[float32](s, s.Broadcast(s.Zeros(tenon.Float32), 1<<42))
		})
	})
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		dt.Fails(t, dev, tenon.ErrOutOfMemory, func(s *scope) {
			for range 9 {
				megabyteOfOnes(s)
			}
		}, "8.0 MiB in use")
		dt.Do(t, dev, func(s *scope) { // Idle blocks of other sizes make room.
			s.Zeros(tenon.Uint8, 6*megabyte).Free()
			dt.Equal(t, s, s.Slice(s.Full(tenon.Uint8, 1, 7*megabyte), 0, 0, 1), 1)
		})
	}, tenon.WithMemoryLimit(8*megabyte))
}
