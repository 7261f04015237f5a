package lower

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tenon/tenon"
)

// A recurrence is a kind of recurrent layer.
type recurrence struct {
	gates, states int
	activations   []string // the defaults, for one direction
	prepare       func(cell) stepper
	// roundsToBytes quantises the input and each hidden state before they are multiplied by the weights.
	roundsToBytes bool
}

// A cell is one direction of a recurrent layer.
type cell struct {
	*call
	recurrence
	direction, hidden int
	functions         []string // the activations, with $1 for their argument
}

// A stepper turns the state into the next, given the input's share of the gates.
type stepper func(s *tenon.Scope, gates *tensor, state []*tensor) []*tensor

func lstm() recurrence {
	return recurrence{gates: 4, states: 2, activations: []string{"Sigmoid", "Tanh", "Tanh"}, prepare: cell.longShort}
}

func init() {
	defineAll("RNN", recurrence{gates: 1, states: 1, activations: []string{"Tanh"}, prepare: cell.simple}.compute)
	defineAll("GRU", recurrence{gates: 3, states: 1, activations: []string{"Sigmoid", "Tanh"}, prepare: cell.gated}.compute)
	defineAll("LSTM", lstm().compute)
}

// The inputs.
const (
	sequenceInput = iota
	inputWeights
	stateWeights
	biases
	sequenceLengths
	firstState
	peepholes = firstState + 2
)

func (c *call) recurrentFunctions(defaults []string, directions int) (texts []string) {
	names := c.Texts("activations")
	if len(names) == 0 {
		names = slices.Repeat(defaults, directions)
	} else if len(names) < directions*len(defaults) {
		c.fail("it needs %d activations, not %d", directions*len(defaults), len(names))
	}
	left := map[string][]float64{"alpha": c.Floats("activation_alpha"), "beta": c.Floats("activation_beta")}
	known := map[string]function{
		"Relu": {text: "relu($1)"}, "Affine": {"$1 * %s + %s", []string{"alpha", "beta"}}, "ScaledTanh": {"%s * tanh($1 * %s)", []string{"alpha", "beta"}},
	}
	maps.Copy(known, unaryFunctions)
	operatorOf := map[string]string{} // Exporters spell these names in any case.
	for op := range known {
		operatorOf[strings.ToLower(op)] = op
	}
	retired := map[string]float64{"Affine alpha": 1, "ScaledTanh alpha": 1, "ScaledTanh beta": 1} // The table lacks these two operators.
	for _, name := range names {
		op, ok := operatorOf[strings.ToLower(name)]
		if !ok {
			c.refuse("the activation %q", name)
		}
		texts = append(texts, known[op].spell(func(attribute string) float64 {
			v := firstOr(left[attribute], cmp.Or(retired[op+" "+attribute], c.under(op).float(attribute)))
			left[attribute] = left[attribute][min(1, len(left[attribute])):]
			return v
		}))
	}
	return texts
}

// activate spells the i-th activation of a text.
func (c cell) activate(i int, text string) string {
	return "(" + strings.ReplaceAll(c.functions[i], "$1", "("+text+")") + ")"
}

// gate is activate after the attribute clip.
func (c cell) gate(i int, text string) string {
	if c.Has("clip") {
		text = fmt.Sprintf("clamp(%s, -%[2]s, %[2]s)", text, literal(c.float("clip")))
	}
	return c.activate(i, text)
}

// part returns the direction's part of an input, or nil.
func (c cell) part(input int) *tensor {
	if !c.has(input) {
		return nil
	}
	x := c.x(input)
	return c.Reshape(c.Slice(x, 0, c.direction, c.direction+1), x.Shape()[1:]...)
}

// block returns some of the gates, which lie along an axis.
func (c cell) block(s *tenon.Scope, x *tensor, axis, start, end int) *tensor {
	if x == nil {
		return nil
	}
	return s.Slice(x, axis, start*c.hidden, end*c.hidden)
}

