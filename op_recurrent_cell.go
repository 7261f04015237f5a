package tenon

import (
	"slices"
	"strings"
	"sync"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// A cellKind is a kind of recurrent cell.
type cellKind struct {
	name   string
	gates  string // a letter for each, in the default order
	orders string // those that it takes, for a message
	// activations are the usual ones.
	activations []expr.Op
}

var (
	lstmCell = &cellKind{"LSTM", "ifgo", `an order of the letters "ifgo"`, []expr.Op{expr.OpSigmoid, expr.OpTanh, expr.OpTanh}}
	gruCell  = &cellKind{"GRU", "rzn", `"rzn" or "zrn"`, []expr.Op{expr.OpSigmoid, expr.OpTanh}}
	rnnCell  = &cellKind{"RNN", "h", "empty", []expr.Op{expr.OpTanh}}
)

// The slots are what the kernels of a step read and write. Each holds [Batch, Hidden] values, or broadcasts to that.
const (
	// slotGate is the first of four gates before their activations, in the order of the weights. In PyTorch's
	// GRU the third is the state's share of n, and the fourth is the input's.
	slotGate     = 0
	slotHidden   = slotGate + 4
	slotCell     = slotHidden + 1
	slotLive     = slotCell + 1
	slotPeephole = slotLive + 1 // the first of three

	slotNextHidden = slotPeephole + 3
	// slotNextCell holds r·h in a GRU that resets first.
	slotNextCell = slotNextHidden + 1

	slotOutputGrad = slotNextCell + 1
	slotGateGrad   = slotOutputGrad + 1 // the first of four
	// These two hold the gradients of the new state before a backward kernel, and those of the old state after it.
	slotHiddenGrad = slotGateGrad + 4
	slotCellGrad   = slotHiddenGrad + 1

	slotCount = slotCellGrad + 1
)

// A cellForm is all that a cell's kernels depend on. Its numbers are scalars: the clip, and then those of each activation.
type cellForm struct {
	kind                                             *cellKind
	order                                            string
	activations                                      [3]*expr.Program
	clipped, peepholes, coupled, resetFirst, lengths bool
}

func (s *Scope) describeCell(kind *cellKind, r *Recurrence, order string) (f cellForm, scalars []float64) {
	f = cellForm{
		kind: kind, order: order, clipped: r.Clip > 0, peepholes: r.Peepholes != nil, coupled: r.CoupleGates,
		resetFirst: r.ResetFirst, lengths: r.Lengths != nil,
	}
	if n := len(r.Activations); n != 0 && n != len(kind.activations) {
		s.fail(ErrArgument, "the cell has %d activations, not %d", len(kind.activations), n)
	}
	for i, usual := range kind.activations {
		f.activations[i] = primitives[usual]
	}
	scalars = []float64{r.Clip}
	for i := range r.Activations {
		switch o := s.readOptions(r.Activations[i:i+1], optActivation|optExpression); {
		case o.has(optActivation):
			f.activations[i] = o.activation.Program()
		case !o.has(optExpression):
		case o.expression.Err != nil:
			s.fail(ErrArgument, "%w", o.expression.Err)
		case len(o.expression.Inputs) > 1:
			s.fail(ErrArgument, "the other arguments of an activation must be numbers, not tensors")
		default:
			f.activations[i] = o.expression.Program
			scalars = append(scalars, o.expression.Scalars[:o.expression.Program.Scalars]...)
		}
	}
	return f, scalars
}

// A stage is a product of the state with some gates' weights, which is added to those gates, and then a kernel. A step has one or two.
type stage struct {
	source             int // the slot that is multiplied
	firstGate, endGate int
	forward            cellKernel
	backward           []cellKernel
}

var stagesByForm sync.Map

// stages returns those of a step. It compiles them once.
func (f cellForm) stages() []stage {
	stages, ok := stagesByForm.Load(f)
	if !ok {
		stages, _ = stagesByForm.LoadOrStore(f, f.define())
	}
	return stages.([]stage)
}

// place returns a gate's position among the gates.
func (f cellForm) place(gate byte) int { return strings.IndexByte(f.order, gate) }

// peepholeGates spells the gates that have a peephole, in the order of those.
func (f cellForm) peepholeGates() string { return strings.Replace(f.order, "g", "", 1) }

// splitsCandidate reports whether the input's and the state's shares of a GRU's n are held apart.
func (f cellForm) splitsCandidate() bool { return f.kind == gruCell && !f.resetFirst }

func (f cellForm) define() []stage {
	hidden, cell, one := expr.Input(slotHidden), expr.Input(slotCell), expr.Const(1)
	sum := func(gate byte) *expr.Expr { return expr.Input(slotGate + f.place(gate)) }
	switch f.kind {
	case rnnCell:
		return []stage{f.stage(slotHidden, 0, 1, []int{0}, f.gate(0, sum('h')), nil)}
	case gruCell:
		r, z := f.gate(0, sum('r')), f.gate(0, sum('z'))
		mix := func(n *expr.Expr) *expr.Expr { return one.Sub(z).Mul(f.gate(1, n)).Add(z.Mul(hidden)) }
		if f.resetFirst {
			return []stage{
				f.stage(slotHidden, 0, 2, []int{f.place('r')}, nil, r.Mul(hidden)),
				f.stage(slotNextCell, 2, 3, []int{f.place('z'), 2}, mix(sum('n')), nil),
			}
		}
		return []stage{f.stage(slotHidden, 0, 3, []int{0, 1, 2, 3}, mix(expr.Input(slotGate+3).Add(r.Mul(sum('n')))), nil)}
	}
	gate := func(name byte, seen *expr.Expr) *expr.Expr {
		if !f.peepholes {
			return f.gate(0, sum(name))
		}
		return f.gate(0, sum(name).Add(seen.Mul(expr.Input(slotPeephole+strings.IndexByte(f.peepholeGates(), name)))))
	}
	input, forget := gate('i', cell), gate('f', cell)
	if f.coupled {
		forget = one.Sub(input)
	}
	next := forget.Mul(cell).Add(input.Mul(f.gate(1, sum('g'))))
	return []stage{f.stage(slotHidden, 0, 4, []int{0, 1, 2, 3}, gate('o', next).Mul(f.activate(2, next)), next)}
}

// gate is activate after the clip.
func (f cellForm) gate(activation int, x *expr.Expr) *expr.Expr {
	if f.clipped {
		x = expr.Apply(expr.OpMin, expr.Apply(expr.OpMax, x, expr.Scalar(0).Then(expr.OpNeg)), expr.Scalar(0))
	}
	return f.activate(activation, x)
}

func (f cellForm) activate(activation int, x *expr.Expr) *expr.Expr {
	firstScalar := 1
	for _, earlier := range f.activations[:activation] {
		firstScalar += earlier.Scalars
	}
	return f.activations[activation].InlineWithScalarsFrom(firstScalar, x)[0]
}

// stage derives the kernels of a stage from its results, of which one may be nil. It gives the gradients of the listed gates.
func (f cellForm) stage(source, firstGate, endGate int, gates []int, nextHidden, nextCell *expr.Expr) stage {
	inputs, zero := make([]*expr.Expr, slotCount), expr.Const(0)
	for slot := range inputs {
		inputs[slot] = expr.Input(slot)
	}
	ifLive := func(value, otherwise *expr.Expr) *expr.Expr {
		if !f.lengths {
			return value
		}
		return expr.Select(inputs[slotLive], value, otherwise)
	}
	var forward, gateGrads, stateGrads []assignment
	var results, seeds []*expr.Expr
	if nextHidden != nil {
		forward = append(forward, assignment{slotNextHidden, ifLive(nextHidden, inputs[slotHidden])})
		results, seeds = append(results, nextHidden), append(seeds, inputs[slotHiddenGrad].Add(inputs[slotOutputGrad]))
	} else { // The hidden state passes on to the next stage.
		results, seeds = append(results, inputs[slotHidden]), append(seeds, inputs[slotHiddenGrad])
	}
	if nextCell != nil {
		forward = append(forward, assignment{slotNextCell, nextCell})
		results, seeds = append(results, nextCell), append(seeds, inputs[slotCellGrad])
	}
	grads := expr.Compile(slotCount, results...).Backward(inputs, seeds)
	for _, gate := range gates {
		gateGrads = append(gateGrads, assignment{slotGateGrad + gate, ifLive(grads[slotGate+gate], zero)})
	}
	stateGrads = append(stateGrads, assignment{slotHiddenGrad, ifLive(grads[slotHidden], inputs[slotHiddenGrad])})
	if f.kind == lstmCell {
		forward[1].value = ifLive(nextCell, inputs[slotCell])
		stateGrads = append(stateGrads, assignment{slotCellGrad, ifLive(grads[slotCell], inputs[slotCellGrad])})
	}
	backward := []cellKernel{newCellKernel(slices.Concat(gateGrads, stateGrads))}
	if len(backward[0].slots) > op.MaxOperands { // Only peepholes need this.
		backward = []cellKernel{newCellKernel(gateGrads), newCellKernel(stateGrads)}
	}
	return stage{source, firstGate, endGate, newCellKernel(forward), backward}
}

// An assignment gives a slot a value, which is an expression of slots.
type assignment struct {
	slot  int
	value *expr.Expr
}

// A cellKernel is an elementwise program, with the slots of its inputs and then of its outputs.
type cellKernel struct {
	program *expr.Program
	slots   []int
}

func newCellKernel(assignments []assignment) (k cellKernel) {
	var values []*expr.Expr
	for _, a := range assignments {
		values = append(values, a.value)
	}
	whole, inputs := expr.Compile(slotCount, values...), make([]*expr.Expr, slotCount)
	for slot := range inputs {
		if whole.Reads(slot) {
			inputs[slot], k.slots = expr.Input(len(k.slots)), append(k.slots, slot)
		}
	}
	k.program = expr.Compile(len(k.slots), whole.Inline(inputs...)...)
	for _, a := range assignments {
		k.slots = append(k.slots, a.slot)
	}
	return k
}
