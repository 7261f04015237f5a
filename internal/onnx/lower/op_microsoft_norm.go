package lower

import (
	"slices"

	"github.com/tenon/tenon"
)

func init() {
	defineAll("SimplifiedLayerNormalization", func(c *call) []*value {
		x := c.materialized(c.input(0))
		y := c.delegate("RMSNormalization", x, c.input(1))
		if !c.wants(1) {
			return []*value{y}
		}
		inverse := c.inverseRootMeanSquare(c.tensor(x), span(c.tailAxis(), len(x.shape))...)
		return []*value{y, computed(c.as(inverse, c.elementType(c.integer("stash_type"))))}
	})
	defineAll(microsoft+"SkipLayerNormalization", skipLayerNorm)
	defineAll(microsoft+"SkipSimplifiedLayerNormalization", skipRMSNorm)
	defineAll(microsoft+"EmbedLayerNormalization", func(c *call) []*value {
		return c.embedLayerNorm(c.optional(8), func(_ int, x *tensor) *value { return computed(x) })
	})
	defineAll(microsoft+"QEmbedLayerNormalization", func(c *call) []*value {
		const toScale, toZeroPoint = 6, 11 // from the input that they belong to
		return c.embedLayerNorm(nil, func(i int, codes *tensor) *value {
			return c.dequantize(computed(codes), c.input(i+toScale), c.input(i+toZeroPoint), 0)
		})
	})
}

// inverseRootMeanSquare returns what an RMS norm multiplies x by. It keeps the axes, and is at least float32.
func (c *call) inverseRootMeanSquare(x *tensor, axes ...int) *tensor {
	mean := c.Reshape(c.Mean(c.eval("x * x", c.widened(x)), axes...), reducedShape(x.Shape(), axes, true)...)
	return c.eval("1 / sqrt(variance + epsilon)", mean, c.epsilon())
}

// The outputs of the two norms with a skip connection, after the first.
const (
	skipMean = iota + 1
	skipInverseDeviation
)

// skipSum returns the sum of the input, the skip connection and a bias, which may be nil. A pending product takes the other two in.
func (c *call) skipSum(bias *value) *tensor {
	x, skip := c.input(0), c.input(1)
	if !spreads(skip.shape, x.shape) {
		c.fail("skip has the shape %v, which does not fit an input of %v", skip.shape, x.shape)
	}
	_, isProduct := pendingAs[*contraction](skip)
	if _, both := pendingAs[*contraction](x); isProduct && !both && slices.Equal(x.shape, skip.shape) {
		x, skip = skip, x
	}
	return c.tensor(c.add(c.plusBias(x, bias), skip))
}

func skipLayerNorm(c *call) []*value {
	sum := c.skipSum(c.optional(4))
	var mean, inverse *tensor
	if c.wants(skipMean) || c.wants(skipInverseDeviation) {
		var variance *tensor
		mean, variance = c.moments(sum, []int{sum.Rank() - 1})
		mean, inverse = c.as(mean, tenon.Float32), c.eval("float32(1 / sqrt(variance + epsilon))", variance, c.epsilon())
	}
	return allComputed(c.LayerNorm(sum, c.x(2), c.tensor(c.optional(3)), c.epsilon()), mean, inverse, sum)
}

func skipRMSNorm(c *call) []*value {
	sum := c.skipSum(c.optional(3))
	var mean, inverse *tensor
	if c.wants(skipMean) || c.wants(skipInverseDeviation) {
		inverse = c.as(c.inverseRootMeanSquare(sum, sum.Rank()-1), tenon.Float32)
		mean = c.Zeros(tenon.Float32, inverse.Shape()...) // This norm subtracts no mean.
	}
	return allComputed(c.RMSNorm(sum, c.x(2), c.epsilon()), mean, inverse, sum)
}

// embedLayerNorm adds up BERT's three embeddings, and normalises the sum. positions may be nil. floats converts values that come from input i.
func (c *call) embedLayerNorm(positions *value, floats func(i int, x *tensor) *value) []*value {
	const ids, segmentIDs, wordTable, positionTable, segmentTable, gamma, beta, mask = 0, 1, 2, 3, 4, 5, 6, 7
	shape, width := c.input(ids).shape, c.input(wordTable).shape[1]
	fits := func(i int) bool { return !c.has(i) || slices.Equal(c.input(i).shape, shape) }
	switch {
	case c.has(segmentIDs) != c.has(segmentTable):
		c.fail("segment_ids and segment_embedding must be given together")
	case !fits(segmentIDs) || !fits(mask) || positions != nil && (!spreads(positions.shape, shape) || positions.shape[1] != shape[1]):
		c.fail("segment_ids, mask and position_ids must have the shape of input_ids, %v", shape)
	case c.input(positionTable).shape[1] != width || c.has(segmentTable) && c.input(segmentTable).shape[1] != width:
		c.fail("its embeddings differ in width")
	case positions == nil && shape[1] > c.input(positionTable).shape[0]:
		c.failAs(tenon.ErrIndex, "there are %d tokens, but embeddings for only %d positions", shape[1], c.input(positionTable).shape[0])
	}
	rows := func(table int, indices *tensor) *value { return floats(table, c.Gather(c.x(table), indices, 0)) }
	sum := rows(wordTable, c.x(ids))
	if positions != nil {
		sum = c.add(sum, rows(positionTable, c.tensor(positions)))
	} else {
		sum = c.add(sum, floats(positionTable, c.Slice(c.x(positionTable), 0, 0, shape[1])))
	}
	if c.has(segmentIDs) {
		sum = c.add(sum, rows(segmentTable, c.x(segmentIDs)))
	}
	var lengths *tensor
	if c.wants(1) && c.has(mask) {
		lengths = c.as(c.Sum(c.eval("int32(mask == 1)", c.x(mask)), 1), tenon.Int32)
	} else if c.wants(1) {
		lengths = c.Zeros(tenon.Int32, shape[0])
	}
	y := c.LayerNorm(c.tensor(sum), c.tensor(floats(gamma, c.x(gamma))), c.tensor(floats(beta, c.x(beta))), c.epsilon())
	return allComputed(y, lengths, c.tensor(sum))
}
