// Package onnx runs ONNX models, of opsets 7 to 29, on any device.
//
//	model, err := onnx.Load(dev, "model.onnx")
//	outputs, err := model.Run(ctx, map[string]tenon.Array{"input": tenon.NewArray(pixels, 1, 3, 224, 224)})
//
// Shape arithmetic, control flow and a few operators run on the host; [Inspect] shows which.
package onnx

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
	"github.com/tenon/tenon/internal/onnxfile"
)

// The kinds of error, for errors.Is. An operator's own also match those of package tenon.
var (
	ErrUnsupported = errors.New("not supported")
	ErrInvalid     = errors.New("not a valid model") // It breaks the rules of ONNX.
	ErrInput       = errors.New("wrong input")
	ErrTruncated   = onnxfile.ErrTruncated
)

// A Model is a network with its weights on one device. Any number of goroutines may run it at once.
type Model struct {
	settings
	device *tenon.Device
	host   *tenon.Device // for the values that steer the run
	info   *Info
	graph  *graph
	slots  int

	feedable *feedable // nil unless an input has a stored default
	defaults []*value  // in a feedable, what each input is when it is not fed

	replays *replayCache // shared with the feedable
	kernels sync.Map     // text to *fuse.Kernel

	running sync.RWMutex // Close waits for the runs.
	closed  bool
	mu      sync.Mutex
	kept    []*tenon.Tensor
}

type settings struct {
	half        bool
	replayBytes int
	tripLimit   int
	custom      map[string]Operator
}

// An Option changes how a model is loaded.
type Option func(*settings)

// WithHalf runs a float32 model's products and convolutions in float16, with the cheap operators
// between them. What float16 would spoil stays in float32, and so do the inputs and outputs.
// A run in which a value overflows float16 all the same fails with [tenon.ErrOverflow].
func WithHalf() Option { return func(s *settings) { s.half = true } }

// WithReplayLimit bounds the memory that is kept for shapes that repeat. The
// default is 1 GiB, and 0 turns replay off.
func WithReplayLimit(bytes int) Option { return func(s *settings) { s.replayBytes = bytes } }

// An Operator computes a node's outputs on the model's device. An input that is
// left out is nil, and none may be written. Unless it reads a tensor, it may be recorded once and replayed.
type Operator func(s *tenon.Scope, attributes Attributes, inputs []*tenon.Tensor) []*tenon.Tensor

// WithOperator adds an operator, or replaces one. The standard domain is "".
func WithOperator(domain, name string, operator Operator) Option {
	return func(s *settings) { s.custom[ir.Qualified(domain, name)] = operator }
}

const defaultTripLimit = 1 << 20

func readOptions(options []Option) settings {
	s := settings{replayBytes: 1 << 30, tripLimit: defaultTripLimit, custom: map[string]Operator{}}
	for _, option := range options {
		option(&s)
	}
	return s
}

// Load reads a model, with any external data in its folder, and puts its weights
// on the device. If it needs what is not supported, the error lists all of that.
// If a file changes while it is read, Load fails.
func Load(dev *tenon.Device, path string, options ...Option) (*Model, error) {
	m := newModel(dev, options)
	if err := onnxfile.Read(path, m.load); err != nil {
		return nil, fmt.Errorf("onnx: %s: %w", path, errors.Join(err, m.Close()))
	}
	return m, nil
}

// Parse is [Load] for a model in memory, such as an embedded one. It keeps nothing of data.
func Parse(dev *tenon.Device, data []byte, options ...Option) (*Model, error) {
	m := newModel(dev, options)
	file, err := onnxfile.Parse(data)
	if err == nil {
		err = m.load(file, &onnxfile.Files{})
	}
	if err != nil {
		return nil, fmt.Errorf("onnx: %w", errors.Join(err, m.Close()))
	}
	return m, nil
}

// hostBytes bounds what a model can make the host allocate for shape arithmetic and folding.
const hostBytes = 4 << 30

func newModel(dev *tenon.Device, options []Option) *Model {
	return &Model{settings: readOptions(options), device: dev, replays: &replayCache{}}
}

