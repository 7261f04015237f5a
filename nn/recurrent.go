package nn

import (
	"cmp"
	"math/rand/v2"
	"strconv"

	"github.com/tenon/tenon"
)

// RecurrentConfig describes an [LSTM], a [GRU] or an [RNN]. Layers is 1 if left out.
type RecurrentConfig struct {
	In, Hidden, Layers int
	// Bidirectional gives each layer a second direction, from the last step to the first. Its outputs follow the first's.
	Bidirectional bool
	// BatchFirst makes the input and the output [Batch, Steps, ...]. It does not affect the states.
	BatchFirst bool
	NoBias     bool
	// Dropout is the probability with which training zeroes the outputs of each layer but the last.
	Dropout float64
}

// RecurrentWeights holds the parameters of a recurrent layer under PyTorch's names: weight_ih_l0, weight_hh_l0,
// bias_ih_l0 and bias_hh_l0 for the first layer, and the same with "_reverse" at the end for its second direction.
type RecurrentWeights map[string]*tenon.Tensor

// A RecurrentState is what a recurrent layer carries from one step to the next. Both tensors are
// [Layers·Directions, Batch, Hidden], and only an LSTM has a Cell. As an input, nil stands for zeros.
type RecurrentState struct {
	Hidden, Cell *tenon.Tensor
}

// RecurrentOptions are the optional inputs of a recurrent layer.
type RecurrentOptions struct {
	// State is the first state. To carry a state on without its gradient, apply [tenon.Scope.Detach] to its tensors.
	State RecurrentState
	// Lengths, [Batch], gives the number of steps of each padded sequence, in any order. The results are
	// those of PyTorch's packed sequences; see [tenon.Recurrence].
	Lengths *tenon.Tensor
	// Training turns the dropout on.
	Training bool
}

// Recurrent is what [LSTM], [GRU] and [RNN] have in common.
type Recurrent struct {
	RecurrentWeights
	Config  RecurrentConfig `nn:"-"`
	Dropout *Dropout        // or nil
}

// LSTM is a stack of long short-term memories; see [tenon.Scope.LSTM].
type LSTM struct{ Recurrent }

// NewLSTM returns a float32 layer.
func NewLSTM(s *tenon.Scope, random *rand.Rand, c RecurrentConfig) *LSTM {
	return &LSTM{c.layer(s, "NewLSTM", random, 4)}
}

// Forward runs the layer over x of [Steps, Batch, In]. It returns the last layer's
// outputs, [Steps, Batch, Directions·Hidden], and the last state of every layer.
func (l *LSTM) Forward(s *tenon.Scope, x *tenon.Tensor, o RecurrentOptions) (*tenon.Tensor, RecurrentState) {
	return l.forward(s, "LSTM", x, o, (*tenon.Scope).LSTM)
}

// GRU is a stack of gated recurrent units; see [tenon.Scope.GRU].
type GRU struct{ Recurrent }

// NewGRU returns a float32 layer.
func NewGRU(s *tenon.Scope, random *rand.Rand, c RecurrentConfig) *GRU {
	return &GRU{c.layer(s, "NewGRU", random, 3)}
}

// Forward is [LSTM.Forward] without a cell state.
func (l *GRU) Forward(s *tenon.Scope, x *tenon.Tensor, o RecurrentOptions) (*tenon.Tensor, RecurrentState) {
	return l.forward(s, "GRU", x, o, func(s *tenon.Scope, x *tenon.Tensor, r tenon.Recurrence) (y, hidden, _ *tenon.Tensor) {
		y, hidden = s.GRU(x, r)
		return y, hidden, nil
	})
}

// RNN is a stack of plain recurrent layers; see [tenon.Scope.RNN].
type RNN struct {
	Recurrent
	// Activation, such as [tenon.ReLU], replaces tanh unless it is nil.
	Activation tenon.Option `nn:"-"`
}

// NewRNN returns a float32 layer with tanh.
func NewRNN(s *tenon.Scope, random *rand.Rand, c RecurrentConfig) *RNN {
	return &RNN{Recurrent: c.layer(s, "NewRNN", random, 1)}
}

// Forward is [LSTM.Forward] without a cell state.
func (l *RNN) Forward(s *tenon.Scope, x *tenon.Tensor, o RecurrentOptions) (*tenon.Tensor, RecurrentState) {
	return l.forward(s, "RNN", x, o, func(s *tenon.Scope, x *tenon.Tensor, r tenon.Recurrence) (y, hidden, _ *tenon.Tensor) {
		r.Activations = []tenon.Option{l.Activation}
		y, hidden = s.RNN(x, r)
		return y, hidden, nil
	})
}

