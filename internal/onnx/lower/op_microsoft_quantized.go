package lower

func init() {
	defineValue(microsoft+"DynamicQuantizeMatMul", func(c *call) *value {
		return c.plusBias(c.dynamicProduct(c.input(0), c.dequantize(c.input(1), c.input(2), c.optional(3), -1)), c.optional(4))
	})
	defineValue(microsoft+"MatMulIntegerToFloat", matMulIntegerToFloat)
}

// dynamicProduct rounds x to bytes as DynamicQuantizeLinear does, and multiplies those by dequantised weights.
func (c *call) dynamicProduct(x, weights *value) *value {
	inner := *c
	inner.in = []*value{x}
	parts := operators["DynamicQuantizeLinear"].compute(&inner)
	return c.matMul(c.dequantize(parts[0], parts[1], parts[2], 0), weights)
}

func matMulIntegerToFloat(c *call) *value {
	a, b, aScale, bScale, aZero, bZero := c.input(0), c.input(1), c.input(2), c.input(3), c.optional(4), c.optional(5)
	if aScale.len() != 1 && bScale.len() == 1 && len(aScale.shape) == 1 { // The optimiser cannot tell the two scales apart.
		aScale, bScale = bScale, aScale
	}
	isSimple := func(v *value, rank int) bool { return v == nil || v.len() == 1 || len(v.shape) <= rank }
	if isSimple(aScale, 0) && isSimple(aZero, 0) && isSimple(bScale, 1) && isSimple(bZero, 1) {
		return c.plusBias(c.matMul(c.dequantize(a, aScale, aZero, 0), c.dequantize(b, bScale, bZero, -1)), c.optional(6))
	}
	sums := computed(c.integerProduct(a, b, aZero, bZero))
	if !spreads(aScale.shape, sums.shape) || !spreads(bScale.shape, sums.shape) {
		c.fail("scales of the shapes %v and %v do not fit a product of %v", aScale.shape, bScale.shape, sums.shape)
	}
	return c.plusBias(c.formula(aScale.dtype, "$1 * ($2 * $3)", sums, aScale, bScale), c.optional(6))
}
