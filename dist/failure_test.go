package dist_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/dist"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
)

func testOtherModel(t *testing.T, w *dist.World) {
	if w.Size() == 1 {
		t.Skip("it needs another rank")
	}
	err := try(t, w, func(s *tenon.Scope) {
		model := nn.NewLinear(s, rand.New(rand.NewPCG(1, 1)), 3, 4+w.Rank()%2)
		dist.NewDataParallel(s, w, model, nn.NewSGD(s, model, 1, 0), dist.ParallelOptions{})
	})
	needError(t, err, dist.ErrMismatch, `rank 1 has "bias", float32[5] where rank 0 has "bias", float32[4]`)
}

// A job is a captured step, and the weights from before it was first replayed.
type job struct {
	*trainer
	step   *tenon.Graph
	before []float64
}

func newJob(t *testing.T, w *dist.World) (j job) {
	do(t, w, func(s *tenon.Scope) {
		j.trainer = newTrainer(s, w, recipe{options: dist.ParallelOptions{BucketBytes: 300}})
		s.Keep(j.images)
		s.Keep(j.labels)
		j.step = s.Capture(func(s *tenon.Scope, in ...*tenon.Tensor) []*tenon.Tensor {
			j.backward(s, in[0], s.Full(tenon.Float32, 1), false)
			j.optimizer.Step(s)
			return nil
		}, s.Zeros(tenon.Int64, 4))
		j.replay(s, 0)
		j.before = devicetest.Values(s, j.net.Head.Weight)
	})
	return j
}

func (j job) replay(s *tenon.Scope, item int) {
	s.Replay(j.step, s.Full(tenon.Int64, float64(item), 4))
}

// needNoStep checks that the weights are as they were.
func (j job) needNoStep(t *testing.T) {
	t.Helper()
	devicetest.Do(t, j.world.Device(), func(s *tenon.Scope) { devicetest.Equal(t, s, j.net.Head.Weight, j.before...) })
}

// testErrorOnOneRank gives the last rank a bad index. No rank takes that step, and all take the next.
func testErrorOnOneRank(t *testing.T, w *dist.World) {
	j, last := newJob(t, w), w.Rank() == w.Size()-1
	defer j.step.Free()
	item, kind := 0, dist.ErrPeer
	if last {
		item, kind = items, tenon.ErrIndex
	}
	needError(t, try(t, w, func(s *tenon.Scope) { j.replay(s, item) }), kind, "index")
	j.needNoStep(t)

	if w.Device().Name() == "cpu" { // Between Backward and Step
		own := errors.New("the loss is too high")
		err := w.Do(t.Context(), func(s *tenon.Scope) error {
			if j.backward(s, s.Zeros(tenon.Int64, 4), s.Full(tenon.Float32, 1), false); last {
				return own
			}
			j.optimizer.Step(s)
			return nil
		})
		devicetest.Mentions(t, err, own.Error())
		j.needNoStep(t)
	}
	if err := w.Err(); err != nil {
		t.Fatal(err)
	}
	do(t, w, func(s *tenon.Scope) {
		if j.replay(s, w.Rank()); devicetest.Values(s, j.net.Head.Weight)[0] == j.before[0] {
			t.Error("the next step was not taken")
		}
		needIdentical(t, s, w, nn.Parameters(j.net)...)
	})
}

