package dist_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/dist"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
)

const items, classes, steps = 75, 5, 50

type network struct {
	Conv         *nn.Conv2D
	Hidden, Head *nn.Linear
	// Rare is used only by a batch with one of the first items, and Spare by none.
	Rare, Spare *nn.Linear
}

// A recipe is one way to train the network.
type recipe struct {
	sgd, captured, extras, scaled, freezes, rare bool
	// accumulate is "", or says how two batches make a step: "sync", "nosync", or "graphs" for a step that is a graph of its own.
	accumulate string
	batch      int
	options    dist.ParallelOptions
}

// A trainer follows a recipe, on all ranks or, with a nil wrapper, in one process.
type trainer struct {
	recipe
	world          *dist.World
	net            *network
	optimizer      nn.Optimizer
	wrapper        *dist.DataParallel
	scaler         *nn.LossScaler
	images, labels *tenon.Tensor
	graphs         map[[3]int]*tenon.Graph
}

// newTrainer makes a trainer in a scope that must last as long as it does. Each rank starts with other weights.
func newTrainer(s *tenon.Scope, w *dist.World, r recipe) *trainer {
	tr, seed := &trainer{recipe: r, world: w, graphs: map[[3]int]*tenon.Graph{}}, 0
	if w != nil {
		seed = w.Rank()
	}
	random, labels := rand.New(rand.NewPCG(uint64(seed), 1)), make([]int, items)
	tr.net = &network{
		nn.NewConv2D(s, random, nn.ConvConfig{In: 2, Out: 6, Kernel: 3}), nn.NewLinear(s, random, 24, 16),
		nn.NewLinear(s, random, 16, classes), nn.NewLinear(s, random, 16, classes), nn.NewLinear(s, random, 3, 3),
	}
	for i := range labels {
		labels[i] = i % classes
	}
	tr.images, tr.labels = devicetest.Random(s, 3, items, 2, 4, 4), tenon.FromSlice(s, labels)
	if r.sgd {
		sgd := nn.NewSGD(s, tr.net, 0.05, 0.9)
		sgd.WeightDecay, tr.optimizer = 0.01, sgd
	} else {
		adam := nn.NewAdamW(s, tr.net, 3e-3)
		if tr.optimizer = adam; r.extras {
			adam.Group(s, tr.net.Head, 1e-3, 0.1)
			adam.SetSchedule(s, nn.Schedule{Warmup: 5, Total: steps})
			adam.ClipNorm(s, 0.2)
		}
		if r.scaled {
			tr.scaler = adam.ScaleLoss(s)
			tr.scaler.GrowthInterval = 7
		}
	}
	if w != nil {
		tr.wrapper = dist.NewDataParallel(s, w, tr.net, tr.optimizer, r.options)
		tr.optimizer = tr.wrapper
	}
	return tr
}

// The first items take the rare branch, and under loss scaling the last one overflows.
const rareItems, overflowingItem = 2, items - 1

func (tr *trainer) backward(s *tenon.Scope, indices, weight *tenon.Tensor, rare bool) {
	n, is := tr.net, func(cond *tenon.Tensor) *tenon.Tensor { return s.Unsqueeze(s.Cast(cond, tenon.Float32), 1) }
	x := s.Tanh(n.Conv.Forward(s, s.Gather(tr.images, indices, 0)))
	x = s.Tanh(n.Hidden.Forward(s, s.Reshape(x, x.Dim(0), -1)))
	logits := n.Head.Forward(s, x)
	if rare {
		logits = s.Add(logits, s.Mul(n.Rare.Forward(s, x), is(s.Less(indices, s.Full(tenon.Int64, rareItems)))))
	}
	loss := s.Mul(s.CrossEntropy(logits, s.Gather(tr.labels, indices, 0)), weight)
	if tr.scaled {
		huge := s.AddScalar(s.Scale(s.Max(is(s.Equal(indices, s.Full(tenon.Int64, overflowingItem)))), math.MaxFloat32), 1)
		loss = tr.scaler.Scale(s, s.Mul(loss, huge))
	}
	s.Backward(loss)
}

// The parts of a step.
const whole, firstBatch, stepAlone = 0, 1, 2

func (tr *trainer) run(s *tenon.Scope, part int, batch []int) {
	share := dist.Share{Indices: batch, Weight: 1}
	if tr.world != nil {
		share = tr.world.Deal(batch)
	}
	rare := tr.rare && slices.Min(share.Indices) < rareItems && part != stepAlone
	work := func(s *tenon.Scope, in ...*tenon.Tensor) []*tenon.Tensor {
		if backward := func() { tr.backward(s, in[0], in[1], rare) }; part == firstBatch && tr.accumulate != "sync" && tr.wrapper != nil {
			tr.wrapper.NoSync(backward)
		} else if part != stepAlone {
			backward()
		}
		if part != firstBatch {
			tr.optimizer.Step(s)
		}
		return nil
	}
	s.Nested(func(s *tenon.Scope) {
		inputs := []*tenon.Tensor{tenon.FromSlice(s, share.Indices), s.Full(tenon.Float32, share.Weight)}
		if !tr.captured {
			work(s, inputs...)
			return
		}
		key := [3]int{part, len(share.Indices), 0}
		if rare {
			key[2] = 1
		}
		if tr.graphs[key] == nil {
			tr.graphs[key] = s.Capture(work, inputs...)
		}
		s.Replay(tr.graphs[key], inputs...)
	})
}