func (c cell) simple() stepper {
	r, bias, k := c.part(stateWeights), c.block(c.Scope, c.part(biases), 0, 1, 2), c.kernel(c.gate(0, "x0"), 1)
	return func(s *tenon.Scope, gates *tensor, state []*tensor) []*tensor {
		return k.ApplyAll(s, s.Linear(state[0], r, bias, tenon.Residual(gates)))
	}
}

func (c cell) gated() stepper {
	r, bias := c.part(stateWeights), c.block(c.Scope, c.part(biases), 0, 3, 6)
	mix := "z = " + c.gate(0, "x1 + x2") + "; (1 - z) * %s + z * x0"
	if c.flag("linear_before_reset") {
		k := c.kernel(fmt.Sprintf(mix, c.gate(1, "x5 + x6 * "+c.gate(0, "x3 + x4"))), 7)
		return func(s *tenon.Scope, gates *tensor, state []*tensor) []*tensor {
			args, own := []any{state[0]}, s.Linear(state[0], r, bias)
			for i := range 3 {
				args = append(args, c.block(s, gates, 1, i, i+1), c.block(s, own, 1, i, i+1))
			}
			return k.ApplyAll(s, args...)
		}
	}
	reset, k := c.kernel("x0 * "+c.gate(0, "x1 + x2"), 3), c.kernel(fmt.Sprintf(mix, c.gate(1, "x3 + x4")), 5)
	return func(s *tenon.Scope, gates *tensor, state []*tensor) []*tensor {
		own := s.Linear(state[0], c.block(s, r, 0, 0, 2), c.block(s, bias, 0, 0, 2))
		kept := reset.Apply(s, state[0], c.block(s, gates, 1, 1, 2), c.block(s, own, 1, 1, 2))
		fresh := s.Linear(kept, c.block(s, r, 0, 2, 3), c.block(s, bias, 0, 2, 3))
		return k.ApplyAll(s, state[0], c.block(s, gates, 1, 0, 1), c.block(s, own, 1, 0, 1), c.block(s, gates, 1, 2, 3), fresh)
	}
}

// The gates lie in the order input, output, forget, cell; so do the three peepholes.
func (c cell) longShort() stepper {
	r, bias, holes := c.part(stateWeights), c.block(c.Scope, c.part(biases), 0, 4, 8), c.part(peepholes)
	in, out, forget, count := "x1", "x2", "x3", 5
	if holes != nil {
		in, out, forget, count = "x1 + x5 * x0", "x2 + x6 * cell", "x3 + x7 * x0", 8
	}
	if forget = c.gate(0, forget); c.flag("input_forget") {
		forget = "(1 - i)"
	}
	k := c.kernel(fmt.Sprintf("i = %s; cell = %s * x0 + i * %s; %s * %s, cell", c.gate(0, in), forget, c.gate(1, "x4"), c.gate(0, out), c.activate(2, "cell")), count)
	return func(s *tenon.Scope, gates *tensor, state []*tensor) []*tensor {
		args := []any{state[1]}
		gates = s.Linear(state[0], r, bias, tenon.Residual(gates))
		for i := range 4 {
			args = append(args, c.block(s, gates, 1, i, i+1))
		}
		for i := range count - 5 {
			args = append(args, c.block(s, holes, 0, i, i+1))
		}
		return k.ApplyAll(s, args...)
	}
}

// checkShapes checks the inputs against x, which has time first, and returns the number of directions and the size of the state.
func (r recurrence) checkShapes(c *call, x *tensor, order string) (directions, hidden int) {
	directions, hidden = 1, c.Int("hidden_size", c.input(stateWeights).shape[2])
	if order == "bidirectional" {
		directions = 2
	}
	rows, state := sizeTimes(hidden, r.gates), []int{directions, x.Dim(1), hidden}
	if c.flag("layout") {
		state[0], state[1] = state[1], state[0]
	}
	for i, want := range [][]int{
		inputWeights: {directions, rows, x.Dim(2)}, stateWeights: {directions, rows, hidden}, biases: {directions, 2 * rows},
		sequenceLengths: {x.Dim(1)}, firstState: state, firstState + 1: state, peepholes: {directions, 3 * hidden},
	} {
		if want != nil && c.has(i) && !slices.Equal(c.input(i).shape, want) {
			c.fail("input %d has the shape %v, but a %s layer of %d units on an input of %v needs %v", i+1, c.input(i).shape, order, hidden, c.input(0).shape, want)
		}
	}
	return directions, hidden
}

