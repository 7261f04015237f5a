package dist_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/dist"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
	"github.com/tenon/tenon/safetensors"
)

// testCheckpoints hands training from all ranks to one process and back, with sharded state and in the middle of a step.
func testCheckpoints(t *testing.T, w *dist.World) {
	r := recipe{batch: 12, rare: true, extras: true, accumulate: "nosync", options: dist.ParallelOptions{Shard: true}}
	shared, own := sharedPath("all.safetensors"), sharedPath(fmt.Sprint("one", w.Rank(), ".safetensors"))
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	do(t, w, func(s *tenon.Scope) {
		reference, first, second, third := newTrainer(s, nil, r), newTrainer(s, w, r), newTrainer(s, nil, r), newTrainer(s, w, r)
		reference.train(s, 0, 21)

		first.train(s, 0, 7)
		first.run(s, firstBatch, first.batchAt(7+steps))
		check(nn.SaveWith(s, shared, first.net, first.optimizer, nn.SaveOptions{Metadata: map[string]string{"step": "7"}}))

		report, err := nn.LoadWith(s, shared, second.net, second.optimizer, nn.LoadOptions{})
		if check(err); report.Metadata["step"] != "7" || s.Grad(second.net.Spare.Weight) != nil {
			t.Errorf("got the metadata %v, and for an unused parameter the gradient %v", report.Metadata, s.Grad(second.net.Spare.Weight))
		}
		second.run(s, whole, second.batchAt(7))
		second.train(s, 8, 14)
		check(nn.Save(s, own, second.net, second.optimizer))
		w.Barrier(s)

		check(nn.Load(s, sharedPath("one0.safetensors"), third.net, third.optimizer))
		third.train(s, 14, 21)
		needMatch(t, s, third.net, reference.net)
		needIdentical(t, s, w, nn.Parameters(third.net)...)

		devicetest.Mentions(t, nn.Save(s, sharedPath("missing/folder"), third.net, third.optimizer), "missing")
		if w.Size() == 1 {
			return
		}
		path := shared
		if w.Rank() == 1 {
			path = own
		}
		needError(t, nn.Load(s, path, third.net, third.optimizer), dist.ErrMismatch, "checksum")
		if w.Rank() == 1 {
			check(os.Remove(own))
		}
		devicetest.Mentions(t, nn.Load(s, path, third.net, third.optimizer), "one1.safetensors")
		needMatch(t, s, third.net, reference.net)
	})
}

// testShardedLayouts saves and loads the moments of a transposed half-precision parameter, which are made only once they are sharded.
func testShardedLayouts(t *testing.T, w *dist.World) {
	do(t, w, func(s *tenon.Scope) {
		path, slopes := sharedPath("layouts.safetensors"), s.Cast(tenon.FromSlice(s, valuesOf(0, 300), 20, 15), tenon.BFloat16)
		start := func(sharded bool) (*tenon.Tensor, nn.Optimizer) {
			p := s.Parameter(s.Transpose(s.Zeros(tenon.BFloat16, 15, 20), 0, 1))
			s.Freeze(p)
			sgd := nn.NewSGD(s, p, 1, 0.5)
			if s.Unfreeze(p); sharded {
				return p, dist.NewDataParallel(s, w, p, sgd, dist.ParallelOptions{Shard: true})
			}
			return p, sgd
		}
		p, optimizer := start(true)
		s.AddGrad(p, slopes)
		optimizer.Step(s)
		if err := nn.Save(s, path, p, optimizer); err != nil {
			t.Fatal(err)
		}
		for _, sharded := range []bool{false, true} {
			p, optimizer := start(sharded)
			if err := nn.Load(s, path, p, optimizer); err != nil {
				t.Fatal(err)
			}
			s.AddGrad(p, s.Zeros(tenon.BFloat16))
			optimizer.Step(s)
			devicetest.Equal(t, s, p, devicetest.Values(s, s.Scale(slopes, -1.5))...)
		}
	})
}

// testOldCheckpoints resumes with sharded state from a file of the first release.
func testOldCheckpoints(t *testing.T, w *dist.World) {
	const path = "../nn/testdata/checkpoint-1-adamw.safetensors"
	do(t, w, func(s *tenon.Scope) {
		models := make([]map[string]*tenon.Tensor, 2)
		for i := range models {
			models[i] = modelOf(t, s, path)
			var optimizer nn.Optimizer = nn.NewAdamW(s, models[i], 1)
			if i == 1 {
				optimizer = dist.NewDataParallel(s, w, models[i], optimizer, dist.ParallelOptions{Shard: true})
			}
			if _, err := nn.LoadWith(s, path, models[i], optimizer, nn.LoadOptions{AllowUnused: true}); err != nil {
				t.Fatal(err)
			}
			loss := s.Zeros(tenon.Float32)
			for _, p := range nn.Parameters(models[i]) {
				loss = s.Add(loss, s.Sum(s.Tanh(p)))
			}
			s.Backward(loss)
			optimizer.Step(s)
		}
		needMatch(t, s, models[1], models[0])
	})
}

// modelOf returns a parameter of zeros for each one that has moments in a checkpoint of AdamW.
func modelOf(t *testing.T, s *tenon.Scope, path string) map[string]*tenon.Tensor {
	stored, err := safetensors.Load(s, path)
	if err != nil {
		t.Fatal(err)
	}
	model := map[string]*tenon.Tensor{}
	for name, moment := range stored {
		if name, found := strings.CutPrefix(name, "optimizer/exp_avg."); found {
			model[name] = s.Parameter(s.Zeros(tenon.Float32, moment.Shape()...))
		}
	}
	return model
}
