package onnx_test

import (
	"math"
	"slices"
	"strings"

	"github.com/tenon/tenon"
)

// This file draws the graphs of TestFusedGraphsMatchTheirNodes. Most must match their nodes to the last bit.
// So products get operands whose sums are exact in any order, and a fusion that rounds differently ends its graph.

var (
	inf, nan   = math.Inf(1), math.NaN()
	floatTypes = []tenon.DType{f32, f32, f32, tenon.Float64, tenon.Float16, tenon.BFloat16}
	// roundings are the errors that a few steps in each type can add up to.
	roundings = map[tenon.DType]float64{tenon.Float64: 1e-12, f32: 2e-5, tenon.Float16: 1e-2, tenon.BFloat16: 8e-2}

	plainNumbers   = []float64{0.1, 0.3, 1.0 / 3, 0.5, 0.7, 1, 1.5, 2, 2.5, 3, 6, 7, 10, 49, 255, 300, 1000, 2049}
	extremeNumbers = []float64{0, 1e-42, 1e-30, 1e-12, 1e-6, 6e-5, 65504, 1e6, 1<<24 + 1, 1e20, 3e38, 1e300, inf, nan}
)

func anyOf[T any](r *trial, choices ...T) T { return choices[r.IntN(len(choices))] }

func (r *trial) word(list string) string { return anyOf(r, strings.Fields(list)...) }

func (r *trial) chance(p float64) bool { return r.Float64() < p }

func (r *trial) fill(t tenon.DType, shape []int, draw func() float64) tenon.Array {
	values := make([]float64, tenon.Array{Shape: shape}.Len())
	for i := range values {
		values[i] = draw()
	}
	return arrayOf(t, shape, values...)
}

func (r *trial) awkward() float64 {
	if r.chance(0.2) {
		return anyOf(r, extremeNumbers...) * anyOf(r, 1.0, -1)
	}
	return anyOf(r, plainNumbers...) * anyOf(r, 1.0, 1, -1)
}

// small draws whole numbers whose products have exact sums in every type.
func (r *trial) small() float64 { return float64(r.IntN(7) - 3) }

// spoiled returns a function that now and then draws an infinity or a NaN in place of draw's number, or never does.
func (r *trial) spoiled(draw func() float64) func() float64 {
	share := anyOf(r, 0, 0, 0.05)
	return func() float64 {
		if r.chance(share) {
			return anyOf(r, inf, -inf, nan)
		}
		return draw()
	}
}

func (r *trial) size() int {
	if r.chance(0.03) {
		return 0
	}
	return anyOf(r, 1, 2, 3, 4)
}

func (r *trial) shape(rank int) (shape []int) {
	for range rank {
		shape = append(shape, r.size())
	}
	return shape
}

// broadcasting draws a shape that broadcasts with the given one, and may add axes to it.
func (r *trial) broadcasting(to []int) []int {
	shape := slices.Clone(to[r.IntN(len(to)+1):])
	for i := range shape {
		if r.chance(0.4) {
			shape[i] = 1
		}
	}
	if len(shape) == len(to) && len(to) < 5 && r.chance(0.2) {
		shape = append([]int{anyOf(r, 1, 2)}, shape...)
	}
	return shape
}

// operand makes an array a constant or an input.
func (r *trial) operand(a tenon.Array) known {
	if r.chance(0.7) {
		return r.constant(a)
	}
	return r.input(a)
}

// number is a constant of one element, with or without axes.
func (r *trial) number(t tenon.DType, v float64) known {
	return r.constant(arrayOf(t, anyOf(r, nil, nil, nil, []int{1}, []int{1}, []int{1, 1}), v))
}

func (r *trial) partner(x known) known {
	if r.chance(0.6) {
		return r.number(x.Type, r.awkward())
	}
	return r.operand(r.fill(x.Type, r.broadcasting(x.Shape), r.awkward))
}

// either applies an operator to its operands in either order.
func (r *trial) either(name string, a, b known) known {
	if r.chance(0.5) {
		a, b = b, a
	}
	return r.op(name, nil, a, b)
}

func (r *trial) draw() known {
	t := anyOf(r, floatTypes...)
	return anyOf(r, r.chain, r.chain, r.web, r.product, r.product, r.convolution, r.projections,
		r.activation, r.layerNorm, r.batchNorm, r.attention, r.attention, r.attention, r.rmsNorm, r.rotation, r.gatedProduct, r.spreadMask)(t)
}

func (r *trial) chain(t tenon.DType) known {
	return r.steps(r.input(r.fill(t, r.shape(r.IntN(4)), r.awkward)), 2+r.IntN(7))
}

