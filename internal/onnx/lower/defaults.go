package lower

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// A feedable is a model's second form, in which the inputs that have a stored default are real inputs. It serves the runs that feed
// one of them. The first form treats them as constants, and so may fold them away. The two share every constant that both use.
type feedable struct {
	*Program

	// The constants that only this form uses go to the device at its first run. Until then, large ones stay in the model's file.
	own    *constantSet
	inFile map[string]leftInFile // by the stored tensor's name
	path   string
	mu     sync.Mutex
	ready  atomic.Bool
}

type leftInFile struct {
	value       *value
	fingerprint fingerprint
}

// A fingerprint tells arrays apart.
type fingerprint struct {
	description string
	hash        uint64
}

var fingerprintSeed = maphash.MakeSeed()

func fingerprintOf(a *tenon.Array) fingerprint {
	return fingerprint{a.String(), maphash.Bytes(fingerprintSeed, a.Data)}
}

// buildFeedable builds the second form. shared has the constants of the first, which are not on the device yet.
func (b *builder) buildFeedable(checked *ir.Graph, shared *constantSet) error {
	f := &feedable{Program: &Program{
		Settings: b.Settings, device: b.device, host: b.host, replays: b.replays, matrices: b.matrices,
		inputs: slices.Concat(b.inputs, b.optionalInputs), optionalInputs: b.optionalInputs,
	}}
	second := &builder{Program: f.Program, files: b.files, stored: b.stored, trained: b.trained, values: b.values}
	if err := second.buildMain(checked, slices.Concat(checked.Inputs, checked.Defaults)); err != nil {
		return err
	}
	shareFolded(f.graph, shared, b.storedValues())
	used, read := usedConstants(f.graph), f.graph.slotsRead()
	f.defaults = make([]*value, len(f.inputs))
	for i, p := range checked.Defaults {
		at := len(checked.Inputs) + i
		if s := f.graph.inputs[at]; !read[s] {
			f.defaults[at] = &value{constant: true}
		} else if stored, err := b.readStored(p.Value.Stored); err != nil {
			return err
		} else {
			f.defaults[at] = b.valueOf(stored)
			used.add(f.defaults[at], s.steers)
		}
	}
	f.own = &constantSet{hostReads: map[*value]bool{}}
	for _, v := range used.values {
		if shared.has(v) {
			shared.add(v, used.hostReads[v])
		} else {
			f.own.add(v, used.hostReads[v])
		}
	}
	b.feedable = f
	return f.setAside(checked, b.storedValues(), b.files.Path())
}

// slotsRead returns the slots that a node or an output of the graph needs.
func (g *graph) slotsRead() map[*slot]bool {
	read := map[*slot]bool{}
	for _, s := range (&node{bodies: map[string]*graph{"": g}}).reads() {
		read[s] = true
	}
	return read
}

// shareFolded makes a graph use the first form's constant wherever it has computed an equal one.
func shareFolded(g *graph, shared *constantSet, stored map[*file.Tensor]*value) {
	replacement, folded := map[*value]*value{}, map[fingerprint]*value{}
	for _, v := range stored {
		replacement[v] = v
	}
	for _, v := range shared.values {
		if replacement[v] == nil {
			folded[fingerprintOf(v.array)] = v
		}
	}
	g.eachConstant(func(s *slot, _ bool) {
		v := s.constant
		if replacement[v] == nil {
			replacement[v] = v
			if twin := folded[fingerprintOf(v.array)]; twin != nil && bytes.Equal(twin.array.Data, v.array.Data) {
				replacement[v], replacement[twin] = twin, twin
			}
		}
		s.constant = replacement[v]
	})
}

// setAside copies the form's own constants out of the files, the smallest first. Past a budget, it drops those that it can read again.
func (f *feedable) setAside(checked *ir.Graph, stored map[*file.Tensor]*value, path string) (err error) {
	budget, names := 16<<20, map[*value]string{}
	if path != "" {
		for _, t := range checked.Stored {
			names[stored[t]] = t.Name
		}
		f.path, err = filepath.Abs(path)
	}
	f.inFile = map[string]leftInFile{}
	bySize := func(a, b *value) int { return cmp.Compare(len(a.array.Data), len(b.array.Data)) }
	for _, v := range slices.SortedStableFunc(slices.Values(f.own.values), bySize) {
		if budget -= len(v.array.Data); budget < 0 && names[v] != "" {
			f.inFile[names[v]], v.array = leftInFile{v, fingerprintOf(v.array)}, nil
		} else {
			v.array.Data = bytes.Clone(v.array.Data)
		}
	}
	return err
}

// formFor returns the form of the model that takes these inputs.
func formFor[T any](p *Program, inputs map[string]T) (*Program, error) {
	f := p.feedable
	if f == nil || len(inputs) <= len(p.inputs) { // Where there are too few, the first form says which is missing.
		return p, nil
	}
	if !f.ready.Load() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if err := f.prepare(); err != nil {
			return nil, fmt.Errorf("feeding an input that has a default: %w", err)
		}
		f.ready.Store(true)
	}
	return f.Program, nil
}

// prepare puts the form's own constants on the device.
func (f *feedable) prepare() error {
	if len(f.inFile) > 0 {
		if err := file.Read(f.path, f.readAgain); err != nil {
			return fmt.Errorf("weights that were folded at load must be read from %s again: %w", f.path, err)
		}
	}
	return f.uploadConstants(f.own)
}

func (f *feedable) readAgain(decoded *file.Model, files *file.Files) error {
	for _, t := range decoded.Graph.Initializers {
		left, wanted := f.inFile[t.Name]
		if !wanted {
			continue
		}
		a, err := t.Array(files.External)
		if err != nil {
			return err
		}
		if a.Data = bytes.Clone(a.Data); fingerprintOf(&a) == left.fingerprint {
			left.value.array = &a
			delete(f.inFile, t.Name)
		}
	}
	if len(f.inFile) > 0 {
		return errors.New("the file has changed since, so load the model again")
	}
	return nil
}
