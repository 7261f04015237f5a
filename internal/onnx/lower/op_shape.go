package lower

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/op"
)

func init() {
	operators["Shape"] = operator{shapeOnly: true, compute: func(c *call) []*value {
		shape := c.input(0).shape
		start, end := clampIndex(c.integer("start"), len(shape), 0, len(shape)), clampIndex(c.Int("end", len(shape)), len(shape), 0, len(shape))
		return []*value{onHost(tenon.NewArray(slices.Clone(shape[start:max(start, end)])))}
	}}
	operators["Size"] = operator{shapeOnly: true, compute: func(c *call) []*value { return []*value{scalar(c.input(0).len())} }}
	defineValue("Reshape", reshape)
	defineValue("Flatten", func(c *call) *value {
		x, axis := c.input(0), c.integer("axis")
		if axis != len(x.shape) {
			axis = c.axis(axis, len(x.shape))
		}
		return c.reshaped(x, product(x.shape[:axis]), product(x.shape[axis:]))
	})
	defineValue("Squeeze", squeeze)
	defineValue("Unsqueeze", func(c *call) *value {
		shape, axes := slices.Clone(c.input(0).shape), c.list("axes", 1)
		if len(shape)+len(axes) > op.MaxRank {
			c.fail("the result would have %d axes, and the limit is %d", len(shape)+len(axes), op.MaxRank)
		}
		for _, axis := range slices.Sorted(slices.Values(c.axes(axes, len(shape)+len(axes)))) {
			shape = slices.Insert(shape, axis, 1)
		}
		return c.reshaped(c.input(0), shape...)
	})
	defineValue("Transpose", func(c *call) *value {
		order := c.Ints("perm")
		if len(order) == 0 {
			order = span(0, len(c.input(0).shape))
			slices.Reverse(order)
		}
		return c.moved(c.input(0), func(x *tensor) *tensor { return c.Permute(x, order...) })
	})
	define("Expand", expand)
	markSizedBy("Expand", 1)
	define("Tile", tile)
	defineValue("Concat", func(c *call) *value { return c.join(table(c, len(c.in), c.input), c.integer("axis")) })
	define("Slice", slice)
	define("DepthToSpace", depthToSpace)
	define("SpaceToDepth", spaceToDepth)
}

func scalar[T tenon.Element](v T) *value {
	a := tenon.NewArray([]T{v})
	a.Shape = nil
	return onHost(a)
}

// span lists the numbers from start up to end.
func span(start, end int) []int {
	list := make([]int, max(end-start, 0))
	for i := range list {
		list[i] = start + i
	}
	return list
}

// clampIndex counts a negative index from the end.
func clampIndex(index, length, low, high int) int {
	if index < 0 {
		index += length
	}
	return min(max(index, low), high)
}

// axes is axis for a list without repeats.
func (c *call) axes(list []int, rank int) []int {
	axes := make([]int, len(list))
	for i, axis := range list {
		if axes[i] = c.axis(axis, rank); slices.Contains(axes[:i], axes[i]) {
			c.fail("the axes %v repeat", list)
		}
	}
	return axes
}

func (c *call) reshaped(v *value, shape ...int) *value {
	if slices.Equal(v.shape, shape) {
		return v
	}
	if v.array != nil && len(shape) <= op.MaxRank {
		if a := (tenon.Array{Type: v.dtype, Shape: shape, Data: v.array.Data}); a.Check() == nil && (c.hosted || v.tensor == nil) {
			return onHost(a)
		}
	}
	if _, fixed := c.literal(v); fixed && product(shape) == 1 {
		return &value{dtype: v.dtype, shape: shape, array: &tenon.Array{Type: v.dtype, Shape: shape, Data: v.array.Data}, constant: true}
	}
	return c.moved(v, func(x *tensor) *tensor { return c.Reshape(x, shape...) })
}

func reshape(c *call) *value { return c.reshaped(c.input(0), c.reshapeTarget()...) }

// reshapeTarget returns the shape that a Reshape asks for, with the sizes that it leaves to the input filled in where they can be.
func (c *call) reshapeTarget() []int {
	x, shape := c.input(0), c.ints(1)
	from, stated := slices.Clone(x.shape), 1 // Both leave out the axes that are copied.
	for i, size := range shape {
		if size == 0 && !c.flag("allowzero") {
			if i >= len(x.shape) {
				c.fail("the shape %v copies an axis that %v lacks", shape, x.shape)
			}
			shape[i], from[i] = x.shape[i], 1
		} else if size >= 0 {
			stated = sizeTimes(stated, size)
		}
	}
	// A copied axis may be empty, so the size that is left open cannot always be found from the number of elements.
	if open := slices.Index(shape, -1); open >= 0 && !slices.Contains(shape[open+1:], -1) && stated > 0 && product(from)%stated == 0 {
		shape[open] = product(from) / stated
	}
	return shape
}

func squeeze(c *call) *value {
	x := c.input(0)
	axes := c.axes(c.list("axes", 1), len(x.shape))
	var shape []int
	for axis, size := range x.shape {
		if named := slices.Contains(axes, axis); named && size != 1 {
			c.fail("axis %d of the shape %v is not of size 1", axis, x.shape)
		} else if !named && (size != 1 || len(axes) > 0 || c.has(1)) {
			shape = append(shape, size)
		}
	}
	return c.reshaped(x, shape...)
}