// web draws a graph in which values have several readers, and pass through views.
func (r *trial) web(t tenon.DType) known {
	side := r.size()
	values := []known{r.input(r.fill(t, []int{side, side}, r.awkward)), r.input(r.fill(anyOf(r, floatTypes...), []int{side}, r.awkward))}
	for range 3 + r.IntN(12) {
		x, other := values[len(values)-1], anyOf(r, values...)
		switch r.IntN(5) {
		case 0:
			x = r.step(other)
		case 1:
			x = r.op(r.word("Transpose Identity Dropout"), nil, x)
		default:
			if len(x.Shape) > 2 || len(other.Shape) > 2 {
				continue
			}
			x = r.op(r.word("Add Sub Mul Div Sum Mean Max PRelu"), nil, x, r.op("CastLike", nil, other, x))
		}
		if !slices.ContainsFunc(x.Shape, func(size int) bool { return size != 1 && size != side }) {
			values = append(values, x)
		}
	}
	return r.step(values[len(values)-1])
}

func (r *trial) steps(x known, count int) known {
	for range count {
		x = r.step(x)
	}
	return x
}

// step adds an elementwise operator, or a few.
func (r *trial) step(x known) known {
	switch r.IntN(12) {
	case 0, 1:
		return r.jump(x)
	case 2, 3:
		return r.op("Cast", castTo(anyOf(r, floatTypes...)), x)
	case 4:
		return r.op(r.word("Abs Neg Relu Sqrt Reciprocal Exp Log Tanh Erf Sin Softsign HardSigmoid HardSwish LeakyRelu Elu"), nil, x)
	case 5:
		if r.dev.Name() == "cpu" { // On a GPU, the last bit of these depends on the code around them.
			return r.op(r.word("Sigmoid Swish Gelu Softplus Mish"), nil, x)
		}
		return r.op("Abs", nil, x)
	case 6:
		return r.op("Pow", nil, x, r.number(anyOf(r, x.Type, f32, tenon.Int64), anyOf(r, 1.0, 2, 3, -1, 0.5)))
	case 7:
		return r.op("Clip", nil, x, r.constant(arrayOf(x.Type, nil, -anyOf(r, plainNumbers...))), r.constant(arrayOf(x.Type, nil, anyOf(r, plainNumbers...))))
	}
	return r.either(r.word("Add Sub Mul Mul Div Div Max Min"), x, r.partner(x))
}

// jump adds an operator that turns a rounding error into a different result.
func (r *trial) jump(x known) known {
	switch r.IntN(5) {
	case 0:
		holds := r.either(r.word("Less Equal GreaterOrEqual"), x, r.partner(x))
		if r.chance(0.5) {
			return r.op("Cast", castTo(anyOf(r, floatTypes...)), holds)
		}
		return r.op("Where", nil, holds, r.number(x.Type, r.awkward()), r.number(x.Type, r.awkward()))
	case 1:
		return r.op("Cast", castTo(x.Type), r.op("Cast", castTo(anyOf(r, tenon.Int8, tenon.Int32, tenon.Int64, tenon.Bool)), x))
	case 2:
		return r.op("Mod", attributes{"fmod": 1}, x, r.partner(x))
	}
	return r.op(r.word("Floor Floor Ceil Round Sign"), nil, x)
}

// product draws a matrix product with scales before it and after it, and then an epilogue.
func (r *trial) product(t tenon.DType) known {
	depth, batch := r.size(), r.shape(r.IntN(3))
	left, right := append(slices.Clone(batch), r.size(), depth), []int{depth, r.size()}
	if r.chance(0.1) {
		left = []int{depth}
	}
	right = anyOf(r, right, right, right, []int{depth}, slices.Concat(batch, right))
	extreme := r.chance(0.3) && t != tenon.Float16
	operand := func(shape []int, add func(tenon.Array) known) known {
		draw := r.spoiled(r.small)
		if unit := math.Ldexp(1, anyOf(r, -120, -70, 0, 60, 120)); extreme { // Sums of one sign overflow in any order.
			draw = func() float64 { return unit * float64(r.IntN(3)) }
		}
		x := add(r.fill(t, shape, draw))
		if !x.constant && extreme {
			x = r.op(r.word("Mul Div"), nil, x, r.constant(arrayOf(t, nil, math.Ldexp(1, anyOf(r, -19, 19)))))
		}
		return x
	}
	a, b := operand(left, r.input), operand(right, r.operand)
	y := r.op("MatMul", nil, a, b)
	if extreme || r.chance(0.5) {
		for range 1 + r.IntN(2) {
			y = r.op(r.word("Mul Div"), nil, y, r.number(t, anyOf(r, r.awkward(), 0x1p19, 0x1p-19, 49, 3)))
		}
		return r.steps(r.jumpOrRelu(y), r.IntN(3))
	}
	return r.epilogue(y)
}

