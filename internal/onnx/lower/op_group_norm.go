package lower

func init() {
	defineValue("InstanceNormalization", func(c *call) *value { return c.groupNorm(c.channels()) })
	defineValue("GroupNormalization", func(c *call) *value { return c.groupNorm(c.integer("num_groups")) })
}

// groupNorm takes a scale and a shift for each channel or, as opset 18 has it, for each group.
func (c *call) groupNorm(groups int) *value {
	x := c.x(0)
	shape := x.Shape()
	if c.channels() == 0 {
		return computed(x)
	} else if groups < 1 || shape[1]%groups != 0 {
		c.fail("the channels of %v do not divide into %d groups", shape, groups)
	}
	y := c.GroupNorm(x, groups, nil, nil, c.epsilon()) // The scale and the shift stay pending, so that an activation can join them.
	perChannel := func(i int) *value {
		v := c.x(i)
		if v.Len() != shape[1] && v.Len() == groups {
			v = c.Broadcast(c.Reshape(v, groups, 1), groups, shape[1]/groups)
		}
		return computed(c.Reshape(v, alongShape(shape[1], 1, len(shape))...))
	}
	return c.formula(x.Type(), "$1 * $2 + $3", computed(y), perChannel(1), perChannel(2))
}

// channels returns the length of the first input's second axis.
func (c *call) channels() int {
	shape := c.input(0).shape
	if len(shape) < 2 {
		c.fail("an input of the shape %v has no channels", shape)
	}
	return shape[1]
}
