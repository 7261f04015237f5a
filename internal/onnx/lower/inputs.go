package lower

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
func (p *Program) checkInputs(inputs map[string]tenon.Array) ([]tenon.Array, error) {
	arrays, known := make([]tenon.Array, len(p.inputs)), 0
	var first error
	for i, port := range p.inputs {
		a, given := inputs[port.Name]
		fits := port.Sizes() == nil || slices.EqualFunc(a.Shape, port.Shape, func(size, want int) bool { return want < 0 || size == want })
		if arrays[i] = a; given {
			known++
		}
		switch {
		case !given && p.defaults != nil && p.defaults[i] != nil:
			arrays[i] = notFed
		case first != nil:
		case !given:
			first = fmt.Errorf("%v is missing", port)
		case !fits || a.Type != port.Type.DType():
			first = fmt.Errorf("the model takes %v, not %v", port, a)
		}
	}
	if known < len(inputs) && !p.takesAll(inputs) {
		return nil, fmt.Errorf("the model takes %v, but was given %q", p.inputs, slices.Sorted(maps.Keys(inputs)))
	}
	return arrays, first
}

// takesAll reports whether every name is that of an input, with or without a default.
func (p *Program) takesAll(inputs map[string]tenon.Array) bool {
	others := maps.Clone(inputs)
	for _, port := range slices.Concat(p.inputs, p.optionalInputs) {
		delete(others, port.Name)
	}
	return len(others) == 0
}

// steersOnHost reports whether an input needs no tensor from the caller: it is not fed, or it is small and sets a shape or a branch.
func (p *Program) steersOnHost(i int, a tenon.Array) bool {
	const mostElements = 2 * op.MaxRank
	return !isFed(a) || p.graph.inputs[i].steers && len(a.Shape) <= 1 && a.Len() <= mostElements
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
	for i, a := range arrays {
		var t *tensor
		if !r.steersOnHost(i, a) {
			t, tensors = tensors[0], tensors[1:]
		}
		r.setInput(i, a, t)
	}
}

// setInput gives an input its tensor or, if that is nil, its array or its default.
func (r *run) setInput(i int, a tenon.Array, t *tensor) {
	id := r.graph.inputs[i].id
	if !isFed(a) {
		r.values[id] = r.defaults[i]
		return
	}
	v := onHost(a)
	if t != nil {
		v = computed(t)
	}
	r.values[id], v.refs = v, 1
}
