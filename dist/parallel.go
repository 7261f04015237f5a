package dist

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"weak"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/dist/collective"
	"github.com/tenon/tenon/nn"
)

// DataParallel wraps an optimiser so that all ranks train one model, each on its own data. It does the
// work of PyTorch's DistributedDataParallel and, with [ParallelOptions.Shard], of its ZeroRedundancyOptimizer.
//
// Each [tenon.Scope.Backward] that reaches the model averages its gradients among the ranks, in buckets, on the scope's
// second stream. So all ranks must call Backward equally often, except under [DataParallel.NoSync]. Clipping and
// loss scaling see the averages, and so decide alike on all ranks. Change settings and rates on all ranks alike.
//
// [nn.Save] and [nn.Load] take the wrapper, and all ranks must call them.
type DataParallel struct {
	world     *World
	optimizer nn.Optimizer
	own       ownOptimizer // the same, or nil if it is not one of package nn's
	model     any
	number    int // among the world's wrappers

	parameters []*tenon.Tensor
	names      []string
	statistics []*tenon.Tensor // of batch norms
	spans      [][]nn.Span     // by rank and parameter; nil unless the state is sharded

	averager
	unhook func() // nil if the rank is alone
	// superseded says that a later wrapper has taken over some of the parameters.
	superseded bool
}

// ownOptimizer has the methods of nn's optimisers that a wrapper needs beyond [nn.Optimizer].
type ownOptimizer interface {
	Trained() []*tenon.Tensor
	SetUsed(used *tenon.Tensor)
	Shard(s *tenon.Scope, spans []nn.Span)
	Moments() map[string]int
}

// ParallelOptions changes how a [DataParallel] works. All ranks must give the same.
type ParallelOptions struct {
	// Shard gives each rank an equal part of the optimiser's moments, as in ZeRO's first stage. A rank updates
	// that part of the weights, and sends it to the others. The results stay the same. It needs an optimiser of package nn.
	Shard bool
	// BucketBytes is the size at which a bucket of gradients is sent. The default is 25 MiB. A bucket also ends at 15 tensors, and the first at 1 MiB.
	BucketBytes int
}

// NewDataParallel checks that all ranks have the same model and optimiser, and gives them the tensors of rank 0, the optimiser's
// included. It then gives each rank's random states, such as a Dropout's, a seed of their own. Call it before capturing a step.
// It takes the place of an earlier wrapper that shares parameters with it.
func NewDataParallel(s *tenon.Scope, w *World, model any, optimizer nn.Optimizer, options ParallelOptions) *DataParallel {
	const name = "NewDataParallel"
	p := &DataParallel{world: w, optimizer: optimizer, model: model, number: len(w.wrappers), parameters: nn.Parameters(model)}
	_, wrapped := optimizer.(*DataParallel)
	if p.own, _ = optimizer.(ownOptimizer); p.own != nil {
		p.parameters = p.own.Trained()
	}
	switch {
	case optimizer == nil || wrapped:
		fail(name, tenon.ErrArgument, "it needs an optimiser that is not a DataParallel already")
	case len(p.parameters) == 0:
		fail(name, tenon.ErrArgument, "the model has no parameters")
	case options.BucketBytes < 0:
		fail(name, tenon.ErrArgument, "BucketBytes is negative: %d", options.BucketBytes)
	case options.Shard && p.own == nil:
		fail(name, tenon.ErrArgument, "only the optimisers of package nn can be sharded, and this is a %T", optimizer)
	case s.Capturing():
		fail(name, tenon.ErrCapture, "call it before the capture")
	}
	p.nameParameters()
	if w.transport == nil {
		return p
	}
	w.meet(s, name, name)
	if err := w.compareLines(s, p.describe(options)); err != nil {
		fail(name, tenon.ErrForeign, "%w", err)
	}
	p.replicate(s)
	if options.Shard {
		p.spans = partition(p.parameters, w.Size())
		p.own.Shard(s, p.spans[w.Rank()])
	}
	p.takeOver(s, cmp.Or(options.BucketBytes, defaultBucketBytes))
	return p
}

