// Package onnx runs ONNX models, of opsets 7 to 29, on any device.
//
//	model, err := onnx.Load(dev, "model.onnx")
//	outputs, err := model.Run(ctx, map[string]tenon.Array{"input": tenon.NewArray(pixels, 1, 3, 224, 224)})
//
// Shape arithmetic, control flow and a few operators run on the host; [Inspect] shows which.
// To fine-tune a model, load it with [WithTraining], call [Model.Forward] in a training step, and then [Model.Save].
package onnx

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
	"github.com/tenon/tenon/internal/onnx/lower"
)

// The kinds of error, for errors.Is. An error from running a node matches one of package tenon's kinds, or ErrUnsupported.
var (
	ErrUnsupported = lower.ErrUnsupported            // The model is valid, but needs something that tenon lacks.
	ErrInvalid     = errors.New("not a valid model") // It breaks the rules of ONNX.
	ErrInput       = lower.ErrInput                  // A run's inputs do not fit the model.
	ErrTruncated   = file.ErrTruncated               // A file ends too soon.
)

// A Model is a network with its weights on one device. Any number of goroutines may run it at once.
type Model struct {
	program *lower.Program
	info    *Info

	running sync.RWMutex // Close waits for the runs.
	closed  bool
}

// Load reads a model, with any external data in its folder, and puts its weights
// on the device. If it needs what is not supported, the error lists all of that.
// If a file changes while it is read, Load fails.
func Load(dev *tenon.Device, path string, options ...Option) (*Model, error) {
	defer releaseGarbage(goResidentBytes())
	m := &Model{}
	if err := file.Read(path, m.loader(dev, options)); err != nil {
		return nil, fmt.Errorf("onnx: %s: %w", path, errors.Join(err, m.Close()))
	}
	return m, nil
}

// Parse is [Load] for a model in memory, such as an embedded one. It keeps nothing of data.
func Parse(dev *tenon.Device, data []byte, options ...Option) (*Model, error) {
	defer releaseGarbage(goResidentBytes())
	m := &Model{}
	decoded, err := file.Parse(data)
	if err == nil {
		err = m.loader(dev, options)(decoded, &file.Files{})
	}
	if err != nil {
		return nil, fmt.Errorf("onnx: %w", errors.Join(err, m.Close()))
	}
	return m, nil
}

// loader returns the function that fills a new model from a decoded file. After an error, the model must be closed.
func (m *Model) loader(dev *tenon.Device, options []Option) func(*file.Model, *file.Files) error {
	s := readOptions(options)
	return func(decoded *file.Model, files *file.Files) (err error) {
		if dev == nil {
			return errors.New("the device is nil")
		}
		checked := s.check(decoded)
		if m.info = describe(decoded, checked); len(checked.Unsupported) > 0 {
			return fmt.Errorf("%w: %s", ErrUnsupported, strings.Join(checked.Unsupported, "; "))
		} else if len(checked.Faults) > 0 {
			return fmt.Errorf("%w: %s", ErrInvalid, strings.Join(checked.Faults, "; "))
		}
		if m.program, err = lower.Load(dev, decoded, checked.Graph, files, s.program); err != nil {
			return err
		}
		m.info.Rewrites = newRewrites(m.program.Rewrites())
		return nil
	}
}

// Info describes the model. Its lists and its map are shared, and must not be changed.
func (m *Model) Info() Info { return *m.info }

// Close waits for the runs that are under way, and frees the weights. Later runs fail with
// [tenon.ErrFreed]. The device stays open, and a second Close does nothing.
func (m *Model) Close() error {
	m.running.Lock()
	defer m.running.Unlock()
	if m.closed || m.program == nil {
		return nil
	}
	m.closed = true
	return m.program.Close()
}

// use calls work unless the model is closed, and keeps it open until work returns.
func (m *Model) use(work func(*lower.Program) error) error {
	m.running.RLock()
	defer m.running.RUnlock()
	if m.closed {
		return fmt.Errorf("onnx: the model was %w", tenon.ErrFreed)
	} else if err := work(m.program); err != nil {
		return fmt.Errorf("onnx: %w", err)
	}
	return nil
}

// Run returns every output, by name, in arrays that are the caller's. It needs an array for each of [Info.Inputs],
// may be given any of [Info.Defaults], and changes none. A wrong name, type or shape is an [ErrInput].
//
// The second run with the same shapes is recorded, and later ones replay it. If memory
// runs out, Run drops the recordings and tries once more. An error leaves the model working.
func (m *Model) Run(ctx context.Context, inputs map[string]tenon.Array) (map[string]tenon.Array, error) {
	var outputs map[string]tenon.Array
	err := m.use(func(p *lower.Program) (err error) {
		outputs, err = p.Run(ctx, inputs, nil)
		return err
	})
	return outputs, err
}

// RunInto is [Model.Run] that puts the outputs in the caller's map, and so can reuse memory. If the map has an array
// for an output, and its Data is long enough, the output is written there. Any other output gets new memory.
// So a loop that passes the same map each time allocates its outputs once, and each run overwrites those of the last.
//
// A name that is no output's, or an array that shares memory with an input or with another output, is an [ErrInput].
// After an error the map is as it was, but the arrays' elements may have changed.
func (m *Model) RunInto(ctx context.Context, inputs, outputs map[string]tenon.Array) error {
	return m.use(func(p *lower.Program) error {
		if outputs == nil {
			return fmt.Errorf("%w: the map for the outputs is nil", ErrInput)
		}
		results, err := p.Run(ctx, inputs, outputs)
		maps.Copy(outputs, results)
		return err
	})
}