func tile(c *call) *tensor {
	x, repeats := c.x(0), c.ints(1)
	if len(repeats) != x.Rank() || slices.ContainsFunc(repeats, func(count int) bool { return count < 0 }) {
		c.fail("the repeats %v do not fit the shape %v", repeats, x.Shape())
	}
	result := table(c, x.Rank(), func(axis int) int { return sizeTimes(x.Dim(axis), repeats[axis]) })
	if slices.Contains(result, 0) {
		return c.Zeros(x.Type(), result...)
	}
	c.checkRoom(x.Type(), result...)
	for axis, count := range repeats {
		if shape := x.Shape(); count != 1 {
			if len(shape) == op.MaxRank { // This frees an axis for the repeats.
				x = c.Broadcast(c.Reshape(x, product(shape[:axis]), 1, product(shape[axis:])), product(shape[:axis]), count, product(shape[axis:]))
			} else {
				x = c.Broadcast(c.Unsqueeze(x, axis), slices.Insert(x.Shape(), axis, count)...)
			}
			shape[axis] *= count
			x = c.Reshape(x, shape...)
		}
	}
	return x
}

// concat skips empty parts, because exporters give them shapes that do not fit the others.
func (c *call) concat(parts []*tensor, axis int) *tensor {
	full := slices.DeleteFunc(slices.Clone(parts), func(x *tensor) bool { return x.Len() == 0 })
	if len(full) == 1 {
		c.axis(axis, full[0].Rank())
		return full[0]
	} else if len(full) == 0 {
		full = parts
	}
	return c.Concat(full, axis)
}

func slice(c *call) *tensor {
	x, starts, ends, axes, steps := c.x(0), c.list("starts", 1), c.list("ends", 2), c.list("axes", 3), c.ints(4)
	if len(axes) == 0 {
		axes = span(0, len(starts))
	}
	if len(steps) == 0 {
		steps = slices.Repeat([]int{1}, len(starts))
	}
	if len(ends) != len(starts) || len(axes) != len(starts) || len(steps) != len(starts) || slices.Contains(steps, 0) {
		c.fail("the starts %v, ends %v, axes %v and steps %v do not fit together", starts, ends, axes, steps)
	}
	for i, axis := range c.axes(axes, x.Rank()) {
		length := x.Dim(axis)
		step := min(max(steps[i], -length-1), length+1)
		if step > 0 || length == 0 {
			start := clampIndex(starts[i], length, 0, length)
			x = c.SliceStep(x, axis, start, clampIndex(ends[i], length, start, length), max(step, 1))
			continue
		}
		start := clampIndex(starts[i], length, 0, length-1)
		end := clampIndex(ends[i], length, -1, start)
		if ends[i] == math.MaxInt64 || ends[i] == math.MaxInt32 { // Exporters mean the far end by it, in either direction.
			end = -1
		}
		first := start + ((start-end-step-1)/-step-1)*step // The position that is taken last.
		x = c.Flip(c.SliceStep(x, axis, min(first, start+1), start+1, -step), axis)
	}
	return x
}

// blockSize returns the attribute blocksize, whose square must divide the channels if they are split, and which must divide the sides otherwise.
func (c *call) blockSize(splitsChannels bool) int {
	size, shape := c.integer("blocksize"), c.input(0).shape
	if size > math.MaxInt16 || splitsChannels && shape[1]%(size*size) != 0 || !splitsChannels && shape[2]%size+shape[3]%size != 0 {
		c.fail("a blocksize of %d does not fit the shape %v", size, shape)
	}
	return size
}

func spaceToDepth(c *call) *tensor {
	x, b := c.x(0), c.blockSize(false)
	n, depth, h, w := x.Dim(0), x.Dim(1), x.Dim(2)/b, x.Dim(3)/b
	if x = c.Reshape(x, n, depth, h, b, w, b); c.choice("mode", "DCR", "CRD") == "DCR" {
		x = c.Permute(x, 0, 2, 4, 3, 5, 1)
	} else {
		x = c.Permute(x, 0, 2, 4, 1, 3, 5)
	}
	return c.Permute(c.Reshape(x, n, h, w, b*b*depth), 0, 3, 1, 2)
}

func depthToSpace(c *call) *tensor {
	x, b := c.x(0), c.blockSize(true)
	n, depth, h, w := x.Dim(0), x.Dim(1)/(b*b), x.Dim(2), x.Dim(3)
	if c.choice("mode", "DCR", "CRD") == "DCR" {
		x = c.Permute(c.Reshape(x, n, b, b, depth, h, w), 0, 4, 1, 5, 2, 3)
	} else {
		x = c.Permute(c.Reshape(x, n, depth, b, b, h, w), 0, 4, 2, 5, 3, 1)
	}
	return c.Permute(c.Reshape(x, n, h*b, w*b, depth), 0, 3, 1, 2)
}

func (c *call) axesOrAll(axes []int, rank int) []int {
	if len(axes) == 0 {
		return span(0, rank)
	}
	return c.axes(axes, rank)
}