// sortedTensors calls fn with each of some tensors once, under the first of its names.
func sortedTensors(tensors map[string]*tenon.Tensor, fn func(name string, t *tenon.Tensor)) {
	seen := map[*tenon.Tensor]bool{}
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		if t := tensors[name]; !seen[t] {
			seen[t] = true
			fn(name, t)
		}
	}
}

func (p *DataParallel) nameParameters() {
	names := map[*tenon.Tensor]string{}
	sortedTensors(nn.Tensors(p.model), func(name string, t *tenon.Tensor) {
		names[t] = name
		switch name[strings.LastIndexByte(name, '.')+1:] {
		case "running_mean", "running_var", "num_batches_tracked":
			if !t.IsParameter() && t.IsWritable() {
				p.statistics = append(p.statistics, t)
			}
		}
	})
	for _, parameter := range p.parameters {
		name, known := names[parameter]
		if !known {
			fail("NewDataParallel", tenon.ErrArgument, "the optimiser has a parameter, %v, that is not in the model", parameter)
		}
		p.names = append(p.names, name)
	}
}

// describe returns a line for each thing that all ranks must have alike.
func (p *DataParallel) describe(options ParallelOptions) []string {
	lines := []string{fmt.Sprintf("a %T", p.optimizer), fmt.Sprintf("the options %+v", options)}
	for _, tensors := range []map[string]*tenon.Tensor{nn.Tensors(p.model), p.optimizer.State()} {
		sortedTensors(tensors, func(name string, t *tenon.Tensor) {
			line := fmt.Sprintf("%q, %v", name, t)
			if t.IsFrozen() {
				line += ", frozen"
			}
			lines = append(lines, line)
		})
	}
	for i, parameter := range p.parameters {
		lines = append(lines, fmt.Sprintf("%q to train, with the strides %v", p.names[i], parameter.Strides()))
	}
	return lines
}

// replicate overwrites the model and the optimiser's state with those of rank 0.
func (p *DataParallel) replicate(s *tenon.Scope) {
	for _, tensors := range []map[string]*tenon.Tensor{nn.Tensors(p.model), p.optimizer.State()} {
		sortedTensors(tensors, func(name string, t *tenon.Tensor) {
			if t.IsWritable() {
				p.overwrite(s, fmt.Sprintf("the broadcast of %q", name), t)
			}
		})
	}
	p.separateSeeds(s)
}

// overwrite gives some tensors, which may be any views, the values that they have on rank 0.
func (p *DataParallel) overwrite(s *tenon.Scope, text string, tensors ...*tenon.Tensor) {
	s.Infer(func(s *tenon.Scope) {
		dense := make([]*tenon.Tensor, len(tensors))
		for i, t := range tensors {
			dense[i] = s.Contiguous(t)
		}
		p.world.broadcast(s, text, 0, dense...)
		for i, t := range tensors {
			s.Copy(s.Detach(t), dense[i]) // This does nothing where they are the same memory.
		}
	})
}

// separateSeeds moves the seed of each of the model's random states by an amount that depends on the rank. Rank 0 keeps its seeds.
func (p *DataParallel) separateSeeds(s *tenon.Scope) {
	const stride = 0x9e3779b97f4a7c15 // An odd number gives each rank another seed, and a large one is unlikely to give another state's.
	sortedTensors(nn.Tensors(p.model), func(_ string, t *tenon.Tensor) {
		if t.Type() != tenon.Uint64 || !slices.Equal(t.Shape(), []int{2}) || !t.IsWritable() {
			return
		}
		s.Infer(func(s *tenon.Scope) {
			state := tenon.ToSlice[uint64](s, t)
			state[0] += uint64(p.world.Rank()) * stride
			s.Copy(t, tenon.FromSlice(s, state))
		})
	})
}

