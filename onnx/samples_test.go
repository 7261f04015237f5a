package onnx_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/need"
	"github.com/tenon/tenon/internal/onnx/file"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
	"github.com/tenon/tenon/internal/onnx/ir"
	"github.com/tenon/tenon/onnx"
)

// A sample is a small valid model with its inputs, for the tests that change models.
type sample struct {
	name   string
	data   []byte
	inputs arrays
}

// A specimen is a decoded copy of a sample, which a test may change.
type specimen struct {
	*file.Model
	inputs arrays
}

func (s sample) decode(t testing.TB) specimen {
	decoded := must(file.Decode(s.data))(t)
	for i := range decoded.Graph.Inputs {
		decoded.Graph.Inputs[i].Shaped, decoded.Graph.Inputs[i].Shape = false, nil
	}
	return specimen{decoded, maps.Clone(s.inputs)}
}

func (s specimen) run(dev *tenon.Device, options ...onnx.Option) (arrays, error) {
	model, err := onnx.LoadDecoded(dev, s.Model, append(options, onnx.WithTripLimit(100))...) // A change can make a loop endless.
	if err != nil {
		return nil, err
	}
	defer func() { _ = model.Close() }()
	return model.Run(context.Background(), s.inputs)
}

// graphs returns the main graph and all subgraphs.
func (s specimen) graphs() []*file.Graph {
	all := []*file.Graph{s.Graph}
	for i := 0; i < len(all); i++ {
		for _, n := range all[i].Nodes {
			for _, name := range slices.Sorted(maps.Keys(n.Attributes)) {
				if body := n.Attributes[name].Graph; body != nil {
					all = append(all, body)
				}
			}
		}
	}
	return all
}

func (s specimen) schema(n *file.Node) *ir.Schema {
	return ir.Lookup(ir.Qualified(n.Domain, n.Op), s.Opsets[""])
}

func storedTensor(t testing.TB, name string, a tenon.Array) *file.Tensor {
	return must(file.DecodeTensor(onnxbuild.Header(name, a.Type, a.Shape...).Bytes(9, a.Data)))(t)
}

// nodeSamples returns the node tests that tenon loads, other than those that write an operator out as many.
func nodeSamples(t *testing.T) (samples []sample) {
	root := need.Path(t, need.ONNX, "TENON_ONNX_NODES", "")
	for _, entry := range must(os.ReadDir(root))(t) {
		if strings.Contains(entry.Name(), "_expanded") {
			continue
		}
		folder := filepath.Join(root, entry.Name())
		s := sample{entry.Name(), must(os.ReadFile(filepath.Join(folder, "model.onnx")))(t), arrays{}}
		checked, bytes := ir.Check(must(file.Decode(s.data))(t), func(string) bool { return false }), 0
		if len(checked.Unsupported) > 0 {
			continue
		}
		for i, p := range checked.Graph.Inputs {
			data := must(os.ReadFile(filepath.Join(folder, "test_data_set_0", fmt.Sprintf("input_%d.pb", i))))(t)
			s.inputs[p.Name], bytes = must(must(file.DecodeTensor(data))(t).Array(nil))(t), bytes+len(data)
		}
		if bytes < 1<<15 {
			samples = append(samples, s)
		}
	}
	return samples
}

// sampleOf returns a model of one node. An input of the type 0 is left out.
func sampleOf(op string, opset int, stated attributes, inputs ...tenon.Array) sample {
	var g graph
	s, names := sample{name: fmt.Sprint(op, "-", opset), inputs: arrays{}}, make([]string, len(inputs))
	for i, a := range inputs {
		if a.Type != 0 {
			names[i] = g.Input(fmt.Sprint("x", i), a.Type, a.Shape...)
			s.inputs[names[i]] = a
		}
	}
	outputs := []string{"first", "second", "third"}[:max(ir.Count(ir.Lookup(op, opset).Outputs).Least, 1)]
	g.Node(op, stated, names, outputs...)
	g.Output("y", outputs[0], f32)
	s.data = g.Model(opset)
	return s
}

func someBytes(shape ...int) tenon.Array {
	a := tenon.Array{Type: tenon.Uint8, Shape: shape}
	for i := range a.Len() {
		a.Data = append(a.Data, byte(90+i*37%71))
	}
	return a
}