// load fills a new model. After an error, the model must be closed.
func (m *Model) load(file *onnxfile.Model, files *onnxfile.Files) (err error) {
	if m.device == nil {
		return errors.New("the device is nil")
	}
	checked := m.check(file)
	if m.info = describe(file, checked); len(checked.Unsupported) > 0 {
		return fmt.Errorf("%w: %s", ErrUnsupported, strings.Join(checked.Unsupported, "; "))
	} else if len(checked.Faults) > 0 {
		return fmt.Errorf("%w: %s", ErrInvalid, strings.Join(checked.Faults, "; "))
	}
	if m.host, err = tenon.Open("cpu", tenon.WithThreads(1), tenon.WithMemoryLimit(hostBytes), tenon.WithPolicy(tenon.Policy{})); err != nil {
		return err
	}
	return m.build(checked.Graph, files)
}

// Info describes the model.
func (m *Model) Info() Info { return *m.info }

// Close waits for the runs, and frees the weights. The device stays open.
func (m *Model) Close() error {
	m.running.Lock()
	defer m.running.Unlock()
	if m.closed {
		return nil
	}
	m.closed = true
	m.replays.trim(-1)
	if m.feedable != nil {
		m.kept = append(m.kept, m.feedable.kept...)
	}
	for _, t := range m.kept {
		t.Free()
	}
	m.device.Trim()
	if m.host == nil { // The load failed early.
		return nil
	}
	return m.host.Close()
}

// keep makes a tensor last as long as the model.
func (m *Model) keep(s *tenon.Scope, t *tenon.Tensor) *tenon.Tensor {
	s.Keep(t)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.kept = append(m.kept, t)
	return t
}

// Run returns every output, by name. It needs [Info.Inputs], and also takes [Info.Defaults]. Work for shapes that repeat is recorded at
// their second run, and replayed from then on. If memory runs out, it drops the
// recordings and tries once more.
func (m *Model) Run(ctx context.Context, inputs map[string]tenon.Array) (map[string]tenon.Array, error) {
	return m.execute(ctx, inputs, nil)
}

func (m *Model) execute(ctx context.Context, inputs map[string]tenon.Array, profile *profiler) (outputs map[string]tenon.Array, err error) {
	m.running.RLock()
	defer m.running.RUnlock()
	if m.closed {
		return nil, fmt.Errorf("onnx: the model was %w", tenon.ErrFreed)
	}
	for name, a := range inputs {
		if err := a.Check(); err != nil {
			return nil, fmt.Errorf("onnx: %w: %s: %w", ErrInput, name, err)
		}
	}
	if m, err = formFor(m, inputs); err != nil {
		return nil, fmt.Errorf("onnx: %w", err)
	}
	arrays, err := m.checkInputs(inputs)
	if err != nil {
		return nil, fmt.Errorf("onnx: %w: %w", ErrInput, err)
	}
	mayReplay := profile == nil && m.replayBytes > 0
	outputs, err = m.attempt(ctx, arrays, profile, mayReplay)
	if mayReplay && errors.Is(err, tenon.ErrOutOfMemory) { // Recordings only save time, so they give way.
		m.replays.trim(-1)
		return m.attempt(ctx, arrays, nil, false)
	}
	return outputs, err
}

func (m *Model) attempt(ctx context.Context, arrays []tenon.Array, profile *profiler, mayReplay bool) (outputs map[string]tenon.Array, err error) {
	entry := &replay{}
	if mayReplay {
		entry = m.findReplay(ctx, arrays)
		defer m.replays.leave(entry, m.replayBytes)
	}
	err = m.do(ctx, func(r *run) {
		r.profile = profile
		r.setInputs(arrays, r.uploadInputs(arrays))
		r.runFrom(entry)
		outputs = map[string]tenon.Array{}
		r.eachOutput(func(c *call, port Port, v *value) {
			if v.array != nil {
				outputs[port.Name] = tenon.Array{Type: v.dtype, Shape: slices.Clone(v.shape), Data: slices.Clone(v.array.Data)}
			} else {
				outputs[port.Name] = tenon.ToArray(c.Scope, c.tensor(v))
			}
		})
	})
	if err != nil {
		return nil, fmt.Errorf("onnx: %w", err)
	}
	return outputs, nil
}