func (r *trial) jumpOrRelu(x known) known {
	if r.chance(0.5) {
		return r.op("Relu", nil, x)
	} else if r.chance(0.5) {
		x = r.either("Add", x, r.partner(x))
	}
	return r.jump(x)
}

// epilogue adds a bias or a residual or both, whose sums are exact unless a jump follows, and then other steps.
func (r *trial) epilogue(y known) known {
	for range r.IntN(3) {
		y = r.either("Add", y, r.operand(r.fill(y.Type, r.broadcasting(y.Shape), r.spoiled(r.small))))
	}
	if r.chance(0.2) {
		return y
	}
	return r.steps(r.jumpOrRelu(y), r.IntN(4))
}

func (r *trial) conv(t tenon.DType, draw func() float64) known {
	axes, in, out := 1+r.IntN(2), anyOf(r, 1, 2), anyOf(r, 1, 2, 3)
	x := r.input(r.fill(t, []int{anyOf(r, 1, 1, 2, r.size()), in, 3, 3}[:2+axes], r.spoiled(r.small)))
	inputs := []known{x, r.constant(r.fill(t, []int{out, in, anyOf(r, 1, 2), anyOf(r, 1, 2)}[:2+axes], draw))}
	if r.chance(0.5) {
		inputs = append(inputs, r.constant(r.fill(t, []int{out}, r.small)))
	}
	return r.op("Conv", nil, inputs...)
}

func (r *trial) convolution(t tenon.DType) known { return r.epilogue(r.conv(t, r.small)) }

func (r *trial) batchNorm(t tenon.DType) known {
	unit := anyOf(r, 1, 1, 1, 0x1p100, 0x1p-130)
	y := r.conv(t, func() float64 { return unit * r.small() })
	vector := func(choices ...float64) known {
		return r.constant(r.fill(t, y.Shape[1:2], func() float64 { return anyOf(r, choices...) }))
	}
	if r.tolerance = roundings[t]; r.chance(0.5) { // It is frozen and written out. Other shapes are near misses.
		along := slices.Concat(y.Shape[1:2], slices.Repeat([]int{1}, len(y.Shape)-2))
		for _, name := range []string{"Mul", "Add"}[:1+r.IntN(2)] {
			shape := anyOf(r, along, append([]int{1}, along...), append([]int{1, 1}, along...), r.broadcasting(y.Shape))
			y = r.either(name, y, r.constant(r.fill(t, shape, func() float64 { return anyOf(r, 1, 0.3, -2, 0.7, 0, 1e-20, 1e20) })))
		}
		return y
	}
	return r.op("BatchNormalization", attributes{"epsilon": anyOf(r, 1e-5, 0)},
		y, vector(1, 0.3, -2, 0, 1e-20, 1e20), vector(0, 0.7), vector(0, 0.3), vector(1, 0.1, 7, 0, 1e30))
}

func (r *trial) projections(t tenon.DType) known {
	x := r.input(r.fill(t, append(r.shape(r.IntN(3)), 3), r.spoiled(r.small)))
	var heads []known
	for range 2 + r.IntN(2) {
		width := anyOf(r, 8, 16)
		y := r.op("MatMul", nil, x, r.constant(r.fill(t, []int{3, width}, r.small)))
		if r.chance(0.7) {
			y = r.either("Add", y, r.constant(r.fill(t, []int{width}, r.small)))
		}
		shape := tenon.NewArray(slices.Concat(x.Shape[:len(x.Shape)-1], []int{width / 4, 4}))
		heads = append(heads, r.op("Reshape", attributes{"allowzero": 1}, y, r.constant(shape)))
	}
	return r.steps(r.op("Concat", attributes{"axis": -2}, heads...), r.IntN(2))
}

// activation draws a written-out GELU, SiLU or HardSwish.
func (r *trial) activation(t tenon.DType) (y known) {
	x := r.input(r.fill(t, r.shape(r.IntN(3)), r.awkward))
	if r.chance(0.3) {
		x = r.op("MatMul", nil, r.input(r.fill(t, []int{2, 3}, r.spoiled(r.small))), r.constant(r.fill(t, []int{3, 2}, r.small)))
	}
	r.tolerance = roundings[t]
	if r.chance(0.2) {
		return r.either("Mul", x, r.op("Sigmoid", nil, x))
	} else if r.chance(0.2) {
		return r.either("Mul", x, r.op("HardSigmoid", attributes{"alpha": anyOf(r, 1.0/6, 0.2)}, x))
	}
	var scaled known
	if r.chance(0.5) {
		scaled = r.op("Div", nil, x, r.number(t, math.Sqrt2))
	} else {
		scaled = r.either("Mul", x, r.number(t, math.Sqrt2/2))
	}
	factors := []known{x, r.either("Add", r.op("Erf", nil, scaled), r.number(t, 1)), r.number(t, 0.5)}
	r.Shuffle(3, func(i, j int) { factors[i], factors[j] = factors[j], factors[i] })
	return r.either("Mul", r.either("Mul", factors[0], factors[1]), factors[2])
}

