package tenon

import (
	"cmp"
	"slices"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// An unrolling is a recurrent layer's passes over one input. The whole of it is one node on the tape.
type unrolling struct {
	Type                 op.DType
	form                 cellForm
	stages               []stage
	scalars              []float64
	steps, batch, hidden int
	reverse              bool

	// These are [Steps, Batch, ...]: the gates before their activations, the input's share of a GRU's n, and which steps exist.
	gates, candidates, live *Tensor
	// These are [Steps+1, Batch, Hidden], with the states between the steps. Without a backward pass, all the cells are the same memory.
	hiddens, cells *Tensor
	peepholes      *Tensor
	// By stage, these are the state's weights, transposed, and its biases.
	weights, biases []*Tensor
}

// A cursor is a view of one step of a tensor. Moving it allocates nothing.
type cursor struct {
	*Tensor
	first, stride int // in bytes
}

// newCursor views one position at a time of t's first axis, which a matrix is taken to lack. t may be nil.
func newCursor(t *Tensor) cursor {
	if t == nil {
		return cursor{}
	}
	c := cursor{Tensor: t.unowned(), first: t.offset}
	if l := &t.layout; l.Rank == 3 {
		c.layout = op.Layout{Type: l.Type, Rank: 2, Shape: op.Dims{l.Shape[1], l.Shape[2]}, Strides: op.Dims{l.Strides[1], l.Strides[2]}}
		c.stride = l.Strides[0] * l.Type.Size()
	}
	return c
}

// gatesOf returns a view of some of the gates, which lie along t's last axis, or nil if t is.
func (u *unrolling) gatesOf(s *Scope, t *Tensor, first, end int) *Tensor {
	if t == nil {
		return nil
	}
	return s.slice(t, t.Rank()-1, first*u.hidden, end*u.hidden, 1)
}

// around returns the states before and after each step.
func (u *unrolling) around(s *Scope, states *Tensor) (before, after *Tensor) {
	if states == nil {
		return nil, nil
	}
	before, after = s.slice(states, 0, 0, u.steps, 1), s.slice(states, 0, 1, u.steps+1, 1)
	if u.reverse {
		return after, before
	}
	return before, after
}

// stateAtEnd returns the first or the last state, as [Batch, Hidden].
func (u *unrolling) stateAtEnd(s *Scope, states *Tensor, last bool) *Tensor {
	at := 0
	if last != u.reverse {
		at = u.steps
	}
	return s.alias(s.slice(states, 0, at, at+1, 1), op.Dense(states.layout.Type, u.batch, u.hidden))
}

// valueSlots returns a tensor for each slot that holds a value of the forward pass.
func (u *unrolling) valueSlots(s *Scope) (slots [slotCount]*Tensor) {
	slots[slotGate+3], slots[slotLive] = u.candidates, u.live
	for gate := range len(u.form.order) {
		slots[slotGate+gate] = u.gatesOf(s, u.gates, gate, gate+1)
	}
	for i := range 3 {
		slots[slotPeephole+i] = u.gatesOf(s, u.peepholes, i, i+1)
	}
	slots[slotHidden], slots[slotNextHidden] = u.around(s, u.hiddens)
	slots[slotCell], slots[slotNextCell] = u.around(s, u.cells)
	return slots
}

// walk moves cursors through the steps, and calls step at each. The cursors are those of the slots, and then one on each stage's part of gates.
func (u *unrolling) walk(s *Scope, slots [slotCount]*Tensor, gates *Tensor, descending bool, step func(at []cursor)) {
	var cursors []cursor
	for _, t := range slots {
		cursors = append(cursors, newCursor(t))
	}
	for _, stage := range u.stages {
		cursors = append(cursors, newCursor(u.gatesOf(s, gates, stage.firstGate, stage.endGate)))
	}
	for t := 0; t < u.steps && gates.Len() > 0; t++ {
		position := t
		if descending {
			position = u.steps - 1 - t
		}
		for _, c := range cursors {
			if c.Tensor != nil {
				c.offset = c.first + position*c.stride
			}
		}
		if step(cursors); s.run.isCancelled() {
			s.failCancelled()
		}
	}
}

func (u *unrolling) runKernel(s *Scope, k cellKernel, at []cursor) {
	var operands [op.MaxOperands]*Tensor
	for i, slot := range k.slots {
		operands[i] = at[slot].Tensor
	}
	s.runMap(k.program, u.scalars, operands[:len(k.slots)]...)
}

// forward returns the outputs and the last states. It adds the state's share to inputGates in place.
func (u *unrolling) forward(s *Scope, inputGates, live *Tensor, r *Recurrence) []*Tensor {
	bias := r.StateBias
	if bias != nil {
		bias = s.contiguous(bias)
	}
	for _, stage := range u.stages {
		u.weights = append(u.weights, u.gatesOf(s, s.transposeLast(r.StateWeight), stage.firstGate, stage.endGate))
		u.biases = append(u.biases, u.gatesOf(s, bias, stage.firstGate, stage.endGate))
	}
	inputs := slices.Concat([]*Tensor{inputGates, r.Hidden, r.Cell, r.Peepholes}, u.weights, u.biases)
	if u.live = live; r.Peepholes != nil {
		u.peepholes = s.alias(r.Peepholes, r.Peepholes.layout)
	}
	training := s.tracks(inputs...)
	firstState := u.prepare(s, inputGates, r, training)
	products := make([]product, len(u.stages))
	for i, w := range u.weights {
		products[i] = product{b: w, bias: u.biases[i], alpha: 1, constB: s.isConstant(w, s.tracks(w))}
		products[i].Accumulate, products[i].HasBias = true, bias != nil
	}
	slots := u.valueSlots(s)
	u.walk(s, slots, u.gates, u.reverse, func(at []cursor) {
		if firstState != nil {
			at = slices.Clone(at)
			at[slotHidden].Tensor, at[slotCell].Tensor, firstState = cmp.Or(firstState[0], at[slotHidden].Tensor), cmp.Or(firstState[1], at[slotCell].Tensor), nil
		}
		for i, stage := range u.stages {
			products[i].a, products[i].c = at[stage.source].Tensor, at[slotCount+i].Tensor
			s.runProduct(&products[i])
			u.runKernel(s, stage.forward, at)
		}
	})
	state := op.Dense(u.Type, u.batch, u.hidden)
	results := []*Tensor{slots[slotNextHidden], s.copyOf(u.stateAtEnd(s, u.hiddens, true), state)}
	if live != nil {
		results[0] = s.elementwise(maskProgram, nil, u.Type, results[0], live)
	}
	if u.form.kind == lstmCell {
		cell := u.stateAtEnd(s, u.cells, true)
		if training || u.Type.IsHalf() {
			cell = s.copyOf(cell, state)
		}
		results = append(results, cell)
	}
	if n, setBackward := s.trackAll(results, inputs); n != nil {
		for _, t := range []**Tensor{&u.gates, &u.candidates, &u.live, &u.hiddens, &u.cells, &u.peepholes} {
			*t = n.saveIf(*t != nil, *t)
		}
		for i, w := range u.weights {
			u.weights[i] = n.save(w)
		}
		setBackward(func(s *Scope, dy []*Tensor) { u.backward(s, n.inputs, dy) })
	}
	return results
}

// prepare makes room for the values of the steps, and puts the first state there. Without a backward pass, a
// state that was given need not be copied: it then returns the hidden and the cell state for the first step to read.
func (u *unrolling) prepare(s *Scope, inputGates *Tensor, r *Recurrence, training bool) (firstState []*Tensor) {
	wide := u.Type.Wide()
	if !training && u.steps > 0 {
		firstState = []*Tensor{r.Hidden, r.Cell}
	}
	u.gates = s.alias(inputGates, op.Dense(wide, u.steps, u.batch, inputGates.Dim(1)))
	if u.form.splitsCandidate() {
		n := u.gatesOf(s, u.gates, 2, 3)
		u.candidates = s.copyOf(n, op.Dense(wide, n.layout.Dims()...))
		s.fill(n, 0)
	}
	states := func(t op.DType, first *Tensor, keepAll bool) (all *Tensor) {
		if shape := []int{u.steps + 1, u.batch, u.hidden}; keepAll {
			all = s.empty(s.dense(t, shape))
		} else {
			one := s.empty(op.Dense(t, u.batch, u.hidden))
			all = s.alias(one, s.broadcastTo(one, shape))
		}
		if first == nil || firstState == nil {
			s.copyOrZero(u.stateAtEnd(s, all, false), first)
		}
		return all
	}
	if u.hiddens = states(u.Type, r.Hidden, true); u.form.kind == lstmCell {
		u.cells = states(wide, r.Cell, training)
	} else if u.form.resetFirst {
		u.cells = states(u.Type, nil, training)
	}
	return firstState
}

// copyOrZero copies src to dst, or zeroes dst if src is nil.
func (s *Scope) copyOrZero(dst, src *Tensor) {
	if src == nil {
		s.fill(dst, 0)
	} else {
		s.copyInto(dst, src)
	}
}

// backward takes the gradients of forward's results, each of which may be nil, and gives those of its inputs.
func (u *unrolling) backward(s *Scope, to []target, dy []*Tensor) {
	toGates, toHidden, toCell, toPeepholes, toWeights, toBiases := to[0], to[1], to[2], to[3], to[4:], to[4+len(u.stages):]
	slots, state := u.valueSlots(s), op.Dense(u.Type.Wide(), u.batch, u.hidden)
	if slots[slotOutputGrad] = dy[0]; dy[0] == nil {
		slots[slotOutputGrad] = s.full(op.Dense(u.Type), 0)
	}
	slots[slotHiddenGrad], slots[slotCellGrad] = s.empty(state), s.empty(state)
	for i, last := range dy[1:] {
		s.copyOrZero(slots[slotHiddenGrad+i], last)
	}
	gateGrads := s.empty(op.Dense(u.Type, u.gates.layout.Dims()...))
	for gate := range len(u.form.order) {
		slots[slotGateGrad+gate] = u.gatesOf(s, gateGrads, gate, gate+1)
	}
	if u.candidates != nil {
		slots[slotGateGrad+3] = s.empty(u.candidates.layout.Packed(u.Type))
	}
	products := make([]product, len(u.stages))
	for i, stage := range u.stages {
		w := s.transposeLast(u.weights[i])
		products[i] = product{b: w, c: slots[slotCellGrad], alpha: 1, constB: s.isConstant(w, toWeights[i].wanted())}
		if stage.source == slotHidden {
			products[i].c, products[i].Accumulate = slots[slotHiddenGrad], true
		}
	}
	u.walk(s, slots, gateGrads, !u.reverse, func(at []cursor) {
		for i, stage := range slices.Backward(u.stages) {
			for _, k := range stage.backward {
				u.runKernel(s, k, at)
			}
			products[i].a = at[slotCount+i].Tensor
			s.runProduct(&products[i])
		}
	})
	s.give(toHidden, slots[slotHiddenGrad])
	s.give(toCell, slots[slotCellGrad])
	for i, stage := range u.stages { // One product gives a weight's gradient for all the steps.
		g := productGrad{a: s.flattenRows(slots[stage.source]), toB: toWeights[i], toBias: toBiases[i], alpha: 1, inputType: u.Type}
		g.run(s, u.gatesOf(s, s.flattenRows(gateGrads), stage.firstGate, stage.endGate))
	}
	if toPeepholes.wanted() {
		s.give(toPeepholes, u.peepholeGradient(s, slots))
	}
	if u.candidates != nil {
		s.copyInto(slots[slotGateGrad+2], slots[slotGateGrad+3])
	}
	s.give(toGates, s.flattenRows(gateGrads))
}

func (u *unrolling) peepholeGradient(s *Scope, slots [slotCount]*Tensor) *Tensor {
	var parts []*Tensor
	for _, gate := range []byte(u.form.peepholeGates()) {
		seen := slots[slotCell]
		if gate == 'o' {
			seen = slots[slotNextCell]
		}
		terms := s.elementwise(primitives[expr.OpMul], nil, u.Type.Wide(), seen, slots[slotGateGrad+u.form.place(gate)])
		parts = append(parts, s.reduce(op.Sum, terms, []int{0, 1}))
	}
	return s.concat(parts, 0)
}
