package lower

import (
	"cmp"
	"slices"

	"github.com/tenon/tenon"
)

func init() {
	define("Gather", gather)
	define("GatherND", gatherND)
	define("ReverseSequence", func(c *call) *tensor {
		return c.reversedSequences(c.x(0), c.x(1), c.integer("batch_axis"), c.integer("time_axis"))
	})
}

// memoryOrder returns the permutation that sorts x's axes by their strides, and its inverse.
func memoryOrder(x *tensor) (order, back []int) {
	order, back, strides := span(0, x.Rank()), make([]int, x.Rank()), x.Strides()
	if !slices.Contains(strides, 0) {
		slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(strides[b], strides[a]) })
	}
	for i, axis := range order {
		back[axis] = i
	}
	return order, back
}

// pick is a gather that keeps x's order in memory, such as channels-last.
func (c *call) pick(x *tensor, axis int, indices []int) *tensor {
	order, back := memoryOrder(x)
	return c.Permute(c.Gather(c.Permute(x, order...), listed(c, indices), back[axis]), back...)
}

// index checks a position along an axis, and counts a negative one from the end.
func (c *call) index(index, length int) int {
	if index < -length || index >= length {
		c.failAs(tenon.ErrIndex, "the index %d is outside an axis of %d", index, length)
	} else if index < 0 {
		return index + length
	}
	return index
}

// reversedSequences reverses the first steps of each sequence in a batch, as many as its length says.
func (c *call) reversedSequences(x, lengths *tensor, batch, time int) *tensor {
	if batch == time || lengths.Len() != x.Dim(batch) {
		c.fail("lengths of the shape %v do not fit an input of %v with the batch on axis %d and time on axis %d", lengths.Shape(), x.Shape(), batch, time)
	} else if x.Len() == 0 {
		return x
	}
	c.checkRoom(x.Type(), x.Shape()...)
	from := c.eval("int64(where(t < length, length - 1 - t, t))", c.along(c.positions(x.Dim(time)), time, x.Rank()), c.along(lengths, batch, x.Rank()))
	return c.gatherElements(x, c.Broadcast(from, x.Shape()...), time)
}

func gather(c *call) *tensor {
	x, indices := c.x(0), c.input(1)
	axis := c.axis(c.integer("axis"), x.Rank())
	if indices.array == nil || indices.len() != 1 {
		return c.Gather(x, c.x(1), axis, tenon.WrapNegative())
	}
	at := c.index(c.ints(1)[0], x.Dim(axis))
	return c.Reshape(c.Slice(x, axis, at, at+1), slices.Replace(x.Shape(), axis, axis+1, indices.shape...)...)
}

func gatherND(c *call) *tensor {
	x, indices, batch := c.x(0), c.x(1), c.integer("batch_dims")
	shape, lists, depth := x.Shape(), indices.Shape()[:indices.Rank()-1], indices.Dim(-1)
	if batch > len(lists) || depth > len(shape)-batch || !slices.Equal(lists[:batch], shape[:batch]) {
		c.fail("indices of the shape %v do not fit data of %v", indices.Shape(), shape)
	}
	flat := c.Reshape(x, slices.Concat(shape[:batch], []int{product(shape[batch : batch+depth])}, shape[batch+depth:])...)
	if known := c.input(1); known.array != nil && depth > 1 {
		return c.Gather(flat, c.Reshape(c.knownPositions(c.ints(1), shape[batch:batch+depth]), lists...), batch, tenon.MatchOuter())
	}
	return c.Gather(flat, c.flatPositions(indices, shape[batch:batch+depth]), batch, tenon.MatchOuter(), tenon.WrapNegative())
}

// flatPositions turns the coordinates along the last axis of indices into row-major positions
// in a shape. A single coordinate is left as it is, so the caller must wrap and check it.
func (c *call) flatPositions(indices *tensor, shape []int) *tensor {
	if len(shape) == 1 {
		return c.Squeeze(indices, -1)
	}
	positions := c.Zeros(tenon.Int64, indices.Shape()[:indices.Rank()-1]...)
	for i, length := range shape { // Looking each coordinate up also wraps and checks it.
		at := c.Gather(c.positions(length), c.Squeeze(c.Slice(indices, -1, i, i+1), -1), 0, tenon.WrapNegative())
		positions = c.Add(c.Scale(positions, float64(length)), at)
	}
	return positions
}

// knownPositions is flatPositions for coordinates that the host knows, and gives a vector. It saves several launches.
func (c *call) knownPositions(coordinates, shape []int) *tensor {
	return tabled(c, len(coordinates)/len(shape), func(i int) (position int) {
		for axis, length := range shape {
			position = position*length + c.index(coordinates[i*len(shape)+axis], length)
		}
		return position
	})
}
