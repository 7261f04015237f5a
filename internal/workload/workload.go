// Package workload holds the benchmarks. Each goes through the public API, on
// random data, and is checked against float64 at its own size.
//
// To add one, add a row to table.go, and its floor and peers to bench/rows.py.
// A new kind of work is a type that implements [Problem].
package workload

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/nn"
)

// A Workload is one row of the benchmarks.
type Workload struct {
	Name    string
	Problem Problem
}

// A Problem is a kind of work with its sizes. Its JSON form tells the peers what to run.
type Problem interface {
	fmt.Stringer
	prepare(src *source) *Trial
}

// A Trial is a workload with its operands, which live as long as the scope that prepared it.
type Trial struct {
	// run does the work once, and returns what is to be freed, or nil. Turns count
	// from 0 in each sample, and pick the inputs.
	run func(s *tenon.Scope, turn int) *tenon.Tensor
	// ahead, unless nil, does the untimed work that so many runs need first.
	ahead func(s *tenon.Scope, runs int)
	// mostRuns bounds the runs in a sample, unless it is 0.
	mostRuns int
	// repeats, unless 0, is how many times a run does the work.
	repeats int
	// check does the work and compares it with the reference. It comes before any run.
	check func(s *tenon.Scope, a *Accuracy)
	// kept and graph, unless nil, outlive the scope.
	kept  []*tenon.Tensor
	graph *tenon.Graph
}

// rotate returns a trial whose run replays work on each of so many sets of inputs,
// so that a short kernel does not wait for the host. With none, a run calls work on set 0.
func rotate(s *tenon.Scope, sets int, work func(s *tenon.Scope, set int) *tenon.Tensor, check func(*tenon.Scope, *Accuracy)) *Trial {
	if sets == 0 {
		return &Trial{check: check, run: func(s *tenon.Scope, _ int) *tenon.Tensor { return work(s, 0) }}
	}
	graph := s.Capture(func(s *tenon.Scope, _ ...*tenon.Tensor) []*tenon.Tensor {
		for set := range sets {
			work(s, set).Free()
		}
		return nil
	})
	return &Trial{check: check, repeats: sets, graph: graph, run: func(s *tenon.Scope, _ int) *tenon.Tensor {
		s.Replay(graph)
		return nil
	}}
}

// Prepare makes the operands in s.
func (w Workload) Prepare(s *tenon.Scope) *Trial {
	return w.PrepareWrapped(s, func(_ any, optimizer nn.Optimizer) nn.Optimizer { return optimizer })
}

// PrepareWrapped is Prepare in which train-mnist and train-transformer take their steps through a wrapper round the optimiser.
func (w Workload) PrepareWrapped(s *tenon.Scope, wrap func(model any, optimizer nn.Optimizer) nn.Optimizer) *Trial {
	src := newSource(s)
	src.wrap = wrap
	t := w.Problem.prepare(src)
	t.kept = src.kept
	return t
}

// Free releases the constants and the graph of a product or a convolution.
func (t *Trial) Free() {
	if t.graph != nil {
		t.graph.Free()
	}
	for _, x := range t.kept {
		x.Free()
	}
}

// Check does the work and compares it with the reference. Call it before the other methods.
func (t *Trial) Check(s *tenon.Scope) (a Accuracy) {
	s.Nested(func(s *tenon.Scope) { t.check(s, &a) })
	return a
}

// Calls does the work once, and returns the plans that ran.
func (t *Trial) Calls(s *tenon.Scope) (calls []tenon.Call) {
	s.Nested(func(s *tenon.Scope) {
		if t.ahead != nil {
			t.ahead(s, 1)
		}
		calls = s.Trace(func() { t.run(s, 0) })
	})
	return calls
}

// Algorithms names the algorithms of some calls, each once, with their families if there are several.
func Algorithms(calls []tenon.Call) string {
	mixed := slices.ContainsFunc(calls, func(c tenon.Call) bool { return c.Family != calls[0].Family })
	var names []string
	for _, c := range calls {
		name := c.Algorithm
		if mixed {
			name = c.Family + ":" + name
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

// Select returns the rows of a device, "cpu" or a GPU, that match any of the
// patterns, or all rows without one. A pattern is a name, or else a shell
// pattern, or else a regular expression that matches a part of a name.
func Select(device string, patterns ...string) ([]Workload, error) {
	rows := gpuRows
	if device == "cpu" {
		rows = cpuRows
	}
	var names, chosen []string
	for _, w := range rows {
		names = append(names, w.Name)
	}
	for _, pattern := range patterns {
		found := matches(names, pattern)
		if len(found) == 0 {
			return nil, fmt.Errorf("no workload on %s matches %q; there are:\n  %s", device, pattern, strings.Join(names, "\n  "))
		}
		chosen = append(chosen, found...)
	}
	return slices.DeleteFunc(slices.Clone(rows), func(w Workload) bool {
		return len(patterns) > 0 && !slices.Contains(chosen, w.Name)
	}), nil
}

func matches(names []string, pattern string) []string {
	found := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		ok, _ := path.Match(pattern, name) // A malformed pattern matches nothing.
		return !ok
	})
	if expression, err := regexp.Compile(pattern); len(found) == 0 && err == nil {
		return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !expression.MatchString(name) })
	}
	return found
}
