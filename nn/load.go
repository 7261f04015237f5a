package nn

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/hook"
	"github.com/tenon/tenon/safetensors"
)

// Load fills a model's tensors and, unless it is nil, an optimiser's state from
// a file that [Save] or PyTorch wrote. After an error, nothing has changed.
//
// Names and shapes must agree, and float types are converted. A shared tensor
// needs only one of its names. The file may lack a Dropout's state, a
// BatchNorm's count of batches, and whatever else is optional; see [Tensors].
//
// Each parameter gets the gradient that was saved with it, or none. Leaving out
// the optimiser of a file that has one loads the weights alone, with no gradients.
func Load(s *tenon.Scope, path string, model any, optimizer Optimizer) (err error) {
	f, err := safetensors.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	l := loader{file: f, path: path, withOptimizer: optimizer != nil}
	l.tensors, l.optional = checkpointTensors("Load", model, optimizer)
	if err := l.readContents(); err != nil {
		return err
	} else if err := l.compareNames(); err != nil {
		return l.misfit("%w", err)
	}
	s.Infer(func(s *tenon.Scope) { err = l.load(s) })
	return err
}

// A loader matches a file with the tensors that it is to fill.
type loader struct {
	file          *safetensors.File
	path          string
	withOptimizer bool
	tensors       map[string]*tenon.Tensor
	optional      map[string]bool

	stored       map[string]bool // the names of the file's tensors
	hasGradients bool            // whether its format has them
	lost         map[string]bool // the names of the parameters whose gradients it lists as lost
}

func (l *loader) misfit(format string, args ...any) error {
	return fmt.Errorf("nn: %s does not fit: %w", l.path, fmt.Errorf(format, args...))
}

func (l *loader) readContents() error {
	metadata := l.file.Metadata()
	version := cmp.Or(metadata[versionKey], plainVersion)
	if l.hasGradients = version == gradientsVersion; !l.hasGradients && version != plainVersion {
		return fmt.Errorf("nn: %s is a checkpoint of format %s, which needs a newer tenon", l.path, version)
	}
	var lost []string
	if err := json.Unmarshal([]byte(cmp.Or(metadata[lostKey], "[]")), &lost); err != nil {
		return fmt.Errorf("nn: %s is damaged: %s: %w", l.path, lostKey, err)
	}
	l.stored, l.lost = setOf(l.file.Names()), setOf(lost)
	return nil
}

func setOf(names []string) map[string]bool {
	set := map[string]bool{}
	for _, name := range names {
		set[name] = true
	}
	return set
}

func (l *loader) compareNames() error {
	var missing, extra []string
	filled := map[*tenon.Tensor]bool{}
	for _, name := range l.file.Names() {
		if t := l.tensors[name]; t != nil {
			filled[t] = true
		} else if !l.mayIgnore(name) {
			extra = append(extra, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(l.tensors)) {
		if !filled[l.tensors[name]] && !l.optional[name] {
			missing = append(missing, name)
		}
	}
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

// mayIgnore reports whether a stored tensor needs no place of its own in the model.
func (l *loader) mayIgnore(name string) bool {
	last := name[strings.LastIndexByte(name, '.')+1:]
	dtype, shape := l.file.Describe(name)
	isDropoutState := last == "state" && dtype == tenon.Uint64 && slices.Equal(shape, []int{2})
	return last == "num_batches_tracked" || l.hasGradients && strings.HasPrefix(name, gradientPrefix) ||
		!l.withOptimizer && (isDropoutState || strings.HasPrefix(name, optimizerPrefix))
}

// load reads everything before it changes anything.
func (l *loader) load(s *tenon.Scope) error {
	var destinations, sources []any
	var gradients []hook.Gradient
	resumes := l.hasGradients && (l.withOptimizer || !slices.ContainsFunc(l.file.Names(), func(name string) bool {
		return l.tensors[name] == nil && strings.HasPrefix(name, optimizerPrefix)
	}))
	for _, names := range l.namesByTensor() {
		t := l.tensors[names[0]]
		value, err := l.read(s, "", names)
		if err != nil {
			return err
		} else if value != nil {
			destinations, sources = append(destinations, t), append(sources, value)
		}
		if !t.IsParameter() {
			continue
		}
		g := hook.Gradient{Parameter: t}
		if resumes {
			if value, err = l.read(s, gradientPrefix, names); err != nil {
				return err
			} else if g.Lost = slices.ContainsFunc(names, func(name string) bool { return l.lost[name] }); value != nil && !g.Lost {
				g.Value = value
			}
		}
		gradients = append(gradients, g)
	}
	hook.CopyAll(s, "nn.Load", destinations, sources, gradients)
	return nil
}

// namesByTensor returns the names of each tensor, of which a shared one has several.
func (l *loader) namesByTensor() (groups [][]string) {
	places := map[*tenon.Tensor]int{}
	for _, name := range slices.Sorted(maps.Keys(l.tensors)) {
		if place, seen := places[l.tensors[name]]; seen {
			groups[place] = append(groups[place], name)
		} else {
			places[l.tensors[name]], groups = len(groups), append(groups, []string{name})
		}
	}
	return groups
}

// read returns what the file holds under a prefix and the names of one tensor, or nil if it holds nothing.
func (l *loader) read(s *tenon.Scope, prefix string, names []string) (value *tenon.Tensor, err error) {
	want, first := l.tensors[names[0]], ""
	for _, name := range names {
		if name = prefix + name; !l.stored[name] || prefix != "" && l.tensors[name] != nil { // The model may use such a name itself.
			continue
		}
		got, err := l.file.Load(s, name)
		switch {
		case err != nil:
			return nil, err
		case !fits(got, want):
			return nil, l.misfit("%q is %v there, and %v here", name, got, want)
		case value == nil:
			value, first = got, name
		case !sameAs(s, want.Type(), got, value):
			return nil, l.misfit("%q and %q differ there, and are one tensor here", first, name)
		}
	}
	return value, nil
}

func fits(got, want *tenon.Tensor) bool {
	return slices.Equal(got.Shape(), want.Shape()) && (got.Type() == want.Type() || got.Type().IsFloat() && want.Type().IsFloat())
}

// sameAs reports whether two tensors have the same bits once they are of the type t.
func sameAs(s *tenon.Scope, t tenon.DType, a, b *tenon.Tensor) (same bool) {
	s.Infer(func(s *tenon.Scope) {
		same = bytes.Equal(tenon.ToArray(s, s.Cast(a, t)).Data, tenon.ToArray(s, s.Cast(b, t)).Data)
	})
	return same
}

func someOf(names []string) string {
	const shown = 4
	if len(names) > shown {
		return fmt.Sprintf("%q and %d more", names[:shown], len(names)-shown)
	}
	return fmt.Sprintf("%q", names)
}
