package onnx

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/op"
)

// checkInputs returns the inputs in the graph's order. It looks at their types and shapes alone.
func (m *Model) checkInputs(inputs map[string]tenon.Array) (arrays []tenon.Array, err error) {
	for name := range inputs {
		if !slices.ContainsFunc(m.info.Inputs, func(p Port) bool { return p.Name == name }) {
			return nil, fmt.Errorf("the model takes %v, but was given %q", m.info.Inputs, slices.Sorted(maps.Keys(inputs)))
		}
	}
	for _, p := range m.info.Inputs {
		a, given := inputs[p.Name]
		fits := p.Shape == nil || slices.EqualFunc(a.Shape, p.Shape, func(size, want int) bool { return want < 0 || size == want })
		if !given {
			return nil, fmt.Errorf("%v is missing", p)
		} else if !fits || a.Type != p.Type {
			return nil, fmt.Errorf("the model takes %v, not %v", p, a)
		}
		arrays = append(arrays, a)
	}
	return arrays, nil
}

// steersOnHost reports whether an input is small, and sets a shape or a branch.
func (m *Model) steersOnHost(i int, a tenon.Array) bool {
	const mostElements = 2 * op.MaxRank
	return m.graph.inputs[i].steers && len(a.Shape) <= 1 && a.Len() <= mostElements
}

func (r *run) uploadInputs(arrays []tenon.Array) (tensors []*tensor) {
	for i, a := range arrays {
		if !r.steersOnHost(i, a) {
			tensors = append(tensors, r.upload(r.base, a))
		}
	}
	return tensors
}

// setInputs takes a tensor for each input that the host does not keep.
func (r *run) setInputs(arrays []tenon.Array, tensors []*tensor) {
	r.values = make([]*value, r.slots)
	for i, s := range r.graph.inputs {
		v := onHost(arrays[i])
		if !r.steersOnHost(i, arrays[i]) {
			v, tensors = computed(tensors[0]), tensors[1:]
		}
		r.values[s.id], v.refs = v, 1
	}
}
