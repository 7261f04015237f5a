package workload

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/nn"
)

// A digitsTraining is one replayed step of the network in examples/digits: the
// gather of a batch, both passes and AdamW.
type digitsTraining struct {
	Images int `json:"images"`
	Batch  int `json:"batch"`
	Side   int `json:"side"`
}

func (d digitsTraining) String() string {
	return fmt.Sprintf("one step of the digits network, batch %d, %d×%[2]d", d.Batch, d.Side)
}

const (
	digitClasses = 10
	learningRate = 1e-3
	// switchingTolerance is for gradients that have passed a ReLU or a max pool. Among a million
	// windows, rounding decides a near tie the other way in a few, and each moves a gradient by about 1e-3.
	switchingTolerance = 1e-2
)

type digitsNetwork struct {
	Conv1, Conv2 *nn.Conv2D
	FC1, FC2     *nn.Linear
}

func (d digitsTraining) network(src *source) *digitsNetwork {
	s := src.scope
	return &digitsNetwork{
		Conv1: nn.NewConv2D(s, src.host, nn.ConvConfig{In: 1, Out: 32, Kernel: 3, Padding: 1}),
		Conv2: nn.NewConv2D(s, src.host, nn.ConvConfig{In: 32, Out: 64, Kernel: 3, Padding: 1}),
		FC1:   nn.NewLinear(s, src.host, 64*(d.Side/4)*(d.Side/4), 128),
		FC2:   nn.NewLinear(s, src.host, 128, digitClasses),
	}
}

// backward computes the gradients for a batch, and returns its loss.
func (n *digitsNetwork) backward(s *tenon.Scope, x, labels *tenon.Tensor) *tenon.Tensor {
	x = s.MaxPool2D(n.Conv1.Forward(s, x, tenon.ReLU), 2, 2)
	x = s.MaxPool2D(n.Conv2.Forward(s, x, tenon.ReLU), 2, 2)
	x = s.Gate(n.FC1.Forward(s, s.Reshape(x, x.Dim(0), -1)))
	loss := s.CrossEntropy(n.FC2.Forward(s, x), labels)
	s.Backward(loss)
	return loss
}

func (n *digitsNetwork) widened(s *tenon.Scope) *digitsNetwork {
	wide := func(p *tenon.Tensor) *tenon.Tensor { return s.Parameter(widen(s, p)) }
	conv := func(l *nn.Conv2D) *nn.Conv2D {
		return &nn.Conv2D{Weight: wide(l.Weight), Bias: wide(l.Bias), Options: l.Options}
	}
	linear := func(l *nn.Linear) *nn.Linear { return &nn.Linear{Weight: wide(l.Weight), Bias: wide(l.Bias)} }
	return &digitsNetwork{conv(n.Conv1), conv(n.Conv2), linear(n.FC1), linear(n.FC2)}
}

func (d digitsTraining) prepare(src *source) *Trial {
	s := src.scope
	digits := make([]int, d.Images)
	for i := range digits {
		digits[i] = src.host.IntN(digitClasses)
	}
	images, labels := s.Uniform(src.state, d.Images, 1, d.Side, d.Side), tenon.FromSlice(s, digits)
	order := tenon.FromSlice(s, src.host.Perm(d.Images))
	batches := make([]*tenon.Tensor, d.Images/d.Batch)
	for i := range batches {
		batches[i] = s.Slice(order, 0, i*d.Batch, (i+1)*d.Batch)
	}
	net := d.network(src)
	opt := nn.NewAdamW(s, net, learningRate)
	wrapped := src.wrap(net, opt)
	step := s.Capture(func(s *tenon.Scope, in ...*tenon.Tensor) []*tenon.Tensor {
		loss := net.backward(s, s.Gather(images, in[0], 0), s.Gather(labels, in[0], 0))
		wrapped.Step(s)
		return []*tenon.Tensor{loss}
	}, batches[0])

	steps := 0 // Batches go on from sample to sample, so that none stays in a cache.
	run := func(s *tenon.Scope, _ int) *tenon.Tensor {
		steps++
		return s.Replay(step, batches[(steps-1)%len(batches)])[0]
	}
	return &Trial{run: run, check: func(s *tenon.Scope, a *Accuracy) {
		before := net.widened(s)
		var loss *tenon.Tensor
		tolerance := convTolerance(s.Trace(func() { loss = run(s, 0) }))
		asReference(s)
		want := before.backward(s, widen(s, s.Gather(images, batches[0], 0)), s.Gather(labels, batches[0], 0))
		a.compare("the loss", read(s, loss), read(s, want), tolerance)
		checkFirstStep(s, a, opt, nn.Tensors(before), nn.Tensors(net), tolerance)
	}}
}

// checkFirstStep checks the gradients, which AdamW's first moments then hold, and the new weights.
func checkFirstStep(s *tenon.Scope, a *Accuracy, opt *nn.AdamW, before, after map[string]*tenon.Tensor, tolerance float64) {
	for _, name := range slices.Sorted(maps.Keys(after)) {
		gradient, weights := read(s, opt.State()["exp_avg."+name]), read(s, before[name])
		for i := range gradient {
			gradient[i] /= 1 - opt.Beta1
			weights[i] -= learningRate * (opt.WeightDecay*weights[i] + gradient[i]/(math.Abs(gradient[i])+opt.Epsilon))
		}
		bound := tolerance
		if strings.HasPrefix(name, "conv") {
			bound = switchingTolerance
		}
		a.compare("the gradient of "+name, gradient, read(s, s.Grad(before[name])), bound)
		a.compare(name, read(s, after[name]), weights, tolerances[tenon.Float32])
		before[name].Free()
	}
}
