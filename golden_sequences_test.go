package tenon_test

import (
	"maps"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/fuse"
)

func sortedValues(values, _ *tensor) *tensor { return values }

// recurrentCase completes r with a case's inputs, and joins all the results of the operator with that many gates.
func recurrentCase(gates int, withLengths bool, r tenon.Recurrence) func(*scope, ...*tensor) *tensor {
	return func(s *scope, x ...*tensor) *tensor {
		r := r
		for i, field := range []**tensor{&r.InputWeight, &r.StateWeight, &r.InputBias, &r.StateBias, &r.Hidden, &r.Cell, &r.Peepholes}[:len(x)-1] {
			*field = x[1+i]
		}
		if withLengths {
			r.Lengths = ints(s, []int{2, 4, 1})
		}
		return joinedRecurrence(s, gates, x[0], r)
	}
}

func joinedRecurrence(s *scope, gates int, x *tensor, r tenon.Recurrence) *tensor {
	results := make([]*tensor, 2, 3)
	switch gates {
	case 1:
		results[0], results[1] = s.RNN(x, r)
	case 3:
		results[0], results[1] = s.GRU(x, r)
	default:
		y, hidden, cell := s.LSTM(x, r)
		results = []*tensor{y, hidden, cell}
	}
	for i, y := range results {
		results[i] = s.Reshape(y, y.Len())
	}
	return s.Concat(results, 0)
}

// These are the twins of the cases in testdata/golden_sequences.py.
func init() {
	for _, equation := range []string{
		"bhqd,bkhd->bhqk", "...ij, ...jk", "i...i", "iji->ji", "ba,Ac", "ij,jk->ik", "ab,cd,bc,d,e->da", "bi,oij,bj->bo", "...i,,i->",
	} {
		operators["einsum "+equation] = func(s *scope, x ...*tensor) *tensor { return s.Einsum(equation, x...) }
	}
	peepholes := tenon.Recurrence{GateOrder: "iofg", Clip: 1.5, Activations: []tenon.Option{
		fuse.MustParse("clamp(x * alpha + beta, 0, 1)").Epilogue(0.25, 0.4), nil, fuse.MustParse("tanh(x * beta) * alpha").Epilogue(0.5, 1.25),
	}}
	coupled := peepholes
	coupled.CoupleGates = true
	maps.Copy(operators, map[string]func(*scope, ...*tensor) *tensor{
		"cumsum":                   func(s *scope, x ...*tensor) *tensor { return s.CumSum(x[0], 1) },
		"cumsum exclusive reverse": func(s *scope, x ...*tensor) *tensor { return s.CumSum(x[0], -1, tenon.Exclusive(), tenon.Reverse()) },
		"cumprod":                  func(s *scope, x ...*tensor) *tensor { return s.CumProd(x[0], 0) },
		"cumprod exclusive reverse": func(s *scope, x ...*tensor) *tensor {
			return s.CumProd(s.ReLU(s.AddScalar(x[0], 0.5)), 1, tenon.Exclusive(), tenon.Reverse())
		},
		"sort":               func(s *scope, x ...*tensor) *tensor { return sortedValues(s.Sort(x[0], 0)) },
		"sort descending":    func(s *scope, x ...*tensor) *tensor { return sortedValues(s.Sort(x[0], -1, tenon.Descending())) },
		"topk":               func(s *scope, x ...*tensor) *tensor { return sortedValues(s.TopK(x[0], 3, 1)) },
		"topk smallest":      func(s *scope, x ...*tensor) *tensor { return sortedValues(s.TopK(x[0], 2, -1, tenon.Smallest())) },
		"rotary":             func(s *scope, x ...*tensor) *tensor { return s.Rotary(s.Transpose(x[0], 1, 2), x[1], x[2]) },
		"rotary partial":     func(s *scope, x ...*tensor) *tensor { return s.Rotary(x[0], x[1], x[2]) },
		"rotary interleaved": func(s *scope, x ...*tensor) *tensor { return s.Rotary(x[0], x[1], x[2], tenon.Interleaved()) },

		"lstm":                 recurrentCase(4, false, tenon.Recurrence{}),
		"lstm lengths reverse": recurrentCase(4, true, tenon.Recurrence{Reverse: true}),
		"gru":                  recurrentCase(3, false, tenon.Recurrence{}),
		"gru lengths reverse":  recurrentCase(3, true, tenon.Recurrence{Reverse: true}),
		"rnn lengths reverse":  recurrentCase(1, true, tenon.Recurrence{Reverse: true}),
		"lstm peepholes":       recurrentCase(4, true, peepholes),
		"lstm coupled":         recurrentCase(4, true, coupled),
		"gru reset first":      recurrentCase(3, true, tenon.Recurrence{GateOrder: "zrn", ResetFirst: true, Activations: []tenon.Option{nil, tenon.SiLU}}),
		"rnn multiplied already": func(s *scope, x ...*tensor) *tensor {
			_, hidden := s.RNN(x[0], tenon.Recurrence{StateWeight: x[1], InputBias: x[2], Activations: []tenon.Option{tenon.ReLU}})
			return hidden
		},
	})
}