// batchAt returns consecutive items of one order. An epoch's last batch is short.
func (tr *trainer) batchAt(number int) []int {
	perEpoch := (items + tr.batch - 1) / tr.batch
	start := number % perEpoch * tr.batch
	return rand.New(rand.NewPCG(uint64(number/perEpoch), 2)).Perm(items)[start:min(start+tr.batch, items)]
}

func (tr *trainer) train(s *tenon.Scope, from, to int) {
	for step := from; step < to; step++ {
		if tr.freezes && step == 10 {
			s.Freeze(nn.Parameters(tr.net.Hidden)...)
		} else if tr.freezes && step == 20 {
			s.Unfreeze(nn.Parameters(tr.net.Hidden)...)
		}
		if tr.accumulate != "" {
			tr.run(s, firstBatch, tr.batchAt(step+steps))
		}
		if tr.accumulate == "graphs" {
			tr.run(s, stepAlone, []int{0})
		} else {
			tr.run(s, whole, tr.batchAt(step))
		}
	}
}

func (tr *trainer) free() {
	for _, g := range tr.graphs {
		g.Free()
	}
}

// needIdentical checks that every rank holds the same bits.
func needIdentical(t *testing.T, s *tenon.Scope, w *dist.World, tensors ...*tenon.Tensor) {
	t.Helper()
	for _, x := range tensors {
		own, all := tenon.ToArray(s, x).Data, tenon.ToArray(s, w.AllGather(s, x)).Data
		if !bytes.Equal(all, bytes.Repeat(own, w.Size())) {
			t.Errorf("the ranks hold different values in a %v", x)
		}
	}
}

// needMatch checks that no weight differs from the reference's by more than 1e-5.
func needMatch(t *testing.T, s *tenon.Scope, got, want any) {
	t.Helper()
	worst, wanted := 0.0, nn.Tensors(want)
	for name, x := range nn.Tensors(got) {
		difference := s.Item(s.Max(s.Abs(s.Sub(x, wanted[name]))))
		if worst = max(worst, difference); !(difference <= 1e-5) {
			t.Errorf("%s differs from that of one process by %g", name, difference)
		}
	}
	t.Logf("the largest difference is %.2g", worst)
}

func testMatchesOneProcess(t *testing.T, w *dist.World) {
	sharded, small := dist.ParallelOptions{Shard: true}, dist.ParallelOptions{BucketBytes: 300}
	for _, c := range []struct {
		name string
		recipe
	}{
		{"halves", recipe{batch: 12}},
		{"captured", recipe{batch: 12, captured: true, options: small}},
		{"uneven", recipe{batch: 37, sgd: true, accumulate: "sync"}},
		{"unused", recipe{batch: 12, rare: true, captured: true, extras: true, accumulate: "sync", options: small}},
		{"nosync", recipe{batch: 12, rare: true, captured: true, freezes: true, accumulate: "nosync"}},
		{"graphs", recipe{batch: 12, rare: true, captured: true, sgd: true, accumulate: "graphs", options: sharded}},
		{"overflow", recipe{batch: 12, scaled: true, extras: true, captured: true}},
		{"sharded", recipe{batch: 12, rare: true, scaled: true, extras: true, freezes: true, captured: true, options: sharded}},
	} {
		t.Run(c.name, func(t *testing.T) {
			do(t, w, func(s *tenon.Scope) {
				together, alone := newTrainer(s, w, c.recipe), newTrainer(s, nil, c.recipe)
				defer together.free()
				defer alone.free()
				start := s.Clone(s.Detach(alone.net.Head.Weight))
				together.train(s, 0, steps)
				alone.train(s, 0, steps)
				if moved := s.Item(s.Max(s.Abs(s.Sub(start, alone.net.Head.Weight)))); !(moved > 1e-3) {
					t.Errorf("the weights moved by only %g", moved)
				}
				needMatch(t, s, together.net, alone.net)
				needIdentical(t, s, w, nn.Parameters(together.net)...)
				if c.scaled {
					devicetest.Equal(t, s, together.scaler.Value(), s.Item(alone.scaler.Value()))
					if skipped := steps - alone.optimizer.(*nn.AdamW).Steps(s); skipped < 5 {
						t.Errorf("only %d steps overflowed", skipped)
					}
				}
				if own, all := stateLength(together.optimizer), stateLength(alone.optimizer); c.options.Shard && own > all/w.Size()+all/4 {
					t.Errorf("a rank holds %d of the state's %d elements", own, all)
				}
			})
		})
	}
}