func (c RecurrentConfig) layers() int { return cmp.Or(c.Layers, 1) }

func (c RecurrentConfig) directions() int {
	if c.Bidirectional {
		return 2
	}
	return 1
}

// recurrentSuffix ends the names of the parameters of one direction of one layer.
func recurrentSuffix(layer, direction int) string {
	return "_l" + strconv.Itoa(layer) + [...]string{"", "_reverse"}[direction]
}

func (c RecurrentConfig) layer(s *tenon.Scope, name string, random *rand.Rand, gates int) Recurrent {
	if c.Layers < 0 || !(c.Dropout >= 0 && c.Dropout <= 1) {
		fail(name, tenon.ErrArgument, "Layers must not be negative, and Dropout must be from 0 to 1, but they are %d and %v", c.Layers, c.Dropout)
	}
	weights, draw, in := RecurrentWeights{}, uniform(random, c.Hidden), c.In
	for layer := range c.layers() {
		for direction := range c.directions() {
			suffix := recurrentSuffix(layer, direction)
			weights["weight_ih"+suffix] = initialise(s, name, draw, gates*c.Hidden, in)
			weights["weight_hh"+suffix] = initialise(s, name, draw, gates*c.Hidden, c.Hidden)
			if !c.NoBias {
				weights["bias_ih"+suffix] = initialise(s, name, draw, gates*c.Hidden)
				weights["bias_hh"+suffix] = initialise(s, name, draw, gates*c.Hidden)
			}
		}
		in = c.directions() * c.Hidden
	}
	l := Recurrent{RecurrentWeights: weights, Config: c}
	if c.Dropout > 0 {
		l.Dropout = NewDropout(s, random, c.Dropout)
	}
	return l
}

type recurrentOperator func(s *tenon.Scope, x *tenon.Tensor, r tenon.Recurrence) (y, hidden, cell *tenon.Tensor)

func (l *Recurrent) forward(s *tenon.Scope, name string, x *tenon.Tensor, o RecurrentOptions, run recurrentOperator) (y *tenon.Tensor, last RecurrentState) {
	c, w := l.Config, l.RecurrentWeights
	if x == nil || x.Rank() != 3 {
		fail(name, tenon.ErrShape, "the input must have three axes, for the steps, the batch and the features, but is %v", x)
	}
	for _, state := range []*tenon.Tensor{o.State.Hidden, o.State.Cell} {
		if count := c.layers() * c.directions(); state != nil && (state.Rank() != 3 || state.Dim(0) != count) {
			fail(name, tenon.ErrShape, "a state must be [%d, Batch, %d], not %v", count, c.Hidden, state.Shape())
		}
	}
	s.Nested(func(s *tenon.Scope) {
		var hiddens, cells []*tenon.Tensor
		firstState := func(all *tenon.Tensor) *tenon.Tensor {
			if all == nil {
				return nil
			}
			return s.Reshape(s.Slice(all, 0, len(hiddens), len(hiddens)+1), all.Shape()[1:]...)
		}
		if c.BatchFirst {
			x = s.Transpose(x, 0, 1)
		}
		for layer := range c.layers() {
			if layer > 0 && l.Dropout != nil {
				x = l.Dropout.Forward(s, x, o.Training)
			}
			var outputs []*tenon.Tensor
			for direction := range c.directions() {
				suffix := recurrentSuffix(layer, direction)
				output, hidden, cell := run(s, x, tenon.Recurrence{
					InputWeight: w["weight_ih"+suffix], StateWeight: w["weight_hh"+suffix], InputBias: w["bias_ih"+suffix], StateBias: w["bias_hh"+suffix],
					Hidden: firstState(o.State.Hidden), Cell: firstState(o.State.Cell), Lengths: o.Lengths, Reverse: direction == 1,
				})
				if outputs, hiddens = append(outputs, output), append(hiddens, hidden); cell != nil {
					cells = append(cells, cell)
				}
			}
			if x = outputs[0]; c.Bidirectional {
				x = s.Concat(outputs, 2)
			}
		}
		if c.BatchFirst {
			x = s.Transpose(x, 0, 1)
		}
		if y, last.Hidden = s.Return(x), s.Return(s.Stack(hiddens, 0)); cells != nil {
			last.Cell = s.Return(s.Stack(cells, 0))
		}
	})
	return y, last
}
