package lower

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/tenon/tenon"
)

// A recurrence is a kind of recurrent layer.
type recurrence struct {
	gates       string   // a letter for each, in ONNX's order
	activations []string // the defaults, for one direction
	// run returns one direction's outputs, and then its last states.
	run func(c *call, x *tensor, layer tenon.Recurrence) []*tensor
}

func lstm() recurrence {
	return recurrence{"iofg", []string{"Sigmoid", "Tanh", "Tanh"}, func(c *call, x *tensor, layer tenon.Recurrence) []*tensor {
		layer.CoupleGates = c.flag("input_forget")
		y, hidden, cell := c.LSTM(x, layer)
		return []*tensor{y, hidden, cell}
	}}
}

func init() {
	defineAll("RNN", recurrence{"h", []string{"Tanh"}, func(c *call, x *tensor, layer tenon.Recurrence) []*tensor {
		y, hidden := c.RNN(x, layer)
		return []*tensor{y, hidden}
	}}.compute)
	defineAll("GRU", recurrence{"zrn", []string{"Sigmoid", "Tanh"}, func(c *call, x *tensor, layer tenon.Recurrence) []*tensor {
		layer.ResetFirst = !c.flag("linear_before_reset")
		y, hidden := c.GRU(x, layer)
		return []*tensor{y, hidden}
	}}.compute)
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

// recurrentFunctions returns the activations of each direction in turn.
func (c *call) recurrentFunctions(defaults []string, directions int) (functions []tenon.Option) {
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
		text := known[op].spell(func(attribute string) float64 {
			v := firstOr(left[attribute], cmp.Or(retired[op+" "+attribute], c.under(op).float(attribute)))
			left[attribute] = left[attribute][min(1, len(left[attribute])):]
			return v
		})
		functions = append(functions, c.kernel(strings.ReplaceAll(text, "$1", "x0"), 1).Epilogue())
	}
	return functions
}

// checkShapes checks the inputs against x, which has time first, and returns the number of directions and the size of the state.
func (r recurrence) checkShapes(c *call, x *tensor, order string) (directions, hidden int) {
	directions, hidden = 1, c.Int("hidden_size", c.input(stateWeights).shape[2])
	if order == "bidirectional" {
		directions = 2
	}
	rows, state := sizeTimes(hidden, len(r.gates)), []int{directions, x.Dim(1), hidden}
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
	functions, rows := c.recurrentFunctions(r.activations, directions), len(r.gates)*hidden
	var results [][]*tensor // by output, then by direction
	for d := range directions {
		// part returns the direction's part of an input, or nil.
		part := func(input int) *tensor {
			if !c.has(input) {
				return nil
			}
			whole := c.x(input)
			if input == firstState || input == firstState+1 {
				whole = timeFirst(whole)
			}
			return c.Reshape(c.Slice(whole, 0, d, d+1), whole.Shape()[1:]...)
		}
		layer := tenon.Recurrence{
			InputWeight: part(inputWeights), StateWeight: part(stateWeights), Hidden: part(firstState), Cell: part(firstState + 1), Peepholes: part(peepholes),
			Reverse: d == 1 || order == "reverse", GateOrder: r.gates, Activations: functions[d*len(r.activations):][:len(r.activations)],
		}
		if both := part(biases); both != nil {
			layer.InputBias, layer.StateBias = c.Slice(both, 0, 0, rows), c.Slice(both, 0, rows, 2*rows)
		}
		if c.has(sequenceLengths) {
			layer.Lengths = c.x(sequenceLengths)
		}
		if c.Has("clip") {
			if layer.Clip = c.float("clip"); !(layer.Clip > 0) {
				c.fail("clip must be positive, not %v", layer.Clip)
			}
		}
		for i, y := range r.run(c, x, layer) {
			if d == 0 {
				results = append(results, nil)
			}
			results[i] = append(results[i], c.Unsqueeze(y, -3))
		}
	}
	y := c.concat(results[0], 1)
	if c.flag("layout") {
		y = c.Permute(y, 2, 0, 1, 3)
	}
	outputs := allComputed(y)
	for _, states := range results[1:] {
		outputs = append(outputs, computed(timeFirst(c.concat(states, 0))))
	}
	return outputs
}
