package tenon

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// A Recurrence describes one direction of one recurrent layer, for [Scope.LSTM], [Scope.GRU]
// and [Scope.RNN]. Only StateWeight is required, and the other fields default to PyTorch's cell.
// Every tensor but Lengths has the input's float type, and gets a gradient. Gates is 4 for an
// LSTM, 3 for a GRU and 1 for an RNN.
type Recurrence struct {
	// InputWeight is [Gates·Hidden, In]. If it is nil, the input has been multiplied already, and In is Gates·Hidden.
	InputWeight *Tensor
	// StateWeight is [Gates·Hidden, Hidden].
	StateWeight *Tensor
	// InputBias and StateBias are [Gates·Hidden], or nil.
	InputBias, StateBias *Tensor

	// Hidden and, in an LSTM, Cell are the first state, each [Batch, Hidden], or nil for zeros.
	Hidden, Cell *Tensor
	// Lengths, if not nil, is [Batch] of [Int32] or [Int64], and says how many steps each sequence
	// has. Past its length, a sequence's input is ignored, its output is 0, and its state stays. A
	// length that is not from 0 to Steps is an [ErrIndex], reported as in [Scope.Gather].
	Lengths *Tensor
	// Reverse runs from each sequence's last step to its first. The outputs keep their places.
	Reverse bool

	// GateOrder spells the order of the gates in the weights and biases. In an LSTM it is any order
	// of "ifgo", the default; ONNX has "iofg". In a GRU it is "rzn", the default, or ONNX's "zrn".
	GateOrder string
	// Activations, if not empty, replaces all of the cell's functions: in an LSTM, the gates' sigmoid,
	// the tanh of g, and the tanh of the cell state; in a GRU, the sigmoid and the tanh; in an RNN, the
	// tanh. Each is an [Activation], the Epilogue of a kernel of package fuse whose other arguments are
	// numbers, or nil for the usual function.
	Activations []Option
	// Clip, if positive, limits each gate to ±Clip before its activation.
	Clip float64
	// Peepholes, in an LSTM, is nil or [3·Hidden]: weights by which the gates i, f and o, in
	// GateOrder, also see the cell state. i and f see the old state, and o the new.
	Peepholes *Tensor
	// CoupleGates, in an LSTM, uses 1 − i in place of f. It is ONNX's input_forget.
	CoupleGates bool
	// ResetFirst, in a GRU, applies r to the state before its product: n = tanh(W·x + b + U·(r·h) + b′).
	// That is ONNX's linear_before_reset = 0, and costs a second product and kernel in each step.
	ResetFirst bool
}

// LSTM runs a long short-term memory over x, [Steps, Batch, In]. It returns the hidden state after
// each step, [Steps, Batch, Hidden], and the last hidden and cell states, each [Batch, Hidden].
// Package nn has stacked and bidirectional layers. With W·x + b + U·h + b′ split into i, f, g and o, a step is
//
//	c = sigmoid(f)·c + sigmoid(i)·tanh(g)
//	h = sigmoid(o)·tanh(c)
//
// The input is multiplied once for all steps. A step, forward or backward, is then one product and one
// fused kernel. For half types, the gates and the cell state are held in float32.
func (s *Scope) LSTM(x *Tensor, r Recurrence) (y, hidden, cell *Tensor) {
	results := s.recurrent(lstmCell, x, &r)
	return results[0], results[1], results[2]
}

// GRU is [Scope.LSTM] for a gated recurrent unit, which has no cell state. With each weight and bias split into r, z and n, a step is
//
//	r = sigmoid(Wr·x + br + Ur·h + b′r), and z likewise
//	n = tanh(Wn·x + bn + r·(Un·h + b′n))
//	h = (1 − z)·n + z·h
func (s *Scope) GRU(x *Tensor, r Recurrence) (y, hidden *Tensor) {
	results := s.recurrent(gruCell, x, &r)
	return results[0], results[1]
}

// RNN is [Scope.LSTM] for the plain cell h = tanh(W·x + b + U·h + b′).
func (s *Scope) RNN(x *Tensor, r Recurrence) (y, hidden *Tensor) {
	results := s.recurrent(rnnCell, x, &r)
	return results[0], results[1]
}