func (r recurrence) compute(c *call) []*value {
	timeFirst := func(x *tensor) *tensor { return c.Transpose(x, 0, c.integer("layout")) }
	x, order := timeFirst(c.x(sequenceInput)), c.choice("direction", "forward", "reverse", "bidirectional")
	directions, hidden := r.checkShapes(c, x, order)
	functions, y, last := c.recurrentFunctions(r.activations, directions), c.Empty(x.Type(), x.Dim(0), directions, x.Dim(1), hidden), make([][]*tensor, r.states)
	for d := range directions {
		unit, state := cell{c, r, d, hidden, functions[d*len(r.activations):]}, make([]*tensor, r.states)
		for i := range state {
			if c.has(firstState + i) {
				state[i] = c.Reshape(c.Slice(timeFirst(c.x(firstState+i)), 0, d, d+1), x.Dim(1), hidden)
			} else {
				state[i] = c.Zeros(x.Type(), x.Dim(1), hidden)
			}
		}
		if y.Len() > 0 {
			unit.scan(x, c.Slice(y, 1, d, d+1), state, d == 1 || order == "reverse")
		}
		for i := range state {
			last[i] = append(last[i], c.Unsqueeze(state[i], 0))
		}
	}
	if c.flag("layout") {
		y = c.Permute(y, 2, 0, 1, 3)
	}
	results := allComputed(y)
	for _, parts := range last {
		results = append(results, computed(timeFirst(c.concat(parts, 0))))
	}
	return results
}

// scan writes each step to y, and leaves the last state in place of the first.
func (c cell) scan(x, y *tensor, state []*tensor, backwards bool) {
	if c.roundsToBytes && backwards && c.has(sequenceLengths) {
		// The states of a step share one scale, so it matters that all sequences start in the same step.
		c.scan(c.reversedSequences(x, c.x(sequenceLengths), 1, 0), y, state, false)
		c.Copy(y, c.reversedSequences(y, c.x(sequenceLengths), 2, 0))
		return
	} else if c.roundsToBytes {
		x = c.roundedInput(x)
	}
	step, steps, previous := c.prepare(c), x.Dim(0), -1
	gates := c.Linear(x, c.part(inputWeights), c.block(c.Scope, c.part(biases), 0, 0, c.gates))
	var live *tensor // [Steps, Batch, 1]
	if c.has(sequenceLengths) {
		live = c.Less(c.along(c.positions(steps), 0, 3), c.along(c.as(c.x(sequenceLengths), tenon.Int64), 1, 3))
	}
	for count := range steps {
		t := count
		if backwards {
			t = steps - 1 - count
		}
		c.Nested(func(s *tenon.Scope) {
			now := func(x *tensor) *tensor { return s.Reshape(s.Slice(x, 0, t, t+1), x.Shape()[1:]...) }
			given := state
			if c.roundsToBytes {
				hidden := state[0]
				if previous >= 0 { // A sequence that has ended is zero in y, and so has no say in the scale.
					hidden = s.Reshape(s.Slice(y, 0, previous, previous+1), hidden.Shape()...)
				}
				given = []*tensor{c.roundedToBytes(s, hidden), state[1]}
			}
			next := step(s, now(gates), given)
			if output := next[0]; live == nil {
				s.Copy(now(y), output)
			} else {
				s.Copy(now(y), s.Where(now(live), output, s.Zeros(x.Type())))
			}
			for i, old := range state {
				if live != nil {
					next[i] = s.Where(now(live), next[i], old)
				}
				old.Free()
				state[i] = s.Return(next[i])
			}
		})
		previous = t
	}
}