// shortTimeout returns a timeout for two ranks, unless the environment has one. That also bounds Init, so it first waits until both have started their devices.
func shortTimeout(t *testing.T, device string) time.Duration {
	devicetest.Open(t, device)
	if err := os.WriteFile(sharedPath(fmt.Sprint("started-", os.Getpid())), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for started := []string{}; len(started) < 2; time.Sleep(10 * time.Millisecond) {
		started, _ = filepath.Glob(sharedPath("started-*"))
	}
	if os.Getenv("TENON_DIST_TIMEOUT") != "" {
		return 0
	} else if device == "cpu" {
		return 5 * time.Second
	}
	return 12 * time.Second
}

// disagree returns a scenario in which the ranks make different calls.
func disagree(call func(s *tenon.Scope, w *dist.World) *tenon.Tensor, phrases ...string) func(*testing.T, *dist.World) {
	return func(t *testing.T, w *dist.World) {
		err := try(t, w, func(s *tenon.Scope) { t.Errorf("got the result %v", devicetest.Values(s, call(s, w))[0]) })
		needError(t, err, dist.ErrMismatch, phrases...)
		needError(t, try(t, w, w.Barrier), dist.ErrMismatch, phrases...)
		needError(t, w.Err(), dist.ErrMismatch)
	}
}

// lose returns a scenario in which rank 1 does something else, while rank 0 takes many steps and then saves
// over a checkpoint. The steps are replays, except beside a rank that hangs.
func lose(other func(*testing.T, job), kind error, phrases ...string) func(*testing.T, *dist.World) {
	return func(t *testing.T, w *dist.World) {
		j, path := newJob(t, w), sharedPath("last.safetensors")
		save := func(s *tenon.Scope) error { return nn.Save(s, path, j.net, j.optimizer) }
		if err := w.Do(t.Context(), save); err != nil {
			t.Fatal(err)
		}
		if w.Rank() == 1 {
			other(t, j)
			return
		}
		saved, _ := os.ReadFile(path)
		start := time.Now()
		err := try(t, w, func(s *tenon.Scope) {
			for range 200 {
				if os.Getenv(scenarioVariable) != "hang" {
					j.replay(s, 1)
					continue
				}
				j.backward(s, s.Zeros(tenon.Int64, 4), s.Full(tenon.Float32, 1), false)
				j.optimizer.Step(s)
			}
		})
		t.Logf("after %v: %v", time.Since(start), err)
		needError(t, err, kind, phrases...)
		j.needNoStep(t)
		needError(t, w.Do(t.Context(), save), kind)
		if now, err := os.ReadFile(path); err != nil || string(now) != string(saved) {
			t.Errorf("the checkpoint has changed (%v)", err)
		}
		if err := os.WriteFile(sharedPath("done"), nil, 0o600); err != nil {
			t.Error(err)
		}
	}
}

// failures has the scenarios after which the ranks cannot go on, so that each takes a job of two ranks.
var failures = map[string]func(*testing.T, *dist.World){
	"shape": disagree(func(s *tenon.Scope, w *dist.World) *tenon.Tensor {
		return w.AllReduce(s, s.Zeros(tenon.Float32, 1000, 3+997*w.Rank()), dist.Sum)
	}, "float32[1000 3]", "float32[1000 1000]"),
	"type": disagree(func(s *tenon.Scope, w *dist.World) *tenon.Tensor {
		return w.AllReduce(s, s.Zeros([]tenon.DType{tenon.Float32, tenon.Int32}[w.Rank()], 4), dist.Sum)
	}, "float32[4]", "int32[4]"),
	"reduction": disagree(func(s *tenon.Scope, w *dist.World) *tenon.Tensor {
		return w.AllReduce(s, s.Zeros(tenon.Float32, 4), dist.Reduction(w.Rank()))
	}, "Sum", "Mean"),
	"replay": lose(func(t *testing.T, j job) {
		needError(t, try(t, j.world, func(s *tenon.Scope) {
			s.Replay(s.Capture(func(s *tenon.Scope, _ ...*tenon.Tensor) []*tenon.Tensor {
				return []*tenon.Tensor{j.world.Broadcast(s, s.Zeros(tenon.Float32, 9), 0)}
			}))
		}), dist.ErrMismatch)
	}, dist.ErrMismatch, "gradients", "Broadcast(float32[9]) from rank 0"),
	"leave": lose(func(t *testing.T, j job) { needError(t, j.world.Close(), dist.ErrMismatch) }, dist.ErrMismatch, "rank 1 is in Close"),
	"cancel": lose(func(t *testing.T, j job) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		needError(t, j.world.Do(ctx, nil), context.Canceled)
	}, dist.ErrPeer, "rank 1", "context canceled"),
	"hang": lose(func(*testing.T, job) {
		for !exists(sharedPath("done")) {
			time.Sleep(10 * time.Millisecond)
		}
		time.Sleep(time.Second) // for rank 0 to report
		os.Exit(3)
	}, dist.ErrLost, "no answer within"),
	"die": lose(func(*testing.T, job) {
		time.Sleep(time.Second) // for its last data to reach rank 0
		os.Exit(3)
	}, dist.ErrLost),
}
