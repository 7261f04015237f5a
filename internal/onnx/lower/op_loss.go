package lower

import (
	"slices"

	"github.com/tenon/tenon"
)

func init() {
	define("NegativeLogLikelihoodLoss", func(c *call) *tensor { return c.likelihoodLoss(c.x(0)) })
	defineAll("SoftmaxCrossEntropyLoss", crossEntropyLoss)
}

func crossEntropyLoss(c *call) []*value {
	x := c.widened(c.x(0))
	if c.Tracks(x) && !c.wants(1) { // CrossEntropy gives an ignored position a gradient of 0, even if its scores are NaN.
		labels, ignored := c.labels()
		marked := c.eval("int64(where(ignored, mark, where(label == mark, -1, label)))", ignored, tenon.IgnoredLabel, labels)
		return allComputed(c.reducedLoss(c.CrossEntropy(x, marked, tenon.NoReduction), labels, ignored))
	} else if x.Len() > 0 {
		x = c.LogSoftmax(x, 1)
	}
	if !c.wants(1) {
		return allComputed(c.likelihoodLoss(x))
	}
	return allComputed(c.likelihoodLoss(x), c.as(x, c.input(0).dtype))
}

// likelihoodLoss returns the node's loss for log-probabilities of [N, Classes, ...].
func (c *call) likelihoodLoss(logs *tensor) *tensor {
	labels, ignored := c.labels()
	return c.reducedLoss(c.Neg(c.widened(c.Squeeze(c.GatherElements(logs, c.Unsqueeze(labels, 1), 1), 1))), labels, ignored)
}

// labels checks a loss's shapes. It returns the labels, with 0 for each that is ignored, and a mask of those.
func (c *call) labels() (labels, ignored *tensor) {
	x, labels := c.x(0), c.as(c.x(1), tenon.Int64)
	if !slices.Equal(labels.Shape(), slices.Delete(x.Shape(), 1, 2)) {
		c.fail("labels of the shape %v do not fit an input of %v", labels.Shape(), x.Shape())
	} else if c.has(2) && c.input(2).len() != x.Dim(1) {
		c.fail("weights of the shape %v do not fit %d classes", c.input(2).shape, x.Dim(1))
	} else if !c.Has("ignore_index") {
		return labels, c.Zeros(tenon.Bool, labels.Shape()...)
	}
	ignored = c.Equal(labels, c.tensor(scalar(c.integer("ignore_index"))))
	return c.Where(ignored, c.Zeros(tenon.Int64), labels), ignored
}

// reducedLoss weights the loss of each position by its class, and applies the node's reduction.
func (c *call) reducedLoss(losses, labels, ignored *tensor) *tensor {
	weights := c.Full(losses.Type(), 1)
	if c.has(2) {
		weights = c.Gather(c.widened(c.x(2)), labels, 0)
	}
	// An ignored position has read class 0. Both factors are cleared there, as either may be infinite.
	const cleared = "where(ignored, 0, x)"
	weights = c.eval(cleared, ignored, weights)
	loss := c.Mul(c.eval(cleared, ignored, losses), weights)
	switch c.choice("reduction", "mean", "sum", "none") {
	case "mean":
		loss = c.Div(c.Sum(loss), c.Sum(weights))
	case "sum":
		loss = c.Sum(loss)
	}
	return c.as(loss, c.input(0).dtype)
}
