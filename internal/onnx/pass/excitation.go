package pass

import (
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// fuseExcitations finds squeeze-and-excitation blocks whose layers are convolutions. Only half types have a kernel for them.
func fuseExcitations(e *editor) {
	if e.Half == 0 && !e.hasHalf {
		return
	}
	for _, gate := range []string{"Sigmoid", "HardSigmoid"} {
		for _, activation := range []string{"Relu", "Swish"} {
			for _, mean := range []string{"GlobalAveragePool", "ReduceMean"} {
				e.replace(of("Mul", of(gate, of("Conv", of(activation, of("Conv", of(mean, "x"))))), "x"), becomeExcitation)
			}
		}
	}
}

func becomeExcitation(n *ir.Node, m match) string {
	gate, excite, activation, squeeze, mean := m.nodes[1], m.nodes[2], m.nodes[3], m.nodes[4], m.nodes[5]
	hidden, channels, ok := pointwiseSizes(squeeze)
	outputs, inputs, alsoOK := pointwiseSizes(excite)
	switch {
	case !ok || !alsoOK || outputs != channels || inputs != hidden:
		return "its layers are not plain 1×1 convolutions with stored weights, from the channels and back"
	case mean.Op == "ReduceMean" && (!isMeanOfPixels(mean) || mean.Int("keepdims") == 0):
		return "its mean is not over the height and the width"
	case activation.Op == "Swish" && activation.Variant != ir.WrittenOut && activation.Float("alpha") != 1:
		return "its activation is not SiLU"
	case gate.Op == "HardSigmoid" && gate.Float("alpha") == 0:
		return "its gate has no slope"
	}
	attributes := ir.Attributes{"activation": intAttribute(int(tenon.ReLU)), "alpha": floatAttribute(0), "beta": floatAttribute(0)}
	if activation.Op == "Swish" {
		attributes["activation"] = intAttribute(int(tenon.SiLU))
	}
	if gate.Op == "HardSigmoid" {
		attributes["alpha"], attributes["beta"] = floatAttribute(gate.Float("alpha")), floatAttribute(gate.Float("beta"))
	}
	become(n, ir.SqueezeExcite, attributes, m.values["x"], squeeze.Inputs[1], biasOf(squeeze), excite.Inputs[1], biasOf(excite))
	return ""
}

func biasOf(conv *ir.Node) *ir.Value {
	if len(conv.Inputs) < 3 {
		return nil
	}
	return conv.Inputs[2]
}

// pointwiseSizes gives the channels of a 2-D convolution with constant weights, if it is a valid one that only mixes the channels of a pixel.
func pointwiseSizes(conv *ir.Node) (outputs, inputs int, ok bool) {
	w, bias := conv.Inputs[1].Constant, biasOf(conv)
	if w == nil || len(w.Shape) != 4 || w.Shape[2] != 1 || w.Shape[3] != 1 || conv.Int("group") != 1 {
		return 0, 0, false
	}
	for name, plain := range map[string][]int{"kernel_shape": {1, 1}, "strides": {1, 1}, "dilations": {1, 1}, "pads": {0, 0, 0, 0}} {
		if given := conv.Attributes.Ints(name); len(given) > 0 && !slices.Equal(given, plain) {
			return 0, 0, false
		}
	}
	return w.Shape[0], w.Shape[1], bias == nil || bias.Constant != nil && slices.Equal(bias.Constant.Shape, w.Shape[:1])
}

// isMeanOfPixels reports whether a ReduceMean is over the last two of four axes, as exporters write a global average pooling.
func isMeanOfPixels(n *ir.Node) bool {
	axes := n.Attributes.Ints("axes")
	if len(n.Inputs) > 1 && n.Inputs[1] != nil && n.Inputs[1].Constant != nil && n.Inputs[1].Constant.Len() == 2 {
		axes = tenon.Values[int](n.Inputs[1].Constant.Array)
	}
	axes = slices.Sorted(slices.Values(axes))
	return slices.Equal(axes, []int{2, 3}) || slices.Equal(axes, []int{-2, -1})
}
