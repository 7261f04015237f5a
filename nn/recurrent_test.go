package nn_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
	"github.com/tenon/tenon/safetensors"
)

// The files come from testdata/recurrent.py.
func TestRecurrentLayersLoadAndMatchPyTorch(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		random := rand.New(rand.NewPCG(1, 2))
		model := struct {
			LSTM *nn.LSTM
			GRU  *nn.GRU
			RNN  *nn.RNN
		}{
			nn.NewLSTM(s, random, nn.RecurrentConfig{In: 3, Hidden: 2, Layers: 2, Bidirectional: true, BatchFirst: true, Dropout: 0.5}),
			nn.NewGRU(s, random, nn.RecurrentConfig{In: 4, Hidden: 3, Layers: 2, NoBias: true}),
			nn.NewRNN(s, random, nn.RecurrentConfig{In: 3, Hidden: 2, Bidirectional: true}),
		}
		model.RNN.Activation = tenon.ReLU
		if err := nn.Load(s, "testdata/recurrent_weights.safetensors", model, nil); err != nil {
			t.Fatal(err)
		}
		f, err := safetensors.Open("testdata/recurrent_results.safetensors")
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = f.Close() }()
		stored := func(name string) *tenon.Tensor {
			x, err := f.Load(s, name)
			if err != nil {
				t.Fatal(err)
			}
			return x
		}

		options := nn.RecurrentOptions{State: nn.RecurrentState{Hidden: stored("hidden"), Cell: stored("cell")}, Lengths: tenon.FromSlice(s, []int32{2, 5, 3})}
		lstmY, lstm := model.LSTM.Forward(s, stored("x"), options)
		gruY, gru := model.GRU.Forward(s, lstmY, nn.RecurrentOptions{})
		rnnY, rnn := model.RNN.Forward(s, gruY, nn.RecurrentOptions{})
		loss := s.Zeros(tenon.Float32)
		for i, y := range []*tenon.Tensor{lstmY, lstm.Hidden, lstm.Cell, gruY, gru.Hidden, rnnY, rnn.Hidden} {
			want := stored(fmt.Sprint("result", i))
			if !slices.Equal(y.Shape(), want.Shape()) {
				t.Fatalf("result %d is %v, want %v", i, y, want)
			}
			dt.Near(t, s, fmt.Sprint("result ", i), y, dt.Values(s, want), 1e-5)
			loss = s.Add(loss, s.Sum(s.Mul(y, y)))
		}
		s.Backward(loss)
		for name, p := range nn.Tensors(model) {
			if p.IsParameter() {
				dt.Near(t, s, name, s.Grad(p), dt.Values(s, stored(name)), 1e-5)
			}
		}

		options.Training = true
		if dropped, _ := model.LSTM.Forward(s, stored("x"), options); slices.Equal(dt.Values(s, dropped), dt.Values(s, lstmY)) {
			t.Error("training did not turn the dropout on")
		}
	})
}

func TestRecurrentLayersRefuseBadInput(t *testing.T) {
	dev, random := dt.Open(t, "cpu"), rand.New(rand.NewPCG(1, 2))
	run := func(x []int, state nn.RecurrentState) func(*tenon.Scope) {
		return func(s *tenon.Scope) {
			nn.NewGRU(s, random, nn.RecurrentConfig{In: 3, Hidden: 2}).Forward(s, s.Zeros(tenon.Float32, x...), nn.RecurrentOptions{State: state})
		}
	}
	var one, two *tenon.Tensor
	dt.Do(t, dev, func(s *tenon.Scope) {
		one, two = s.Keep(s.Zeros(tenon.Float32, 1, 1, 2)), s.Keep(s.Zeros(tenon.Float32, 2, 1, 2))
	})
	dt.Fails(t, dev, tenon.ErrShape, run([]int{5, 3}, nn.RecurrentState{}), "three axes")
	dt.Fails(t, dev, tenon.ErrShape, run([]int{5, 1, 4}, nn.RecurrentState{}), "InputWeight")
	dt.Fails(t, dev, tenon.ErrShape, run([]int{5, 1, 3}, nn.RecurrentState{Hidden: two}), "[1, Batch, 2]")
	dt.Fails(t, dev, tenon.ErrArgument, run([]int{5, 1, 3}, nn.RecurrentState{Cell: one}), "only for an LSTM")
}
