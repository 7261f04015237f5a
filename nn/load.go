package nn

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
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
// Each parameter that is loaded gets the gradient that was saved with it, or none. Leaving out
// the optimiser of a file that has one loads the weights alone, with no gradients.
// Which parameters are frozen does not change. To load a part, see [LoadWith].
func Load(s *tenon.Scope, path string, model any, optimizer Optimizer) error {
	_, err := LoadWith(s, path, model, optimizer, LoadOptions{})
	return err
}

// LoadOptions lets [LoadWith] take part of a file, or fill part of a model. The zero value is as strict as [Load].
type LoadOptions struct {
	// Prefix takes only the stored tensors whose names begin with it, such as "encoder.", and removes it from those names.
	Prefix string
	// Rename then turns each stored name into the model's name for that tensor, or into "" to leave the tensor out.
	// With Prefix or Rename, only weights are loaded, and the optimiser must be nil.
	Rename func(name string) string
	// AllowMissing lets the file lack tensors of the model or the optimiser. They keep their values.
	AllowMissing bool
	// AllowUnused lets the file hold tensors that nothing takes.
	AllowUnused bool
}

// A LoadReport says how a file matched a model. Its lists are sorted, and leave out what [Load] treats as optional.
type LoadReport struct {
	Missing []string // the tensors that the file lacks, by the model's names
	// Unused has the stored tensors that nothing takes, by the file's names, with those that Prefix or Rename left out.
	Unused   []string
	Metadata map[string]string // as it was given to [SaveWith], or as another program wrote it
}

// LoadWith is [Load] with options and a report. Shapes must agree whatever the options are, and a file that fills
// nothing is an error. After an error about missing or unused names, the report still lists them all.
func LoadWith(s *tenon.Scope, path string, model any, optimizer Optimizer, options LoadOptions) (LoadReport, error) {
	if wrapper, ok := optimizer.(Checkpointer); ok {
		return wrapper.LoadCheckpoint(s, path, model, options)
	}
	l := loader{LoadOptions: options, path: path, optimizer: optimizer, withOptimizer: optimizer != nil}
	if l.withOptimizer && l.renames() {
		return LoadReport{}, errors.New("nn: with Prefix or Rename, only weights can be loaded; pass a nil optimiser")
	}
	f, err := safetensors.Open(path)
	if err != nil {
		return LoadReport{}, err
	}
	defer func() { _ = f.Close() }()
	l.file = f
	l.tensors, l.optional = checkpointTensors("Load", model, optimizer)
	if err := l.readContents(); err != nil {
		return LoadReport{}, err
	}
	l.makeStoredMoments(s)
	if err := l.compareNames(); err != nil {
		return l.report, l.misfit("%w", err)
	}
	if err := l.matchLossScale(); err != nil {
		return l.report, err
	}
	s.Infer(func(s *tenon.Scope) { err = l.load(s) })
	return l.report, err
}

// A loader matches a file with the tensors that it is to fill.
type loader struct {
	LoadOptions
	file          *safetensors.File
	path          string
	optimizer     Optimizer
	withOptimizer bool
	tensors       map[string]*tenon.Tensor
	optional      map[string]bool
	report        LoadReport

	moments map[string]momentPlace

	stored       map[string]string // the file's name for each tensor that it offers, by the model's name
	hasGradients bool              // whether its format has them
	lost         map[string]bool   // the names of the parameters whose gradients it lists as lost
	absent       map[string]bool   // the names of the moments that had not been made, which are zeros
}

func (l *loader) renames() bool { return l.Prefix != "" || l.Rename != nil }

func (l *loader) misfit(format string, args ...any) error {
	return fmt.Errorf("nn: %s does not fit: %w", l.path, fmt.Errorf(format, args...))
}

func (l *loader) readContents() error {
	metadata := l.file.Metadata()
	version := cmp.Or(metadata[versionKey], plainVersion)
	if l.hasGradients = version == gradientsVersion; !l.hasGradients && version != plainVersion {
		return fmt.Errorf("nn: %s is a checkpoint of format %s, which needs a newer tenon", l.path, version)
	}
	l.lost, l.absent = map[string]bool{}, map[string]bool{}
	for key, set := range map[string]map[string]bool{lostKey: l.lost, absentKey: l.absent} {
		var names []string
		if err := json.Unmarshal([]byte(cmp.Or(metadata[key], "[]")), &names); err != nil {
			return fmt.Errorf("nn: %s is damaged: %s: %w", l.path, key, err)
		}
		for _, name := range names {
			set[name] = true
		}
	}
	maps.DeleteFunc(metadata, func(key, _ string) bool { return strings.HasPrefix(key, reservedPrefix) })
	l.report.Metadata = metadata
	return l.translateNames()
}

// translateNames works out the model's name for each stored tensor.
func (l *loader) translateNames() error {
	l.stored = map[string]string{}
	for _, stored := range l.file.Names() {
		if l.renames() && l.isTrainingState(stored) {
			continue
		}
		name, taken := strings.CutPrefix(stored, l.Prefix)
		if taken && l.Rename != nil {
			name = l.Rename(name)
			taken = name != ""
		}
		if other, clash := l.stored[name]; taken && clash {
			return l.misfit("Rename turns both %q and %q into %q", other, stored, name)
		} else if taken {
			l.stored[name] = stored
		} else if !l.mayIgnore(stored) {
			l.report.Unused = append(l.report.Unused, stored)
		}
	}
	return nil
}