func (s *Scope) recurrent(kind *cellKind, x *Tensor, r *Recurrence) []*Tensor {
	defer s.takeTurn().end()
	m := s.begin(kind.name, x, r.StateWeight)
	s.optional(r.InputWeight, r.InputBias, r.StateBias, r.Hidden, r.Cell, r.Lengths, r.Peepholes)
	order := cmp.Or(r.GateOrder, kind.gates)
	s.checkRecurrence(kind, x, r, order)
	u := &unrolling{Type: x.layout.Type, steps: x.Dim(0), batch: x.Dim(1), hidden: r.StateWeight.Dim(1), reverse: r.Reverse}
	u.form, u.scalars = s.describeCell(kind, r, order)
	u.stages = u.form.stages()
	var live *Tensor
	if r.Lengths != nil && u.batch > 0 && u.hidden > 0 {
		live = s.liveSteps(r.Lengths, u.steps)
		x = s.elementwise(maskProgram, nil, u.Type, x, live) // A NaN in the padding must not reach the weights' gradients.
	}
	results := u.forward(s, s.inputGates(x, r), live, r)
	s.end(m, results...)
	return results
}

var maskProgram = expr.Compile(2, expr.Select(in1, in0, expr.Const(0)))

func (s *Scope) checkRecurrence(kind *cellKind, x *Tensor, r *Recurrence, order string) {
	s.needFloat(x)
	s.needRank(x, "the input", "[Steps, Batch, In]", 3)
	s.needRank(r.StateWeight, "StateWeight", "[Gates·Hidden, Hidden]", 2)
	sorted := func(gates string) []byte { return slices.Sorted(slices.Values([]byte(gates))) }
	switch {
	case kind != lstmCell && (r.Cell != nil || r.Peepholes != nil || r.CoupleGates):
		s.fail(ErrArgument, "Cell, Peepholes and CoupleGates are only for an LSTM")
	case kind != gruCell && r.ResetFirst:
		s.fail(ErrArgument, "ResetFirst is only for a GRU")
	case !slices.Equal(sorted(order), sorted(kind.gates)) || kind == gruCell && !strings.HasSuffix(order, "n"):
		s.fail(ErrArgument, "GateOrder must be %s, not %q", kind.orders, order)
	case !(r.Clip >= 0):
		s.fail(ErrArgument, "Clip must be positive, or 0 for none, not %v", r.Clip)
	}
	batch, hidden := x.Dim(1), r.StateWeight.Dim(1)
	s.checkSize(op.Float64, []int{len(order), hidden})
	rows := len(order) * hidden
	need := func(name string, t *Tensor, shape ...int) {
		if t == nil {
			return
		} else if !slices.Equal(t.layout.Dims(), shape) {
			s.fail(ErrShape, "%s must be %v for %d hidden units and an input of %v, not %v", name, shape, hidden, x.Shape(), t.Shape())
		} else if t != r.Lengths {
			s.sameType(x, t)
		}
	}
	need("StateWeight", r.StateWeight, rows, hidden)
	need("InputWeight", r.InputWeight, rows, x.Dim(2))
	need("InputBias", r.InputBias, rows)
	need("StateBias", r.StateBias, rows)
	need("Hidden", r.Hidden, batch, hidden)
	need("Cell", r.Cell, batch, hidden)
	need("Lengths", r.Lengths, batch)
	need("Peepholes", r.Peepholes, 3*hidden)
	if r.InputWeight == nil && x.Dim(2) != rows {
		s.fail(ErrShape, "without InputWeight, the input must have %d features, one for each gate of each unit", rows)
	}
}

// liveSteps returns [Steps, Batch, 1] bools that say which steps each sequence has.
func (s *Scope) liveSteps(lengths *Tensor, steps int) *Tensor {
	positions := s.scan(op.Scan{Exclusive: true}, s.full(op.Dense(op.Int64, steps+1), 1), 0)
	// Looking each length up among the positions checks its range on the device.
	d := op.Gather{Type: op.Int64, IndexType: lengths.layout.Type, Outer: 1, Length: steps + 1, Block: 1, Count: lengths.Len()}
	s.validate(d)
	checked := s.empty(op.Dense(op.Int64, lengths.Len(), 1))
	s.runGather(d, "", positions, s.contiguous(lengths), checked)
	return s.elementwise(primitives[expr.OpLess], nil, op.Bool, s.alias(positions, op.Dense(op.Int64, steps, 1, 1)), checked)
}

// inputGates returns the input's share of the gates, [Steps·Batch, Gates·Hidden], in the wide type. It is on
// the tape, in memory of its own that no gradient reads, so the steps can add the state's share in place.
func (s *Scope) inputGates(x *Tensor, r *Recurrence) *Tensor {
	x, wide := s.flattenRows(s.contiguous(x)), x.layout.Type.Wide()
	switch {
	case r.InputWeight != nil:
		o := s.readOptions([]Option{Bias(r.InputBias), OutputType(DType(wide))}, optBias|optOutputType)
		return s.endProduct(mark(len(s.owned)), x, s.transposeLast(r.InputWeight), o)
	case r.InputBias != nil:
		return s.elementwise(addProgram, nil, wide, x, r.InputBias)
	default:
		return s.elementwise(copyProgram, nil, wide, x)
	}
}
