package onnx

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/op"
)

// notFed stands for an input that keeps its default. No real array has its shape, so a replay's key tells the two apart.
var notFed = tenon.Array{Shape: []int{-1}}

func isFed(a tenon.Array) bool { return a.Type != 0 }

// checkInputs returns the inputs in the graph's order. It looks at their types and shapes alone.
func (m *Model) checkInputs(inputs map[string]tenon.Array) ([]tenon.Array, error) {
	arrays, known := make([]tenon.Array, len(m.info.Inputs)), 0
	var first error
	for i, p := range m.info.Inputs {
		a, given := inputs[p.Name]
		fits := p.Shape == nil || slices.EqualFunc(a.Shape, p.Shape, func(size, want int) bool { return want < 0 || size == want })
		if arrays[i] = a; given {
			known++
		}
		switch {
		case !given && m.defaults != nil && m.defaults[i] != nil:
			arrays[i] = notFed
		case first != nil:
		case !given:
			first = fmt.Errorf("%v is missing", p)
		case !fits || a.Type != p.Type:
			first = fmt.Errorf("the model takes %v, not %v", p, a)
		}
	}
	if known < len(inputs) && !m.takesAll(inputs) {
		return nil, fmt.Errorf("the model takes %v, but was given %q", m.info.Inputs, slices.Sorted(maps.Keys(inputs)))
	}
	return arrays, first
}

// takesAll reports whether every name is that of an input, with or without a default.
func (m *Model) takesAll(inputs map[string]tenon.Array) bool {
	others := maps.Clone(inputs)
	for _, p := range slices.Concat(m.info.Inputs, m.info.Defaults) {
		delete(others, p.Name)
	}
	return len(others) == 0
}

// steersOnHost reports whether an input needs no tensor from the caller: it is not fed, or it is small and sets a shape or a branch.
func (m *Model) steersOnHost(i int, a tenon.Array) bool {
	const mostElements = 2 * op.MaxRank
	return !isFed(a) || m.graph.inputs[i].steers && len(a.Shape) <= 1 && a.Len() <= mostElements
}

func (r *run) uploadInputs(arrays []tenon.Array) (tensors []*tensor) {
	for i, a := range arrays {
		if !r.steersOnHost(i, a) {
			tensors = append(tensors, tenon.Constant(r.base, a))
		}
	}
	return tensors
}

// setInputs takes a tensor for each input that the host does not keep.
func (r *run) setInputs(arrays []tenon.Array, tensors []*tensor) {
	r.values = make([]*value, r.slots)
	for i, s := range r.graph.inputs {
		if !isFed(arrays[i]) {
			r.values[s.id] = r.defaults[i]
			continue
		}
		v := onHost(arrays[i])
		if !r.steersOnHost(i, arrays[i]) {
			v, tensors = computed(tensors[0]), tensors[1:]
		}
		r.values[s.id], v.refs = v, 1
	}
}
