// Package lower runs a checked ONNX graph by turning each node into calls of a [tenon.Scope].
//
// The files named op_*.go define the operators. The others build a [Program] from a graph, and run it.
// An operator may return a pending value in place of a tensor, so that the next node can fuse with it.
package lower

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
	"github.com/tenon/tenon/internal/onnx/ir"
	"github.com/tenon/tenon/internal/onnx/pass"
)

// The kinds of error that are not an operator's own. Package onnx exports them.
var (
	ErrUnsupported = errors.New("not supported")
	ErrInput       = errors.New("wrong input")
)

// Settings are what the options of package onnx set.
type Settings struct {
	Half        tenon.DType // the half type to run float32 products in, or 0
	Training    bool
	AlsoTrained []string // initializers that are parameters whatever they look like
	ReplayBytes int
	TripLimit   int
	Custom      map[string]Operator // by qualified name
}

// A Program is a graph that is ready to run, with its weights on one device. Any number of goroutines may run it at once.
type Program struct {
	Settings
	device *tenon.Device
	host   *tenon.Device // for shape arithmetic, and other work whose inputs are all on the host
	graph  *graph
	slots  int // how many the graph has, with its subgraphs

	inputs, optionalInputs []ir.Port
	pasts                  []int                         // the inputs that are a decoder's cache
	matrices               map[string]*tenon.BlockMatrix // by blocksKey; shared with the feedable
	rewrites               []pass.Outcome
	parameters             []Parameter
	saver                  *saver // nil unless the program was loaded for training
	hasCustom              bool   // a node has a user's operator

	feedable *feedable // nil unless an input has a stored default
	defaults []*value  // in a feedable, what each input is when it is not fed

	replays *replayCache // shared with the feedable
	kernels sync.Map     // from kernelKey to *fuse.Kernel
	ballast atomic.Pointer[strings.Builder]

	mu   sync.Mutex
	kept []*tenon.Tensor // freed by Close
}

// hostBytes bounds what a model can make the host allocate for shape arithmetic and folding.
const hostBytes = 4 << 30

// Load rewrites the checked graph of source, and puts its weights on the device. The result keeps nothing that points into the files.
func Load(dev *tenon.Device, source *file.Model, checked *ir.Graph, files *file.Files, settings Settings) (_ *Program, err error) {
	p := &Program{Settings: settings, device: dev, replays: &replayCache{}, matrices: map[string]*tenon.BlockMatrix{}, inputs: declarations(checked.Inputs), optionalInputs: declarations(checked.Defaults)}
	if p.host, err = tenon.Open("cpu", tenon.WithThreads(1), tenon.WithMemoryLimit(hostBytes), tenon.WithPolicy(tenon.Policy{})); err != nil {
		return nil, err
	}
	built := false
	defer func() {
		if !built { // Reading a mapped file that has been truncated panics.
			err = errors.Join(err, p.Close())
		}
	}()
	if err = p.build(source, checked, files); err != nil {
		return nil, err
	}
	built = true
	return p, nil
}

// Rewrites says what each pass did to the graph.
func (p *Program) Rewrites() []pass.Outcome { return p.rewrites }

// Close frees the weights and the recordings. No run may be under way, or start later.
func (p *Program) Close() error {
	p.replays.trim(-1)
	p.ballast.Store(nil)
	if p.feedable != nil {
		p.kept = append(p.kept, p.feedable.kept...)
	}
	for _, t := range p.kept {
		t.Free()
	}
	for _, w := range p.matrices {
		w.Free()
	}
	p.device.Trim()
	return p.host.Close()
}

// keep makes a tensor last as long as the model.
func (p *Program) keep(s *tenon.Scope, t *tenon.Tensor) *tenon.Tensor {
	s.Keep(t)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.kept = append(p.kept, t)
	return t
}

// Run returns every output, by name. An output reuses the memory of its array in reused, if that has enough.
func (p *Program) Run(ctx context.Context, inputs, reused map[string]tenon.Array) (map[string]tenon.Array, error) {
	if err := p.checkReused(inputs, reused); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInput, err)
	}
	outputs, err := p.execute(ctx, inputs, reused, nil)
	if reused == nil {
		p.spaceCollections(outputs)
	}
	return outputs, err
}

func (p *Program) execute(ctx context.Context, inputs, reused map[string]tenon.Array, profile *profiler) (outputs map[string]tenon.Array, err error) {
	for name, a := range inputs {
		if err := a.Check(); err != nil {
			return nil, fmt.Errorf("%w: %s: %w", ErrInput, name, err)
		}
	}
	if p, err = formFor(p, inputs); err != nil {
		return nil, err
	}
	arrays, err := p.checkInputs(inputs)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInput, err)
	}
	mayReplay := profile == nil && p.ReplayBytes > 0 && !p.continuesSequence(arrays)
	outputs, err = p.attempt(ctx, arrays, reused, profile, mayReplay)
	if mayReplay && errors.Is(err, tenon.ErrOutOfMemory) { // Recordings only save time, so they give way.
		p.replays.trim(-1)
		return p.attempt(ctx, arrays, reused, nil, false)
	}
	return outputs, err
}

func (p *Program) attempt(
	ctx context.Context, arrays []tenon.Array, reused map[string]tenon.Array, profile *profiler, mayReplay bool,
) (outputs map[string]tenon.Array, err error) {
	entry := &replay{}
	if mayReplay {
		entry = p.findReplay(ctx, arrays)
		defer p.replays.leave(entry, p.ReplayBytes)
	}
	err = p.do(ctx, func(r *run) {
		r.profile, r.reused = profile, reused
		r.setInputs(arrays, r.uploadInputs(arrays))
		r.runFrom(entry)
		outputs = r.outputArrays()
	})
	if err != nil {
		return nil, err
	}
	return outputs, nil
}