func stateLength(optimizer nn.Optimizer) (length int) {
	for _, x := range optimizer.State() {
		length += x.Len()
	}
	return length
}

// testHalfGradients has gradients whose sum overflows float16 although their mean does not, in one bucket with other types.
func testHalfGradients(t *testing.T, w *dist.World) {
	do(t, w, func(s *tenon.Scope) {
		var model []*tenon.Tensor
		for _, dtype := range []tenon.DType{tenon.Float16, tenon.Float64, tenon.BFloat16, tenon.Float32} {
			model = append(model, s.Parameter(s.Zeros(dtype, 3)))
		}
		dist.NewDataParallel(s, w, model, nn.NewSGD(s, model, 1, 0), dist.ParallelOptions{})
		loss := s.Zeros(tenon.Float32)
		for _, p := range model {
			loss = s.Add(loss, s.Sum(s.Scale(s.Cast(p, tenon.Float32), float64(49152-6144*w.Rank()))))
		}
		s.Backward(loss)
		mean := float64(49152 - 3072*(w.Size()-1))
		for _, p := range model {
			devicetest.Equal(t, s, s.Grad(p), mean, mean, mean)
		}
	})
}

func testStatisticsAndSeeds(t *testing.T, w *dist.World) {
	do(t, w, func(s *tenon.Scope) {
		model := struct {
			Norm    *nn.BatchNorm
			Dropout *nn.Dropout
		}{nn.NewBatchNorm(s, 4), nn.NewDropout(s, rand.New(rand.NewPCG(1, 1)), 0.5)}
		optimizer := dist.NewDataParallel(s, w, model, nn.NewAdamW(s, model, 0.01), dist.ParallelOptions{})
		step := s.Capture(func(s *tenon.Scope, in ...*tenon.Tensor) []*tenon.Tensor {
			s.Backward(s.Sum(s.Exp(model.Dropout.Forward(s, model.Norm.Forward(s, in[0], true), true))))
			optimizer.Step(s)
			return nil
		}, s.Zeros(tenon.Float32, 8, 4))
		defer step.Free()
		s.Replay(step, s.Full(tenon.Float32, float64(10*(w.Rank()+1)), 8, 4))
		devicetest.Near(t, s, "the running mean", model.Norm.RunningMean, []float64{1, 1, 1, 1}, 1e-6)
		s.Replay(step, devicetest.Random(s, uint64(w.Rank()), 8, 4))
		needIdentical(t, s, w, model.Norm.RunningMean, model.Norm.RunningVar, model.Norm.Weight, model.Norm.Bias)

		path := sharedPath("seeds.safetensors")
		if err := nn.Save(s, path, model, optimizer); err != nil {
			t.Fatal(err)
		}
		masks := func() []float64 {
			return devicetest.Values(s, w.AllGather(s, model.Dropout.Forward(s, s.Full(tenon.Float32, 1, 64), true)))
		}
		before := masks()
		for rank := 1; rank < w.Size(); rank++ {
			if slices.Equal(before[64*rank:][:64], before[64*(rank-1):][:64]) {
				t.Errorf("ranks %d and %d draw the same mask", rank-1, rank)
			}
		}
		if err := nn.Load(s, path, model, optimizer); err != nil || !slices.Equal(masks(), before) {
			t.Errorf("after a checkpoint is loaded (%v), the masks are others", err)
		}
	})
}

// descent is a user's own optimiser. It shrinks each parameter that has a gradient.
type descent []*tenon.Tensor

func (d descent) State() map[string]*tenon.Tensor { return nil }

func (d descent) Step(s *tenon.Scope) {
	for _, p := range d {
		if g := s.Grad(p); g != nil {
			s.Copy(p, s.Sub(s.Scale(p, 0.5), g))
			s.ClearGrad(p)
		}
	}
}

func testCustomOptimizer(t *testing.T, w *dist.World) {
	do(t, w, func(s *tenon.Scope) {
		model := descent{s.Parameter(s.Full(tenon.Float32, 8)), s.Parameter(s.Full(tenon.Float32, 8))}
		first := dist.NewDataParallel(s, w, model, model, dist.ParallelOptions{})
		optimizer := dist.NewDataParallel(s, w, model, model, dist.ParallelOptions{})
		if w.Rank() == 0 { // The others have no data left.
			s.Backward(s.Scale(model[0], float64(w.Size())))
		}
		optimizer.Step(s)
		devicetest.Equal(t, s, s.Stack(model, 0), 3, 8)
		s.AddGrad(model[1], s.Full(tenon.Float32, 2))
		optimizer.Step(s)
		devicetest.Equal(t, s, s.Stack(model, 0), 3, 2)
		if w.Size() > 1 {
			defer func() { devicetest.Mentions(t, recover().(error), "taken over") }()
			first.Step(s)
		}
	})
}
