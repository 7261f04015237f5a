package nn

import (
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/expr"
)

// This file has what a wrapper for training on many devices, such as package dist's, needs from an optimiser.

// Trained returns the optimiser's parameters, frozen ones too, in the order of [Parameters].
func (t *trainer) Trained() []*tenon.Tensor { return slices.Clone(t.parameters) }

// SetUsed makes later steps treat some parameters as if they had no gradient, and lets the device decide which. The vector
// has a float for each of Trained: 0 to leave that parameter and its state alone, and 1 otherwise. Nil turns this off.
func (t *trainer) SetUsed(used *tenon.Tensor) {
	if used != nil && (!used.Type().IsFloat() || !slices.Equal(used.Shape(), []int{len(t.parameters)})) {
		fail("SetUsed", tenon.ErrShape, "it needs a float for each of the %d parameters, not %v", len(t.parameters), used)
	}
	t.used = used
}

// A Span is the elements of a parameter from Start up to End, counted in the order of its memory; see [Flatten].
type Span struct{ Start, End int }

// Shard makes the optimiser update only one span of each of Trained, and frees the moments of all other elements. Those that
// remain are vectors. Clipping and loss scaling still see whole gradients. It can be called once, before any step is captured.
//
// The caller must fetch the rest of each parameter after each step, so a step is an error unless SetUsed has been called.
// [Load] reads the spans from a whole checkpoint, and [SaveWith] needs [SaveOptions.WholeMoments].
func (t *trainer) Shard(s *tenon.Scope, spans []Span) {
	if t.spans != nil {
		fail("Shard", tenon.ErrArgument, "the optimiser is sharded already")
	} else if len(spans) != len(t.parameters) {
		fail("Shard", tenon.ErrArgument, "it needs a span for each of the %d parameters, not %d", len(t.parameters), len(spans))
	}
	for i, span := range spans {
		if span.Start < 0 || span.Start > span.End || span.End > t.parameters[i].Len() {
			fail("Shard", tenon.ErrShape, "%q has %d elements, and so no span %v", t.names[i], t.parameters[i].Len(), span)
		}
	}
	parts := map[*tenon.Tensor]*tenon.Tensor{} // Nothing changes until all have been made.
	for _, list := range t.moments {
		for i, whole := range list {
			if whole == nil {
				continue
			}
			s.Infer(func(s *tenon.Scope) { parts[whole] = s.Keep(spanOf(s, whole, t.parameters[i], spans[i])) })
		}
	}
	t.spans = slices.Clone(spans)
	for _, list := range t.moments {
		for i, whole := range list {
			list[i] = parts[whole]
			whole.Free()
		}
	}
}

// Moments returns the names in State that belong to one parameter, each with that parameter's index in Trained.
func (t *trainer) Moments() map[string]int {
	positions := map[string]int{}
	for prefix, list := range t.moments {
		for i, moment := range list {
			if moment != nil {
				positions[join(prefix, t.names[i])] = i
			}
		}
	}
	return positions
}

// Flatten returns x's elements as a vector, in the order in which they lie in memory.
// It is a view if that memory has no gaps, as is so for a parameter and for a gradient.
func Flatten(s *tenon.Scope, x *tenon.Tensor) *tenon.Tensor { return flattenAs(s, x, x) }

// flattenAs returns x's elements in the order in which those of another tensor of its shape lie in memory.
func flattenAs(s *tenon.Scope, x, other *tenon.Tensor) *tenon.Tensor {
	strides, order := other.Strides(), []int{0, 1, 2, 3, 4, 5, 6, 7}[:x.Rank()]
	if slices.SortStableFunc(order, func(a, b int) int { return strides[b] - strides[a] }); !slices.IsSorted(order) {
		x = s.Permute(x, order...)
	}
	return s.Reshape(x, x.Len())
}

// spanOf copies a span out of a tensor that has a parameter's shape.
func spanOf(s *tenon.Scope, whole, parameter *tenon.Tensor, span Span) (part *tenon.Tensor) {
	s.Infer(func(s *tenon.Scope) {
		part = s.Return(s.Clone(s.Slice(flattenAs(s, whole, parameter), 0, span.Start, span.End)))
	})
	return part
}

// operands returns what the rule for the i-th gradient of a step reads: that gradient and its parameter, or their spans.
func (st *step) operands(i int) (gradient, parameter *tenon.Tensor) {
	gradient, parameter = st.gradients[i], st.parameters[st.positions[i]]
	if st.spans == nil {
		return gradient, parameter
	}
	s, span := st.s, st.spans[st.positions[i]]
	return s.Slice(Flatten(s, gradient), 0, span.Start, span.End), s.Slice(Flatten(s, parameter), 0, span.Start, span.End)
}

var productProgram = expr.Compile(2, expr.Input(0).Mul(expr.Input(1)))

// applyUsed gives each parameter a proceed of its own. A step in which none is used is not taken.
func (st *step) applyUsed() {
	s := st.s
	if st.factor == nil {
		st.factor = s.Full(st.stateType, 1)
		st.proceed = st.factor
	}
	proceed := st.proceed
	st.proceeds, st.proceed = s.Empty(st.stateType, len(st.parameters)), s.Empty(st.stateType)
	st.add(productProgram, nil, []any{st.used, proceed}, st.proceeds)
	st.add(productProgram, nil, []any{s.Max(st.used), proceed}, st.proceed)
}