func (r *trial) layerNorm(t tenon.DType) known {
	unit := 1.0
	if t == f32 {
		unit = anyOf(r, 1, 1, 0x1p-80, 0x1p40, 0x1p70)
	}
	draw := r.spoiled(func() float64 { return unit * r.small() })
	x := r.input(r.fill(t, append(r.shape(r.IntN(3)), anyOf(r, 1, 2, 4, 4, 8, r.size()/4*4)), draw))
	axes := r.constant(tenon.NewArray([]int{anyOf(r, -1, -1, -1, 0)}))
	if x.Shape[0] == 3 { // The mean would not be exact.
		axes = r.constant(tenon.NewArray([]int{-1}))
	}
	centred := r.op("Sub", nil, x, r.op("ReduceMean", nil, x, axes))
	variance := r.op("ReduceMean", nil, r.op("Pow", nil, centred, r.number(anyOf(r, t, f32), 2)), axes)
	y := r.op("Div", nil, centred, r.op("Sqrt", nil, r.either("Add", variance, r.number(t, anyOf(r, 1e-5, 1e-5, 1e-12, 0, -1)))))
	for _, name := range []string{"Mul", "Add"} {
		y = r.either(name, y, r.constant(r.fill(t, anyOf(r, x.Shape[len(x.Shape)-1:], r.broadcasting(y.Shape)), r.small)))
	}
	r.tolerance = 3 * roundings[t]
	return y
}

func (r *trial) attention(t tenon.DType) known {
	batch, queries, keys, dim := r.shape(1+r.IntN(2)), r.size(), r.size(), r.size()
	finite := func() float64 { return r.small() / 2 }
	operand := func(rows, cols int, draw func() float64) known {
		return r.input(r.fill(t, slices.Concat(anyOf(r, batch, batch, batch, batch, batch, batch[1:]), []int{rows, cols}), draw))
	}
	scaled := func(x known) known {
		if r.chance(0.3) {
			return r.op("Mul", nil, x, r.number(t, anyOf(r, 0.6, 0.6, 0.6, 0.01, 1.5)))
		}
		return x
	}
	repeats := anyOf(r, 1, 2, 2, 4)
	exported := len(batch) == 2 && r.chance(0.5) && batch[1]%repeats == 0
	repeated := func(rows, cols int, draw func() float64) known {
		if !exported {
			return operand(rows, cols, draw)
		}
		return r.repeatedHeads(r.input(r.fill(t, []int{batch[0], batch[1] / repeats, rows, cols}, draw)), repeats)
	}
	var turnedKeys known
	if exported {
		flat := r.reshape(repeated(keys, dim, r.spoiled(finite)), batch[0]*batch[1], keys, dim)
		turnedKeys = r.reshape(r.op("Transpose", attributes{"perm": []int{0, 2, 1}}, flat), batch[0], batch[1], dim, keys)
	} else {
		turnedKeys = operand(dim, keys, r.spoiled(finite))
	}
	scores := r.op("MatMul", nil, scaled(operand(queries, dim, r.spoiled(finite))), scaled(turnedKeys))
	if r.chance(0.3) { // A relative bias.
		scores = r.either("Add", scores, r.operand(r.fill(t, r.broadcasting(scores.Shape), r.spoiled(finite))))
	}
	if r.chance(0.7) {
		scores = r.op(r.word("Mul Div"), nil, scores, r.number(t, anyOf(r, 0.5, 1.7, -2, 0)))
	}
	if hidden := anyOf(r, -inf, -inf, -3e38, -1e30, -2, inf); r.chance(0.8) {
		scores = r.either("Add", scores, r.operand(r.fill(t, r.broadcasting(scores.Shape), func() float64 { return anyOf(r, 0, hidden) })))
	}
	weights := r.op("Softmax", attributes{"axis": anyOf(r, -1, -1, -1, -1, -2)}, scores)
	if r.chance(0.5) {
		weights = r.op("Where", nil, r.op("IsNaN", nil, weights), r.number(t, 0), weights)
	}
	r.tolerance = 3 * roundings[t]
	if r.chance(0.1) {
		return weights
	}
	if batch = weights.Shape[:len(weights.Shape)-2]; len(batch) == 0 {
		batch = []int{1}
	}
	exported = exported && len(batch) == 2
	if t == tenon.Float16 { // A small weight rounds to 0, which would turn an infinite value into NaN.
		return r.op("MatMul", nil, weights, repeated(keys, r.size(), finite))
	}
	return r.op("MatMul", nil, weights, repeated(keys, r.size(), r.spoiled(finite)))
}
