package production

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/onnx"
)

const clients = 64

// traffic is what many clients send to one model. A third of the requests are cancelled at a random moment.
type traffic struct {
	model               *onnx.Model
	requests            []request
	answered, cancelled atomic.Int64
}

func newTraffic(model *onnx.Model) *traffic {
	tr := &traffic{model: model}
	for i := range 24 { // Two requests share each shape, so that a replay that mixed them up would show.
		tr.requests = append(tr.requests, newRequest(uint64(i), 1+i%3, 5+4*(i%4)))
	}
	return tr
}

func (tr *traffic) sendOne(ctx context.Context, random *rand.Rand) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if random.IntN(3) == 0 {
		defer time.AfterFunc(time.Microsecond<<random.IntN(12), cancel).Stop()
		runtime.Gosched()
	}
	err := tr.requests[random.IntN(len(tr.requests))].send(ctx, tr.model)
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		tr.cancelled.Add(1)
		return nil
	} else if err == nil {
		tr.answered.Add(1)
	}
	return err
}

// wave has each client send so many requests, and stop at an error.
func (tr *traffic) wave(ctx context.Context, seed, each int) []error {
	var all sync.WaitGroup
	failures := make([]error, clients)
	for client := range failures {
		all.Go(func() {
			random := rand.New(rand.NewPCG(uint64(seed), uint64(client)))
			for sent := 0; sent < each && failures[client] == nil; sent++ {
				failures[client] = tr.sendOne(ctx, random)
			}
		})
	}
	all.Wait()
	return failures
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // What had a cleanup goes in the second.
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func expectNoGoroutines(t *testing.T) {
	t.Helper()
	eventually(t, func() string { return strings.Join(libraryGoroutines(), "\n\n") })
}

func TestSixtyFourGoroutinesShareAModel(t *testing.T) {
	// Recordings of every shape for every client would take more, so they come and go.
	const replayLimit, waves, each = 1 << 20, 8, 20
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		model := loadClassifier(t, dev, onnx.WithReplayLimit(replayLimit))
		tr, warmHeap := newTraffic(model), 0
		for _, r := range tr.requests[:len(tr.requests)/2] { // Each shape once, so that nothing is recorded.
			if err := r.send(t.Context(), model); err != nil {
				t.Fatal(err)
			}
		}
		alone := dev.Memory()
		// The pool rounds a block up by an eighth at most. A client can hold a run's memory and a recording's, in each size.
		atRest := alone.InUse + replayLimit*9/8
		mostReserved := atRest + 2*clients*alone.Reserved
		// The pools' own blocks may lie on the heap. They have their bound below.
		heapBesidesPool := func() int {
			if dev.Name() == "cpu" {
				return liveHeap() - dev.Memory().Reserved
			}
			return liveHeap()
		}
		const heapSlack = 4 << 20
		for wave := range waves {
			if err := errors.Join(tr.wave(t.Context(), wave, each)...); err != nil {
				t.Fatal(err)
			}
			if m := dev.Memory(); m.InUse > atRest || m.Reserved > mostReserved {
				t.Fatalf("after wave %d, the device's memory is %+v; one client took %+v", wave, m, alone)
			}
			if wave == 1 {
				warmHeap = heapBesidesPool()
			}
		}
		if grown := heapBesidesPool() - warmHeap; grown > heapSlack {
			t.Errorf("the heap grew by %d bytes", grown)
		}
		if answered, cancelled := tr.answered.Load(), tr.cancelled.Load(); answered < waves*clients*each/2 || cancelled == 0 {
			t.Errorf("%d requests were answered and %d cancelled", answered, cancelled)
		}
		closeOrFail(t, model)
		if used := dev.Memory().InUse; used != 0 {
			t.Errorf("%d bytes are in use after the model's Close", used)
		}
		closeOrFail(t, dev)
		if reserved := dev.Memory().Reserved; reserved != 0 {
			t.Errorf("%d bytes are reserved after the device's Close", reserved)
		}
		expectNoGoroutines(t)
	}, tenon.WithThreads(4))
}

func TestClosingUnderLoad(t *testing.T) {
	for _, first := range []string{"model", "device"} {
		t.Run(first, func(t *testing.T) {
			devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
				model := loadClassifier(t, dev)
				tr, ended := newTraffic(model), make(chan []error, 1)
				go func() { ended <- tr.wave(t.Context(), 0, 1<<30) }()
				for tr.answered.Load() < 4*clients && len(ended) == 0 {
					time.Sleep(time.Millisecond)
				}
				if first == "device" {
					closeOrFail(t, dev)
				}
				closeOrFail(t, model)
				closeOrFail(t, dev)
				for _, err := range <-ended {
					if !errors.Is(err, tenon.ErrFreed) {
						t.Fatalf("a client stopped with %v, want ErrFreed", err)
					}
				}
				if reserved := dev.Memory().Reserved; reserved != 0 {
					t.Errorf("%d bytes are still reserved", reserved)
				}
				expectNoGoroutines(t)
			}, tenon.WithThreads(4))
		})
	}
}
