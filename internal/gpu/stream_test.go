package gpu

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tenon/tenon/internal/alloctest"
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// addScalar describes y = x + scalar over n float32 values.
func addScalar(n int) op.Map {
	l := op.Dense(op.Float32, n)
	return op.NewMap(expr.Compile(1, expr.Input(0).Add(expr.Scalar(0))), l, l)
}

func inPlace(p backend.Ptr, scalar float64) backend.Call {
	return backend.Call{Args: []backend.Ptr{p, p}, Scalars: []float64{scalar}}
}

func (r rig) floats(p backend.Ptr, n int) []float32 {
	r.Helper()
	values := make([]float32, n)
	r.must(r.Download(backend.Bytes(values), p))
	return values
}

func TestLibrariesNameThemselvesOrSayWhy(t *testing.T) {
	for _, lib := range Libraries() {
		if (lib.Err == nil) == (lib.Version == "" || lib.Path == "") {
			t.Errorf("%+v has both, or neither, of a version and an error", lib)
		}
		t.Logf("%+v", lib)
	}
	if _, err := Open(1 << 20); err == nil {
		t.Error("a GPU that does not exist opened")
	}
}

func TestCopiesCrossTheStagingBuffers(t *testing.T) {
	r := newRig(t)
	want := make([]byte, 7*stagingBytes+3)
	p, random := r.alloc(len(want)), rand.NewChaCha8([32]byte{})
	for _, piece := range []int{len(want), stagingBytes, stagingBytes + 1, stagingBytes/3 + 1, 4099} {
		_, _ = random.Read(want)
		scratch := make([]byte, piece)
		for at := 0; at < len(want); at += piece {
			r.must(r.Upload(p.Add(at), scratch[:copy(scratch, want[at:])]))
			clear(scratch) // The caller may reuse it at once.
		}
		for _, n := range []int{len(want), 2 * stagingBytes, stagingBytes, 1, 0} {
			got := make([]byte, n)
			if r.must(r.Download(got, p)); !bytes.Equal(got, want[:n]) {
				t.Fatalf("%d bytes differ after uploads of %d", n, piece)
			}
		}
	}
}

func TestOutOfMemoryLeavesTheGPUWorking(t *testing.T) {
	r := newRig(t)
	if _, err := r.Alloc(1 << 50); !errors.Is(err, backend.ErrOutOfMemory) {
		t.Errorf("got %v, want ErrOutOfMemory", err)
	}
	r.must(countOnOwnStream(r.device, r.plans(addScalar(1000))[0], 1, false))
}

// countOnOwnStream allocates, uploads, adds 1 three times and downloads, yielding in between.
func countOnOwnStream(d *device, addOne *backend.Plan, start float32, recorded bool) error {
	s, err := d.NewStream()
	if err != nil {
		return err
	}
	defer s.Close()
	runtime.Gosched()
	p, err := d.Alloc(4 << 20)
	if err != nil {
		return err
	}
	defer d.Free(p, 4<<20)
	if err := s.Enter(); err != nil {
		return err
	}
	defer s.Leave()
	values, call := slices.Repeat([]float32{start}, 1000), inPlace(p, 1)
	add := func() error { return addOne.Run(s, &call) }
	if recorded {
		recording, err := s.Record([]backend.Step{{Plan: addOne, Call: call}})
		if err != nil {
			return err
		}
		defer recording.Close()
		add = recording.Replay
	}
	err = s.Upload(p, backend.Bytes(values))
	for range 3 {
		runtime.Gosched()
		err = errors.Join(err, add())
	}
	if err = errors.Join(err, s.Download(backend.Bytes(values), p)); err == nil && values[999] != start+3 {
		return fmt.Errorf("got %v, want %v", values[999], start+3)
	}
	return err
}

