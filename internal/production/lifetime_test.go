package production

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
	"github.com/tenon/tenon/internal/optest"
	"github.com/tenon/tenon/onnx"
)

// side makes a weight large enough to be packed, and to have memory of its own from the system.
const side = 256

// A resident is a device, a model, a graph or a tensor. It checks its own values.
type resident struct {
	home  *home
	ended bool
	end   func()
	check func() error
}

// A home is a device, for as long as anything on it is in use.
type home struct {
	*tenon.Device
	closed bool
}

func (h *home) do(t *testing.T, fn func(*tenon.Scope)) error { return dt.Try(t, h.Device, fn) }

// timesOnes multiplies rows of ones by w, and checks that all of w is v.
func timesOnes(t *testing.T, s *tenon.Scope, w *tenon.Tensor, v float64) {
	y := s.MatMul(s.Full(tenon.Float32, 1, 16, side), w)
	dt.Equal(t, s, s.Min(y), side*v)
	dt.Equal(t, s, s.Max(y), side*v)
}

func newTensor(t *testing.T, h *home, v float64) *resident {
	var whole, view *tenon.Tensor
	dt.Do(t, h.Device, func(s *tenon.Scope) {
		whole = s.Keep(s.Full(tenon.Float32, v, side, side))
		timesOnes(t, s, whole, v)
		if view = s.Keep(s.Transpose(whole, 0, 1)); int(v)%2 == 0 {
			whole.Free()
		}
	})
	return &resident{end: view.Free, check: func() error {
		return h.do(t, func(s *tenon.Scope) {
			timesOnes(t, s, view, v)
			dt.Equal(t, s, s.Min(view), v)
		})
	}}
}

func newGraph(t *testing.T, h *home, v float64) *resident {
	var graph *tenon.Graph
	dt.Do(t, h.Device, func(s *tenon.Scope) {
		w, p := s.Keep(s.Full(tenon.Float32, v, side, side)), s.Parameter(s.Full(tenon.Float32, 1, 16, side))
		graph = s.Capture(func(s *tenon.Scope, _ ...*tenon.Tensor) []*tenon.Tensor {
			s.Backward(s.Sum(s.MatMul(p, w)))
			defer s.ClearGrad(p)
			return []*tenon.Tensor{s.Min(s.Grad(p))}
		})
		if int(v)%2 == 0 {
			w.Free()
			p.Free()
		}
	})
	return &resident{end: graph.Free, check: func() error {
		return h.do(t, func(s *tenon.Scope) { dt.Equal(t, s, s.Replay(graph)[0], side*v) })
	}}
}

func constant(v float64, shape ...int) tenon.Array {
	return tenon.NewArray(slices.Repeat([]float32{float32(v)}, shape[0]*shape[1]), shape...)
}

func newModel(t *testing.T, h *home, v float64) *resident {
	var g onnxbuild.Graph
	g.Output("y", g.Op("MatMul", nil, g.Input("x", tenon.Float32, -1, side), g.Constant(constant(v, side, side))), tenon.Float32, -1, side)
	model, err := onnx.Parse(h.Device, g.Model(17))
	if err != nil {
		t.Fatal(err)
	}
	r := &resident{end: func() { closeOrFail(t, model) }, check: func() error {
		outputs, err := model.Run(t.Context(), map[string]tenon.Array{"x": constant(1, 16, side)})
		if y := tenon.Values[float64](outputs["y"]); err == nil && (slices.Min(y) != side*v || slices.Max(y) != side*v) {
			t.Errorf("a model gives %v to %v, want %v", slices.Min(y), slices.Max(y), side*v)
		}
		return err
	}}
	if err := r.check(); err != nil {
		t.Fatal(err)
	}
	return r
}

func newHome(t *testing.T, device string) *resident {
	dev, err := tenon.Open(device, tenon.WithPolicy(tenon.Policy{}))
	if err != nil {
		t.Fatal(err)
	}
	h := &home{Device: dev}
	return &resident{home: h, check: func() error { return h.do(t, func(*tenon.Scope) {}) }, end: func() {
		h.closed = true
		closeOrFail(t, h)
	}}
}

// collect runs the garbage collector, and gives the clean-ups that it finds a chance to run.
func collect() {
	runtime.GC()
	time.Sleep(time.Millisecond)
}

func TestAnyOrderOfCloseFreeAndCollectionIsSafe(t *testing.T) {
	t.Setenv("TENON_CACHE", t.TempDir())
	dt.Each(t, func(t *testing.T, first *tenon.Device) {
		random, makers := rand.New(rand.NewPCG(optest.Seed(), 12)), []func(*testing.T, *home, float64) *resident{newTensor, newGraph, newModel}
		var all []*resident
		for step := range 400 {
			if len(all) == 0 || random.IntN(25) == 0 {
				all = append(all, newHome(t, first.Name()))
			}
			i := random.IntN(len(all))
			switch r, action := all[i], random.IntN(10); {
			case action < 4 && !r.home.closed:
				made := makers[random.IntN(len(makers))](t, r.home, float64(step))
				made.home, all = r.home, append(all, made)
			case action < 6:
				r.end()
				r.ended = true
			case action < 9:
				all = slices.Delete(all, i, i+1)
			default:
				collect()
			}
			for _, r := range all {
				if err := r.check(); r.ended || r.home.closed {
					if !errors.Is(err, tenon.ErrFreed) {
						t.Fatalf("step %d: what was closed gives %v", step, err)
					}
				} else if err != nil {
					t.Fatalf("step %d: %v", step, err)
				}
			}
		}
		if files, _ := os.ReadDir(os.Getenv("TENON_CACHE")); first.Name() == "cpu" && len(files) > 0 {
			t.Errorf("the cache folder holds %v", files)
		}
	})
}

func TestAModelThatOutlivesItsDeviceHarmsNoOther(t *testing.T) {
	for _, closes := range []bool{true, false} {
		old, fresh := newHome(t, "cpu"), &home{Device: dt.Open(t, "cpu")}
		model := newModel(t, old.home, 1)
		old.end()
		var tensors []*resident
		for v := range 16 {
			tensors = append(tensors, newTensor(t, fresh, float64(v)))
		}
		if closes {
			model.end()
		}
		collect()
		for _, x := range tensors {
			if err := x.check(); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestADroppedDeviceStopsItsThreads(t *testing.T) {
	before := runtime.NumGoroutine()
	dev, err := tenon.Open("cpu", tenon.WithThreads(40))
	if err != nil {
		t.Fatal(err)
	}
	h := &home{Device: dev}
	for _, r := range []*resident{newGraph(t, h, 1), newModel(t, h, 1), newTensor(t, h, 1)} {
		if err := errors.Join(r.check(), r.check()); err != nil {
			t.Fatal(err)
		}
	}
	eventually(t, func() string {
		if collect(); runtime.NumGoroutine() > before+10 {
			return fmt.Sprintf("%d goroutines are left, and there were %d at the start", runtime.NumGoroutine(), before)
		}
		return ""
	})
}
