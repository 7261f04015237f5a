package nn

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/hook"
	"github.com/tenon/tenon/safetensors"
)

// A checkpoint is a safetensors file. The model's tensors have the names that
// Tensors gives, and the optimiser's follow optimizerPrefix.
const (
	optimizerPrefix = "optimizer/"
	versionKey      = "tenon.checkpoint"
	version         = "1"
)

// Save writes a model's tensors and, unless it is nil, an optimiser's state to a
// safetensors file, atomically.
func Save(s *tenon.Scope, path string, model any, optimizer Optimizer) error {
	return safetensors.Save(s, path, checkpointTensors("Save", model, optimizer), map[string]string{versionKey: version})
}

// Load fills a model's tensors and, unless it is nil, an optimiser's state from
// a file that [Save] or PyTorch wrote. Names and shapes must agree, and float
// types are converted. After an error, nothing has changed.
func Load(s *tenon.Scope, path string, model any, optimizer Optimizer) (err error) {
	f, err := safetensors.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	if v := cmp.Or(f.Metadata()[versionKey], version); v != version {
		return fmt.Errorf("nn: %s is a checkpoint of format %s, which needs a newer tenon", path, v)
	}
	tensors := checkpointTensors("Load", model, optimizer)
	names := slices.Sorted(maps.Keys(tensors))
	if err := compareNames(names, f.Names(), optimizer != nil); err != nil {
		return fmt.Errorf("nn: %s does not fit: %w", path, err)
	}
	s.Infer(func(s *tenon.Scope) {
		var destinations, sources []any
		for _, name := range names {
			var loaded *tenon.Tensor
			if loaded, err = f.Load(s, name); err != nil {
				return
			} else if !fits(loaded, tensors[name]) {
				err = fmt.Errorf("nn: %s does not fit: %q is %v there, and %v here", path, name, loaded, tensors[name])
				return
			}
			destinations, sources = append(destinations, tensors[name]), append(sources, loaded)
		}
		hook.CopyAll(s, "nn.Load", destinations, sources, nil)
	})
	return err
}

func fits(got, want *tenon.Tensor) bool {
	return slices.Equal(got.Shape(), want.Shape()) && (got.Type() == want.Type() || got.Type().IsFloat() && want.Type().IsFloat())
}

func checkpointTensors(name string, model any, optimizer Optimizer) map[string]*tenon.Tensor {
	tensors := Tensors(model)
	if len(tensors) == 0 {
		fail(name, tenon.ErrArgument, "the model has no tensors")
	}
	if optimizer != nil {
		for name, t := range optimizer.State() {
			tensors[optimizerPrefix+name] = t
		}
	}
	return tensors
}

// compareNames takes two sorted lists.
func compareNames(want, got []string, withOptimizer bool) error {
	missing := without(want, got)
	extra := slices.DeleteFunc(without(got, want), func(name string) bool {
		return !withOptimizer && strings.HasPrefix(name, optimizerPrefix)
	})
	switch {
	case len(missing) > 0 && len(extra) > 0:
		return fmt.Errorf("it lacks %s, and has %s instead", someOf(missing), someOf(extra))
	case len(missing) > 0:
		return fmt.Errorf("it lacks %s", someOf(missing))
	case len(extra) > 0:
		return fmt.Errorf("nothing takes its %s", someOf(extra))
	}
	return nil
}

func without(names, sorted []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, found := slices.BinarySearch(sorted, name)
		return found
	})
}

func someOf(names []string) string {
	const shown = 4
	if len(names) > shown {
		return fmt.Sprintf("%q and %d more", names[:shown], len(names)-shown)
	}
	return fmt.Sprintf("%q", names)
}