// ownSamples has what the node tests lack: fused forms, sequences, old opsets, random numbers and ONNX Runtime's operators.
func ownSamples() []sample {
	const ms = "com.microsoft."
	var none tenon.Array
	scale, zero, image := onnxbuild.Scalar[float32](0.05), onnxbuild.Scalar[uint8](128), someBytes(1, 2, 4, 4)
	ints, floats := func(list ...int) tenon.Array { return tenon.NewArray(list) }, func(list ...float32) tenon.Array { return tenon.NewArray(list) }

	var lists graph
	position := lists.Input("at", tenon.Int64)
	parts := lists.Op("SplitToSequence", nil, lists.Input("x", f32, 4, 2), lists.Input("size", tenon.Int64))
	parts = lists.Op("SequenceInsert", nil, lists.Op("SequenceErase", nil, parts, position), lists.Op("SequenceAt", nil, parts, position), position)
	lists.Output("y", lists.Op("ConcatFromSequence", attributes{"axis": 0}, parts), f32)
	pair := lists.Op("SequenceConstruct", nil, "x", "x")
	lists.Output("z", lists.Op("SequenceLength", nil, lists.Op("SequenceInsert", nil, lists.Op("SequenceEmpty", nil), lists.Op("SequenceAt", nil, pair, position))), f32)

	recurrent := func(op string, gates, functions int) sample {
		return sampleOf(op, 14, attributes{"activations": slices.Repeat([]string{"HardSigmoid"}, functions)}, noise(3, 1, 2), noise(1, 2*gates, 2), noise(1, 2*gates, 2))
	}
	var pieces graph
	pieces.Output("y", pieces.Op("ConcatFromSequence", attributes{"axis": 0}, pieces.Op("SplitToSequence", nil, pieces.Input("x", f32, 2, 3))), f32)

	samples := []sample{
		recurrent("RNN", 1, 1), recurrent("GRU", 3, 2), recurrent("LSTM", 4, 3),
		{"pieces", pieces.Model(17), arrays{"x": noise(2, 3)}},
		sampleOf("LpPool", 18, attributes{"kernel_shape": []int{2}, "strides": []int{2}}, noise(1, 1, 5)),
		{"mlp", mlp(4), arrays{"x": noise(2, 4)}},
		{"vision", vision(), arrays{"x": noise(1, 4, 6, 6)}},
		{"counter", counter(), arrays{"x": onnxbuild.Scalar[float32](1), "limit": onnxbuild.Scalar[float32](9)}},
		{"sequences", lists.Model(17), arrays{"x": noise(4, 2), "at": onnxbuild.Scalar(1), "size": onnxbuild.Scalar(2)}},
		sampleOf("BatchNormalization", 7, nil, noise(2, 2, 3), noise(2), noise(2), noise(2), filled(2, 2)),
		sampleOf("Clip", 7, attributes{"min": -0.2, "max": 0.2}, noise(8)),
		sampleOf("GlobalLpPool", 7, nil, noise(1, 2, 3)),
		sampleOf("Pad", 7, attributes{"pads": []int{1, 0, 0, 1}}, noise(2, 3)),
		sampleOf("Slice", 7, attributes{"starts": []int{1}, "ends": []int{2}, "axes": []int{1}}, noise(3, 3)),
		sampleOf("Split", 7, attributes{"split": []int{3}}, noise(3, 2)),
		sampleOf("Squeeze", 7, attributes{"axes": []int{0}}, noise(1, 3, 1)),
		sampleOf("TopK", 7, attributes{"k": 2}, noise(2, 3)),
		sampleOf("Unsqueeze", 7, attributes{"axes": []int{0}}, noise(3)),
		sampleOf("Resize", 10, nil, noise(1, 1, 2, 3), floats(1, 1, 2, 2)),
		sampleOf("Upsample", 7, attributes{"scales": []float64{1, 1, 2, 2}}, noise(1, 1, 2, 3)),
		sampleOf("RandomNormal", 7, attributes{"shape": []int{2, 3}, "seed": 1.0}),
		sampleOf("RandomUniform", 7, attributes{"shape": []int{2, 3}, "seed": 1.0}),
		sampleOf("RandomNormalLike", 7, attributes{"seed": 1.0}, noise(2, 3)),
		sampleOf("RandomUniformLike", 7, attributes{"seed": 1.0}, noise(2, 3)),
		sampleOf("Expand", 8, nil, noise(3, 1), ints(2, 3, 2)),
		sampleOf(ms+"QuantizeLinear", 17, nil, noise(2, 2), floats(0.01, 0.02), someBytes(2)),
		sampleOf(ms+"DequantizeLinear", 17, nil, someBytes(2, 2), floats(0.01, 0.02), someBytes(2)),
		sampleOf(ms+"QLinearAdd", 17, nil, image, scale, zero, image, scale, zero, scale, zero),
		sampleOf(ms+"QLinearMul", 17, nil, image, scale, zero, image, scale, zero, scale, zero),
		sampleOf(ms+"QLinearSigmoid", 17, nil, image, scale, zero, scale, zero),
		sampleOf(ms+"QLinearLeakyRelu", 17, nil, image, scale, zero, scale, zero),
		sampleOf(ms+"QLinearSoftmax", 17, attributes{"opset": 13, "axis": 1}, image, scale, zero, scale, zero),
		sampleOf(ms+"QLinearAveragePool", 17, attributes{"kernel_shape": []int{3, 3}, "pads": []int{1, 1, 1, 1}, "strides": []int{2, 2}}, image, scale, zero, scale, zero),
		sampleOf(ms+"QLinearGlobalAveragePool", 17, nil, image, scale, zero, scale, zero),
		sampleOf(ms+"QLinearWhere", 17, nil, tenon.NewArray([]bool{true, false, true, true}), image, scale, zero, image, scale, zero, scale, zero),
		sampleOf(ms+"QLinearConcat", 17, attributes{"axis": 1}, scale, zero, image, scale, zero, image, scale, zero),
		sampleOf(ms+"QGemm", 17, nil, someBytes(2, 2), scale, zero, someBytes(2, 2), scale, zero, tenon.NewArray([]int32{5, 6}), scale, zero),
		sampleOf(ms+"DynamicQuantizeLSTM", 17, attributes{"hidden_size": 2, "activations": []string{"HardSigmoid", "Tanh", "Tanh"}},
			noise(3, 1, 2), someBytes(1, 2, 8), someBytes(1, 2, 8), noise(1, 16), none, none, none, none,
			floats(0.05), someBytes(1), floats(0.05), someBytes(1)),
	}
	for _, kind := range strings.Fields("L1 L2 LogSum LogSumExp Mean Sum SumSquare") {
		samples = append(samples, sampleOf("Reduce"+kind, 7, nil, filled(2, 2, 3)))
	}
	return append(samples, microsoftSamples()...)
}
