package onnx

func init() {
	define("LogSoftmax", func(c *call) *tensor { return c.overClasses(c.logSoftmax) })
}

// logSoftmax keeps the digits of a log-probability near 0, which the logarithm of a sum near 1 loses.
// At most one class has a log-probability above −0.5, and that is found again from the probabilities of the others.
func (c *call) logSoftmax(x *tensor, axis int) *tensor {
	y := c.LogSoftmax(c.widened(x), axis)
	others := c.Unsqueeze(c.Sum(c.eval("where(y > -0.5, 0, exp(y))", y), axis), axis)
	return c.eval(x.Type().String()+"(where(y > -0.5, likeliest, y))", y, c.eval("log1p(-others)", others))
}

// logSoftmaxRule finds the form in which the specification writes LogSoftmax out before opset 29.
func logSoftmaxRule() rule {
	shifted := of("Sub", "x", of("ReduceMax", "x"))
	return rule{of("Sub", shifted, of("Log", of("ReduceSum", of("Exp", shifted)))), func(_ *builder, n *node, m match) bool {
		var axes []int
		for _, reduction := range m.nodes {
			if reduction.op != "ReduceMax" && reduction.op != "ReduceSum" {
				continue
			}
			own := reduction.Ints("axes")
			if v, ok := firstOr(reduction.in[1:], nil).number(); ok {
				own = []int{int(v)}
			}
			if len(own) != 1 || reduction.Int("keepdims", 1) == 0 || len(axes) > 0 && own[0] != axes[0] {
				return false
			}
			axes = own
		}
		n.opset = max(n.opset, 13) // Earlier, the axis stood for all axes from it on.
		return n.become("LogSoftmax", numbers(map[string]int{"axis": axes[0]}, nil), m.slots["x"])
	}}
}