func TestManyGoroutines(t *testing.T) {
	r := newRig(t)
	plan := r.plans(addScalar(1000))[0]
	var group sync.WaitGroup
	for i := range 64 {
		group.Go(func() {
			for round := range 4 {
				if err := countOnOwnStream(r.device, plan, float32(i), (i+round)%2 == 0); err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
}

func TestRecordingSurvivesOtherWork(t *testing.T) {
	r := newRig(t)
	plan, p := r.plans(addScalar(1000))[0], r.alloc(4000)
	r.must(r.Upload(p, make([]byte, 4000)))
	disturb := &backend.Plan{Run: func(backend.Stream, *backend.Call) error {
		done := make(chan error)
		go func() {
			other, err := Open(0) // It loads its own modules and makes its own streams.
			if err == nil {
				var own *backend.Plan
				if own, err = other.Algorithms(op.FamilyMap)[1].Plan(addScalar(1000)); err == nil {
					err = countOnOwnStream(other.(*device), own, 5, false)
				}
				err = errors.Join(err, other.Close())
			}
			done <- err
		}()
		return <-done
	}}
	graph := r.record(backend.Step{Plan: plan, Call: inPlace(p, 1)}, backend.Step{Plan: disturb}, backend.Step{Plan: plan, Call: inPlace(p, 10)})
	if got := r.floats(p, 1)[0]; got != 0 {
		t.Errorf("recording ran the steps: got %v", got)
	}
	r.must(errors.Join(graph.Replay(), graph.Replay(), r.record().Replay()))
	if got := r.floats(p, 1000)[999]; got != 22 {
		t.Errorf("got %v, want 22", got)
	}
}

func TestFailedRecordingLeavesTheStreamWorking(t *testing.T) {
	r := newRig(t)
	broken := errors.New("broken")
	_, err := r.Record([]backend.Step{{Plan: &backend.Plan{Run: func(backend.Stream, *backend.Call) error { return broken }}}})
	if !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
	r.must(r.Sync())
}

func TestBadIndexStopsGuardedWork(t *testing.T) {
	r := newRig(t)
	update := addScalar(1)
	update.Guarded = true
	guarded, data, index, out := r.plans(update)[0], r.alloc(16), r.alloc(8), r.alloc(4)
	gather := r.plans(op.Gather{Type: op.Float32, IndexType: op.Int64, Outer: 1, Length: 4, Block: 1, Count: 1})[0]
	r.must(errors.Join(r.Upload(data, make([]byte, 16)), r.Upload(index, backend.Bytes([]int64{9}))))
	call := inPlace(data, 1)
	r.must(gather.Run(r.stream, &backend.Call{Args: []backend.Ptr{data, index, out}, Workspace: r.alloc(gather.Workspace)}))
	r.must(guarded.Run(r.stream, &call))
	want := op.IndexError{Family: op.FamilyGather, Index: 9, Length: 4}
	if got, ok := errors.AsType[*op.IndexError](r.Sync()); !ok || *got != want {
		t.Errorf("got %v, want %v", got, &want)
	}
	r.must(errors.Join(guarded.Run(r.stream, &call), r.Sync()))
	if got := r.floats(data, 1)[0]; got != 1 {
		t.Errorf("%v updates ran, want only the one after Sync", got)
	}
}

// The fault ends the context for the whole process, so it happens in a child.
func TestFaultingKernelSaysTheContextIsLost(t *testing.T) {
	const inChild = "TENON_TEST_FAULT"
	r := newRig(t)
	if os.Getenv(inChild) == "" {
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), inChild+"=1")
		if output, err := child.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, output)
		}
		return
	}
	misaligned := inPlace(r.alloc(4096).Add(1), 1)
	r.must(r.plans(addScalar(256))[0].Run(r.stream, &misaligned))
	failed := r.Sync()
	_, later := r.Alloc(1 << 30)
	for _, err := range []error{failed, later} {
		if err == nil || !strings.Contains(err.Error(), "context is lost") {
			t.Errorf("got %v", err)
		}
	}
}

func TestLaunchesDoNotAllocate(t *testing.T) {
	r := newRig(t)
	for _, d := range []op.Desc{addScalar(256), layerProduct(op.Float32, 64, 64, 64, modeBiasReLU)} {
		plan := r.plans(d)[0]
		call := r.randomCall(d, plan.Workspace)
		var err error
		// The race detector makes sync.Pool drop items, so allow for that.
		if n := alloctest.PerRun(100, func() { err = plan.Run(r.stream, &call) }); n > 0 && !raceDetector() {
			t.Errorf("%v: %v allocations", d, n)
		}
		r.must(errors.Join(err, r.Sync()))
	}
}

func raceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func BenchmarkDispatch(b *testing.B) {
	for _, d := range []op.Desc{addScalar(256), layerProduct(op.Float32, 16, 16, 16, modeBiasReLU)} {
		b.Run(string(d.Family()), func(b *testing.B) {
			r := newRig(b)
			plan := r.plans(d)[0]
			call := r.randomCall(d, plan.Workspace)
			for b.Loop() {
				if err := plan.Run(r.stream, &call); err != nil {
					b.Fatal(err)
				}
			}
			r.must(r.Sync())
		})
	}
}

func BenchmarkTransfer(b *testing.B) {
	host := bytes.Repeat([]byte{1}, 64<<20)
	for _, direction := range []string{"upload", "download"} {
		b.Run(direction, func(b *testing.B) {
			r := newRig(b)
			p := r.alloc(len(host))
			b.SetBytes(int64(len(host)))
			for b.Loop() {
				if direction == "upload" {
					r.must(errors.Join(r.Upload(p, host), r.Sync()))
				} else {
					r.must(r.Download(host, p))
				}
			}
		})
	}
}
