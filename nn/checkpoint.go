package nn

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/hook"
	"github.com/tenon/tenon/safetensors"
)

// A checkpoint is a safetensors file. The model's tensors have the names that
// Tensors gives, and the optimiser's follow optimizerPrefix. That is format 1.
//
// Format 2 adds the gradients that no step has used yet, each under
// gradientPrefix and its parameter's name. The metadata under lostKey lists, in
// JSON, the parameters whose gradients a failed replay has lost.
//
// In either format, the metadata under absentKey lists, in JSON, the moments that the optimiser had not made,
// as their parameters were frozen. Keys that do not begin with reservedPrefix are the user's.
const (
	optimizerPrefix = "optimizer/"
	gradientPrefix  = "gradient/"
	reservedPrefix  = "tenon."
	absentKey       = "tenon.absent_moments"
	versionKey      = "tenon.checkpoint"
	lostKey         = "tenon.lost_gradients"

	plainVersion, gradientsVersion = "1", "2"
)

// Save writes a model's tensors and, unless it is nil, an optimiser's state to a
// file, as [safetensors.Save] does. Between a Backward and the next step, it writes
// the gradients too. For the weights alone, give [Tensors] to [safetensors.Save].
func Save(s *tenon.Scope, path string, model any, optimizer Optimizer) error {
	return SaveWith(s, path, model, optimizer, SaveOptions{})
}

// SaveOptions adds to what [Save] writes.
type SaveOptions struct {
	// Metadata is any UTF-8 text, such as the epoch. [LoadWith] returns it. No key may begin with "tenon.".
	Metadata map[string]string
	// WholeMoments has the moments of a sharded optimiser, put together from all its shards, by their names in its State.
	WholeMoments map[string]tenon.Array
}

// A Checkpointer is an optimiser that wraps another, and to which [Save] and [Load] hand their calls.
// Its methods call [SaveWith] and [LoadWith] with the optimiser inside it.
type Checkpointer interface {
	Optimizer
	SaveCheckpoint(s *tenon.Scope, path string, model any, options SaveOptions) error
	LoadCheckpoint(s *tenon.Scope, path string, model any, options LoadOptions) (LoadReport, error)
}

// SaveWith is [Save] with options.
func SaveWith(s *tenon.Scope, path string, model any, optimizer Optimizer, options SaveOptions) (err error) {
	if wrapper, ok := optimizer.(Checkpointer); ok {
		return wrapper.SaveCheckpoint(s, path, model, options)
	}
	tensors, _ := checkpointTensors("Save", model, optimizer)
	metadata := map[string]string{versionKey: plainVersion}
	for key, value := range options.Metadata {
		if strings.HasPrefix(key, reservedPrefix) {
			return fmt.Errorf("nn: the metadata has the key %q, but those that begin with %q are reserved", key, reservedPrefix)
		}
		metadata[key] = value
	}
	var absent []string
	for name := range momentsOf(optimizer) {
		if tensors[name] == nil {
			absent = append(absent, name)
		}
	}
	if slices.Sort(absent); absent != nil {
		metadata[absentKey] = encodeNames(absent)
	}
	s.Infer(func(s *tenon.Scope) {
		var lost []string
		names, parameters := namedParameters(model)
		for i, p := range parameters {
			switch g := hook.GradientOf(s, p); {
			case g.Lost:
				lost = append(lost, names[i])
			case g.Value != nil:
				addTensor("Save", tensors, gradientPrefix+names[i], g.Value.(*tenon.Tensor))
				metadata[versionKey] = gradientsVersion
			}
		}
		if lost != nil {
			metadata[versionKey], metadata[lostKey] = gradientsVersion, encodeNames(lost)
		}
		if t := trainerOf(optimizer); t != nil && t.spans != nil {
			err = t.saveSharded(s, path, tensors, options.WholeMoments, metadata)
		} else {
			err = safetensors.Save(s, path, tensors, metadata)
		}
	})
	return err
}

// saveSharded writes whole moments in place of the optimiser's own parts of them.
func (t *trainer) saveSharded(s *tenon.Scope, path string, tensors map[string]*tenon.Tensor, whole map[string]tenon.Array, metadata map[string]string) error {
	arrays := map[string]tenon.Array{}
	for name, position := range t.Moments() {
		if whole[name].Type != t.stateType || !slices.Equal(whole[name].Shape, t.parameters[position].Shape()) {
			return fmt.Errorf("nn: the optimiser is sharded, and has only a part of %q; save with its wrapper, on every rank", name)
		}
		arrays[optimizerPrefix+name] = whole[name]
	}
	for name, tensor := range tensors {
		if _, isMoment := arrays[name]; !isMoment {
			arrays[name] = tenon.ToArray(s, tensor)
		}
	}
	return safetensors.SaveArrays(path, arrays, metadata)
}

func encodeNames(names []string) string {
	text, _ := json.Marshal(names) // Strings always encode.
	return string(text)
}

// trainerOf returns the shared part of one of this package's optimisers, or nil for any other.
func trainerOf(optimizer Optimizer) *trainer {
	if own, ok := optimizer.(interface{ shared() *trainer }); ok {
		return own.shared()
	}
	return nil
}

func (t *trainer) shared() *trainer { return t }

// A momentPlace says where an optimiser keeps a moment.
type momentPlace struct {
	prefix   string
	position int
}

// momentsOf returns every moment that an optimiser has or may make, by its name in a checkpoint.
func momentsOf(optimizer Optimizer) map[string]momentPlace {
	places := map[string]momentPlace{}
	if t := trainerOf(optimizer); t != nil {
		for prefix := range t.moments {
			for i, name := range t.names {
				places[optimizerPrefix+join(prefix, name)] = momentPlace{prefix, i}
			}
		}
	}
	return places
}

// checkpointTensors returns the tensors of a model and an optimiser, and which of them a file may lack, by name.
func checkpointTensors(caller string, model any, optimizer Optimizer) (tensors map[string]*tenon.Tensor, optional map[string]bool) {
	w := walkModel(model)
	if len(w.found) == 0 {
		fail(caller, tenon.ErrArgument, "the model has no tensors")
	}
	if optimizer != nil {
		for name, t := range optimizer.State() {
			addTensor(caller, w.found, optimizerPrefix+name, t)
		}
	}
	return w.found, w.optional
}

func addTensor(caller string, tensors map[string]*tenon.Tensor, name string, t *tenon.Tensor) {
	if tensors[name] != nil {
		fail(caller, tenon.ErrArgument, "the model has a tensor called %q, and a checkpoint needs that name; give it an `nn` tag", name)
	}
	tensors[name] = t
}
