package pass

import (
	"math"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// A file does not say which of its initializers were learnt. This file tells from how they are used, and from their values.

// The inputs of each operator that are weights, and those that are never learnt.
var (
	weightInputs = map[string][]int{
		"MatMul": {0, 1}, "Gemm": {0, 1, 2}, "Conv": {1, 2}, "ConvTranspose": {1, 2}, "PRelu": {1}, "Gather": {0},
		"LSTM": {1, 2, 3}, "GRU": {1, 2, 3}, "RNN": {1, 2, 3}, "RMSNormalization": {1},
		"GroupedMatMul": {1, 3}, "CausalConvWithState": {1, 2}, "DeformConv": {1, 3},
		"BatchNormalization": {1, 2}, "LayerNormalization": {1, 2}, "InstanceNormalization": {1, 2}, "GroupNormalization": {1, 2},
		"SimplifiedLayerNormalization": {1}, "com.microsoft.SkipLayerNormalization": {2, 3, 4}, "com.microsoft.SkipSimplifiedLayerNormalization": {2, 3},
		"com.microsoft.EmbedLayerNormalization": {2, 3, 4, 5, 6}, "com.microsoft.Attention": {1, 2}, "com.microsoft.MultiHeadAttention": {3},
		"com.microsoft.FusedMatMul": {0, 1}, "com.microsoft.FusedGemm": {0, 1, 2}, "com.microsoft.FusedConv": {1, 2},
		"com.microsoft.BiasGelu": {1}, "com.microsoft.FastGelu": {1}, "com.microsoft.GroupQueryAttention": {11, 14, 15}, matMulNBits: {5},
	}
	settingInputs = map[string][]int{
		"BatchNormalization": {3, 4}, "RotaryEmbedding": {1, 2}, "Pow": {1}, "Clip": {1, 2}, "OneHot": {2}, "STFT": {2},
		"QuantizeLinear": {1}, "DequantizeLinear": {1}, "QLinearMatMul": {1, 4, 6}, "QLinearConv": {1, 4, 6},
		"NegativeLogLikelihoodLoss": {2}, "SoftmaxCrossEntropyLoss": {2},
		"com.microsoft.RotaryEmbedding": {2, 3}, "com.microsoft.GroupQueryAttention": {7, 8}, matMulNBits: {2, 3}, gatherBlockQuantized: {2},
		"com.microsoft.DynamicQuantizeMatMul": {2}, "com.microsoft.MatMulIntegerToFloat": {2, 3}, "com.microsoft.QAttention": {3, 4},
	}
	// bufferNames end the names that frameworks give to such tensors, where a norm or a rotation is written out.
	bufferNames = namesOf("running_mean running_var moving_mean moving_variance inv_freq")
	// exporterName matches the names that PyTorch's exporter gives to tensors that the model did not name.
	exporterName = regexp.MustCompile(`^val_\d+$`)
)

// A use is one input of a node.
type use struct {
	node  *ir.Node
	input int
}

func (u use) isIn(table map[string][]int) bool {
	return !u.node.Custom && slices.Contains(table[u.node.Op], u.input)
}

// other returns the second operand of a node that has two, or nil.
func (u use) other() *ir.Value {
	if len(u.node.Inputs) != 2 {
		return nil
	}
	return u.node.Inputs[1-u.input]
}

// handsOn reports whether the node's results have the input's elements, perhaps moved or in another type.
func (u use) handsOn() bool {
	return !u.node.Custom && u.input == 0 && (views[u.node.Op] || castsToFloat(u.node) || u.node.Op == "CastLike")
}

// A usage links the nodes of a checked graph.
type usage struct {
	uses      map[*ir.Value][]use
	producers map[*ir.Value]*ir.Node
}

// ChooseParameters returns the float initializers of the main graph that training should change. It leaves out
// scalars, masks, running statistics, quantisation scales, and fixed position encodings.
func ChooseParameters(checked *ir.Graph, read func(*file.Tensor) (*ir.Constant, error)) (map[*file.Tensor]bool, error) {
	g, values := usage{map[*ir.Value][]use{}, map[*ir.Value]*ir.Node{}}, map[*file.Tensor]*ir.Value{}
	checked.Walk(func(_ *ir.Graph, n *ir.Node) {
		for i, v := range n.Inputs {
			if v != nil {
				g.uses[v], values[v.Stored] = append(g.uses[v], use{n, i}), v
			}
		}
		for _, v := range n.Outputs {
			g.producers[v] = n
		}
	})
	chosen := map[*file.Tensor]bool{}
	for _, t := range checked.Stored {
		if v := values[t]; v != nil && v.Element.IsFloat() && !bufferNames[strings.TrimPrefix(path.Ext("."+t.Name), ".")] {
			c, err := read(t)
			if err != nil {
				return nil, err
			}
			chosen[t] = g.isLearnt(v, t.Name, c.Array)
		}
	}
	return chosen, nil
}

// allUses lists the uses of a value, and those of what views and casts make of it.
func (g usage) allUses(v *ir.Value) []use {
	uses := slices.Clone(g.uses[v])
	for i := 0; i < len(uses); i++ {
		if uses[i].handsOn() {
			for _, result := range uses[i].node.Outputs {
				uses = append(uses, g.uses[result]...)
			}
		}
	}
	return uses
}

func (g usage) isLearnt(v *ir.Value, name string, a tenon.Array) bool {
	uses := g.allUses(v)
	isSetting := func(u use) bool { return u.isIn(settingInputs) || u.node.Schema.HostReads(u.input) || g.makesAngles(u) }
	switch inLayer := slices.ContainsFunc(uses, func(u use) bool { return u.isIn(weightInputs) }); {
	case a.Len() == 0 || len(a.Shape) == 0 || slices.ContainsFunc(uses, isSetting):
		return false
	case inLayer && len(a.Shape) > 1:
		return true
	case exporterName.MatchString(name) && isUniform(a): // It is a filler, such as the ones that stand for a norm's missing scale.
		return false
	case inLayer:
		return true
	case a.Len() == 1: // It is a scalar, unless it is the bias of a layer with one output.
		return slices.ContainsFunc(uses, func(u use) bool { return u.node.Op == "Add" && g.comesFrom(u.other(), "MatMul") })
	}
	values := tenon.Values[float32](a)
	return !isMask(values, slices.ContainsFunc(uses, g.masksScores)) && !isSinusoidal(values, a.Shape[len(a.Shape)-1])
}

func (g usage) comesFrom(v *ir.Value, op string) bool {
	return v != nil && g.producers[v] != nil && g.producers[v].Op == op
}

// firstReader returns the first node that reads n's first result, or nil.
func (g usage) firstReader(n *ir.Node) *ir.Node {
	if uses := g.uses[firstOutput(n)]; len(uses) > 0 {
		return uses[0].node
	}
	return nil
}

func (g usage) masksScores(u use) bool {
	next := g.firstReader(u.node)
	return u.node.Op == "Attention" && u.input == 3 || u.node.Op == "Add" && next != nil && next.Op == "Softmax"
}

// farthest bounds the views that makesAngles looks through, in each direction.
const farthest = 8

// makesAngles reports whether the input multiplies integer positions, and the product goes to a sine or a cosine.
func (g usage) makesAngles(u use) bool {
	if u.node.Op != "Mul" && u.node.Op != "MatMul" && u.node.Op != "Einsum" || u.other() == nil {
		return false
	}
	next, source := g.firstReader(u.node), u.other()
	for range farthest {
		if next != nil && (views[next.Op] || next.Op == "Concat") {
			next = g.firstReader(next)
		}
		if n := g.producers[source]; n != nil && source.Element.IsFloat() && (use{n, 0}).handsOn() {
			source = n.Inputs[0]
		}
	}
	return next != nil && (next.Op == "Sin" || next.Op == "Cos") && (!source.Element.IsFloat() || g.comesFrom(source, "Range"))
}

func isUniform(a tenon.Array) bool {
	values := tenon.Values[float32](a)
	return slices.Min(values) == slices.Max(values)
}

// isMask reports whether values look like a mask: some are infinite, or there are only zeros and
// ones, or only zeros and a hugely negative number. Zeros alone are one only before a softmax.
func isMask(values []float32, beforeSoftmax bool) bool {
	const hides = -1e4
	low, high := slices.Min(values), slices.Max(values)
	switch {
	case math.IsInf(float64(low), 0) || math.IsInf(float64(high), 0):
		return true
	case slices.ContainsFunc(values, func(v float32) bool { return v != low && v != high }):
		return false
	}
	return low == 0 && high == 1 || low <= hides && high <= 0 || low == 0 && high == 0 && beforeSoftmax
}

// isSinusoidal reports whether rows of a width look like the sines or cosines of positions, which an exporter
// computes ahead for a fixed length. They lie within ±1, and only the first row, at the angle 0, is all zeros and ones.
func isSinusoidal(values []float32, width int) bool {
	isFraction := func(v float32) bool { return v != 0 && v != 1 }
	return !slices.ContainsFunc(values[:width], isFraction) && slices.ContainsFunc(values[width:], isFraction) && slices.Min(values) >= -1 && slices.Max(values) <= 1
}
