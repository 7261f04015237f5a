package lower

import "fmt"

func init() {
	defineAll("BatchNormalization", batchNorm)
	defineAll("LayerNormalization", layerNorm)
	defineValue("RMSNormalization", func(c *call) *value {
		return c.normalizeTail(func(rows, scale, _ *tensor) *tensor { return c.RMSNorm(rows, scale, c.epsilon()) })
	})
	define("MeanVarianceNormalization", func(c *call) *tensor {
		x := c.x(0)
		mean, variance := c.moments(x, c.axesOrAll(c.attribute("axes").Ints, x.Rank()))
		return c.eval(x.Type().String()+"((x - mean) / (deviation + epsilon))", x, mean, c.root(variance, 2), c.float("epsilon"))
	})
	define("LpNormalization", func(c *call) *tensor {
		x := c.x(0)
		axis := c.axis(c.integer("axis"), x.Rank())
		norm := c.norm(x, c.integer("p"), func(x *tensor) *tensor { return c.Unsqueeze(c.Sum(x, axis), axis) })
		return c.eval("where(norm == 0, 0, x / where(norm == 0, 1, norm))", norm, x)
	})
}

// root returns the p-th root of a sum of powers. At 0 its gradient is 0, as that of PyTorch's norms is.
func (c *call) root(sum *tensor, p int) *tensor {
	text := fmt.Sprintf("pow(safe, 1 / %d)", p)
	if p == 2 {
		text = "sqrt(safe)"
	}
	return c.eval("safe = where(x == 0, 1, x); where(x == 0, 0, "+text+")", sum)
}

func (c *call) epsilon() float64 { return c.float("epsilon") }

// moments returns the mean and the variance over some axes, which it keeps. They are at least float32.
func (c *call) moments(x *tensor, axes []int) (mean, variance *tensor) {
	shape := reducedShape(x.Shape(), axes, true)
	if len(axes) == 0 { // x is a scalar.
		return c.widened(x), c.eval("x - x", c.widened(x))
	}
	mean = c.Reshape(c.Mean(c.widened(x), axes...), shape...)
	return mean, c.Reshape(c.Mean(c.eval("d = x - mean; d * d", x, mean), axes...), shape...)
}

func batchNorm(c *call) []*value {
	x := c.input(0)
	rank := len(x.shape)
	if rank == 0 {
		c.fail("a scalar has no batch")
	}
	perChannel := func(i int) *tensor {
		v := c.x(i)
		if v.Rank() <= 1 && rank >= 2 { // Opset 7 can have a value for each position instead.
			v = c.along(v, 1, rank)
		}
		if !spreads(v.Shape(), x.shape[min(1, rank-1):]) {
			c.fail("input %d, of the shape %v, does not fit the channels of %v", i+1, c.input(i).shape, x.shape)
		}
		return v
	}
	mean, variance, results := perChannel(3), perChannel(4), make([]*value, 3)
	if c.flag("training_mode") {
		running := []*tensor{mean, variance}
		mean, variance = c.moments(c.x(0), append([]int{0}, span(2, rank)...))
		for i, own := range []*tensor{mean, variance} {
			moved := c.eval("running * momentum + own * (1 - momentum)", running[i], c.float("momentum"), own)
			results[1+i] = computed(c.Reshape(c.as(moved, running[i].Type()), c.input(3+i).shape...))
		}
	}
	gain := c.eval(summedAs(x.dtype).String()+"(scale / sqrt(variance + epsilon))", perChannel(1), variance, c.epsilon())
	results[0] = c.formula(x.dtype, "($1 - $2) * $3 + $4", x, computed(mean), computed(gain), computed(perChannel(2)))
	return results
}

func (c *call) tailAxis() int { return c.axis(c.integer("axis"), len(c.input(0).shape)) }

// normalizeTail hands f the scale and the shift if they are plain vectors, and applies them itself otherwise.
func (c *call) normalizeTail(f func(rows, scale, shift *tensor) *tensor) *value {
	x, axis := c.x(0), c.tailAxis()
	shape, width := x.Shape(), product(x.Shape()[axis:])
	rows := c.Reshape(x, append(x.Shape()[:axis], width)...)
	weightType := x.Type()
	if c.isNarrowed(weightType) {
		weightType = c.input(1).dtype // A parameter stays in float32.
	}
	plain := func(v *value) bool {
		return v == nil || v.len() == width && spreads(v.shape, shape[axis:]) && v.dtype == weightType
	}
	if scale, shift := c.input(1), c.optional(2); plain(scale) && plain(shift) {
		if shift != nil {
			shift = c.reshaped(shift, width)
		}
		return computed(c.Reshape(f(rows, c.tensor(c.reshaped(scale, width)), c.tensor(shift)), shape...))
	}
	normal := computed(c.Reshape(f(rows, nil, nil), shape...))
	y := c.formula(c.input(1).dtype, "$1 * $2", c.cast(normal, c.input(1).dtype), c.input(1))
	if c.has(2) {
		y = c.add(y, c.input(2))
	}
	if c.isNarrowed(x.Type()) {
		return c.cast(y, x.Type())
	}
	return y
}

func layerNorm(c *call) []*value {
	y := c.normalizeTail(func(rows, scale, shift *tensor) *tensor { return c.LayerNorm(rows, scale, shift, c.epsilon()) })
	if !c.wants(1) && !c.wants(2) {
		return []*value{y}
	}
	mean, variance := c.moments(c.x(0), span(c.tailAxis(), c.x(0).Rank()))
	t := c.elementType(c.integer("stash_type"))
	return []*value{y, computed(c.as(mean, t)), computed(c.as(c.eval("1 / sqrt(variance + epsilon)", variance, c.epsilon()), t))}
}

// A normalized value is an RMS norm without a scale, which a linear layer can take in.
type normalized struct {
	x       *value
	epsilon float64
}

func (n *normalized) operands() []*value { return []*value{n.x} }

func (n *normalized) label() string { return "RMSNormalization" }

func (n *normalized) compute(c *call, _ *value) *tensor {
	return c.RMSNorm(c.tensor(n.x), nil, n.epsilon)
}

func (c *call) unscaledNorm(x *value) *value {
	if !c.isNarrowed(x.dtype) || len(x.shape) == 0 {
		return computed(c.RMSNorm(c.tensor(x), nil, c.epsilon()))
	}
	return &value{dtype: x.dtype, shape: x.shape, pending: &normalized{c.materialized(x), c.epsilon()}}
}