// takeOver starts to average the gradients, and stops any earlier wrapper that averages some of them.
func (p *DataParallel) takeOver(s *tenon.Scope, bucketBytes int) {
	positions := map[*tenon.Tensor]int{}
	for i, parameter := range p.parameters {
		positions[parameter] = i
	}
	isOurs := func(t *tenon.Tensor) bool {
		_, found := positions[t]
		return found
	}
	for _, wrapper := range p.world.wrappers {
		if earlier := wrapper.Value(); earlier != nil && !earlier.superseded && slices.ContainsFunc(earlier.parameters, isOurs) {
			earlier.unhook()
			earlier.superseded = true
		}
	}
	for _, parameter := range slices.Backward(nn.ParametersInOrder(p.model)) {
		if isOurs(parameter) {
			p.order = append(p.order, positions[parameter])
		}
	}
	p.bucketBytes, p.used = bucketBytes, s.Keep(s.Full(tenon.Float32, 1, len(p.parameters)))
	p.unhook = s.HookGradients(p.parameters, tenon.GradientHook{Begin: p.beginPass, Complete: p.completeGradient, End: p.endPass})
	p.world.wrappers = append(p.world.wrappers, weak.Make(p))
}

// NoSync calls fn, in which Backward only adds to this rank's own gradients. The next Backward outside it,
// or else Step, averages all that has been accumulated. To capture such a Backward, call NoSync inside the graph's function.
func (p *DataParallel) NoSync(fn func()) {
	outer := p.local
	p.local = true
	defer func() { p.local = outer }()
	fn()
}

// Step averages the gradients unless Backward has, waits until all ranks have come this far, and takes the optimiser's step.
// It then gives every rank the running statistics of rank 0's batch norms.
//
// A parameter that only some ranks used counts as having a gradient of zero on the others. One that no rank used is left
// alone, as in a single process; only in a graph, an optimiser that is not one of package nn's sees a gradient of zero.
func (p *DataParallel) Step(s *tenon.Scope) {
	if p.unhook == nil {
		p.optimizer.Step(s)
		return
	}
	s.Infer(func(s *tenon.Scope) {
		p.agreeOnGradients(s, "Step")
		if p.own != nil {
			p.own.SetUsed(p.used)
			defer p.own.SetUsed(nil)
		} else if !s.Capturing() {
			p.clearUnused(s)
		}
		finished := s.Capturing() // A capture changes no weight.
		defer func() { p.world.outOfStep.CompareAndSwap(false, !finished) }()
		p.optimizer.Step(s)
		p.resetUsed(s)
		p.shareWeights(s)
		p.overwrite(s, "the broadcast of the running statistics", p.statistics...)
		s.Join()
		finished = true
	})
}

// agreeOnGradients leaves all ranks with the same gradients, and with the same note of which parameters any has used.
func (p *DataParallel) agreeOnGradients(s *tenon.Scope, name string) {
	if p.superseded {
		fail("DataParallel."+name, tenon.ErrArgument, "a later DataParallel has taken over the parameters")
	}
	p.finishAveraging(s)
	call := collective.Call{Kind: collective.AllReduce, Reduction: collective.Max}
	p.world.start(s, "DataParallel."+name, withData(call, name, fmt.Sprint(p.number), p.used), p.used)
	s.Join()
}

// clearUnused waits for the device, and discards the gradients that are only zeros in place of none.
func (p *DataParallel) clearUnused(s *tenon.Scope) {
	for i, used := range tenon.ToSlice[float32](s, p.used) {
		if used == 0 {
			s.ClearGrad(p.parameters[i])
		}
	}
}

// State implements [nn.Optimizer]. If the state is sharded, it has this rank's part of the moments.
func (p *DataParallel) State() map[string]*tenon.Tensor { return p.optimizer.State() }