// isTrainingState reports whether Save wrote a stored tensor for the optimiser, or as a gradient.
func (l *loader) isTrainingState(stored string) bool {
	return strings.HasPrefix(stored, optimizerPrefix) || l.hasGradients && strings.HasPrefix(stored, gradientPrefix)
}

// makeStoredMoments gives the optimiser each moment that the file has. New moments are zeros, so this changes no step.
func (l *loader) makeStoredMoments(s *tenon.Scope) {
	l.moments = momentsOf(l.optimizer)
	for name, place := range l.moments {
		if _, stored := l.stored[name]; stored {
			l.tensors[name] = trainerOf(l.optimizer).moment(s, place.prefix, place.position)
		}
	}
}

func (l *loader) compareNames() error {
	var missing, extra []string
	filled := map[*tenon.Tensor]bool{}
	for name, stored := range l.stored {
		if t := l.tensors[name]; t != nil {
			filled[t] = true
		} else if !l.mayIgnore(stored) {
			extra = append(extra, stored)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(l.tensors)) {
		if !filled[l.tensors[name]] && !l.optional[name] && !l.absent[name] {
			missing = append(missing, name)
		}
	}
	slices.Sort(extra)
	l.report.Missing, l.report.Unused = missing, slices.Sorted(slices.Values(slices.Concat(l.report.Unused, extra)))

	// AdamW's counts of steps go by position, so they cannot be loaded into an optimiser of other parameters.
	ofOptimizer := func(name string) bool { return strings.HasPrefix(name, optimizerPrefix) }
	strict := len(filled) == 0 || slices.ContainsFunc(missing, ofOptimizer) && slices.ContainsFunc(extra, ofOptimizer)
	lacks, exceeds := len(missing) > 0 && (strict || !l.AllowMissing), len(extra) > 0 && (strict || !l.AllowUnused)
	switch {
	case lacks && exceeds:
		return fmt.Errorf("it lacks %s, and has %s instead", someOf(missing), someOf(extra))
	case lacks && l.renames() && len(filled) == 0:
		return fmt.Errorf("it lacks %s, as Prefix or Rename leave out %s", someOf(missing), someOf(l.report.Unused))
	case lacks:
		return fmt.Errorf("it lacks %s", someOf(missing))
	case exceeds:
		return fmt.Errorf("nothing takes its %s", someOf(extra))
	}
	return nil
}

// matchLossScale refuses stored gradients that the optimiser would take at another scale than they have.
func (l *loader) matchLossScale() error {
	const name = optimizerPrefix + "loss_scale"
	if _, scaled := l.stored[name]; l.withOptimizer && l.hasGradients && scaled != (l.tensors[name] != nil) {
		return l.misfit("it holds gradients, and only one of it and the optimiser has a loss scale")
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
	resumes := l.hasGradients && !l.renames() && (l.withOptimizer || !slices.ContainsFunc(l.file.Names(), func(name string) bool {
		return l.tensors[name] == nil && strings.HasPrefix(name, optimizerPrefix)
	}))
	for _, names := range l.namesByTensor() {
		t := l.tensors[names[0]]
		value, err := l.read(s, "", names)
		if err != nil {
			return err
		} else if value == nil && l.absent[names[0]] {
			value = s.Broadcast(s.Zeros(t.Type()), t.Shape()...)
		} else if value == nil {
			continue
		}
		if destinations, sources = append(destinations, t), append(sources, value); !t.IsParameter() {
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
	if t := trainerOf(l.optimizer); t != nil && t.scaler != nil && resumes {
		t.scaler.used = true
	}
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
		stored, found := l.stored[prefix+name]
		if !found || prefix != "" && l.tensors[prefix+name] != nil { // The model may use such a name itself.
			continue
		}
		got, err := l.file.Load(s, stored)
		if place, isMoment := l.moments[name]; isMoment && err == nil && trainerOf(l.optimizer).spans != nil {
			return l.ownPart(s, stored, got, place.position)
		}
		switch {
		case err != nil:
			return nil, err
		case !fits(got, want):
			return nil, l.misfit("%q is %v there, and %v here", stored, got, want)
		case value == nil:
			value, first = got, stored
		case !sameAs(s, want.Type(), got, value):
			return nil, l.misfit("%q and %q differ there, and are one tensor here", first, stored)
		}
	}
	return value, nil
}

// ownPart frees a whole moment, and returns the span of it that a sharded optimiser holds.
func (l *loader) ownPart(s *tenon.Scope, stored string, whole *tenon.Tensor, position int) (*tenon.Tensor, error) {
	defer whole.Free()
	t := trainerOf(l.optimizer)
	if !fits(whole, t.parameters[position]) {
		return nil, l.misfit("%q is %v there, and its parameter is %v here", stored, whole, t.parameters[position])
	}
	return spanOf(s, whole, t.parameters[position], t.spans[position]), nil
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
