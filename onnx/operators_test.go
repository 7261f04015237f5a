package onnx_test

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
)

// A nodeCase is a model of one node. Its inputs are arrays, or nil for one that is left out.
type nodeCase struct {
	op         string
	attributes attributes
	inputs     []any
	want       string // the first output, or a phrase of the error
}

func floatsOf(values ...float32) tenon.Array { return tenon.NewArray(values) }

func intsOf(values ...int) tenon.Array { return tenon.NewArray(values) }

func reshapedTo(a tenon.Array, shape ...int) tenon.Array {
	a.Shape = shape
	return a
}

func zerosOf(t tenon.DType, shape ...int) tenon.Array {
	return tenon.Array{Type: t, Shape: shape, Data: make([]byte, tenon.Array{Shape: shape}.Len()*t.Size())}
}

// undeclaredOutput makes a value an output, without a type or a shape.
func undeclaredOutput(g *graph, name, value string) {
	g.Node("Identity", nil, []string{value}, name)
	g.Message = g.Bytes(12, message{}.Texts(1, name))
}

// model feeds all inputs, or stores all but the first.
func (c nodeCase) model(opset int, stored bool) ([]byte, arrays) {
	var g graph
	names, fed := make([]string, len(c.inputs)), arrays{}
	for i, input := range c.inputs {
		if a, ok := input.(tenon.Array); ok && stored && i > 0 {
			names[i] = g.Constant(a)
		} else if ok {
			names[i] = g.Input(fmt.Sprint("x", i), a.Type, a.Shape...)
			fed[names[i]] = a
		}
	}
	outputs := []string{"first"}
	switch c.op {
	case "TopK", "Split":
		outputs = append(outputs, "second")
	case "DynamicQuantizeLinear":
		outputs = append(outputs, "scale", "zero")
	}
	g.Node(c.op, c.attributes, names, outputs...)
	undeclaredOutput(&g, "y", "first")
	return g.Model(opset), fed
}

func checkNodes(t *testing.T, opset int, cases []nodeCase) {
	t.Helper()
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, c := range cases {
			t.Run(c.op, func(t *testing.T) {
				for _, stored := range []bool{false, true} {
					data, inputs := c.model(opset, stored)
					gives(t, parse(t, dev, data), inputs, c.want)
				}
			})
		}
	})
}

func TestAttentionHidesKeys(t *testing.T) {
	nan := float32(math.NaN())
	tokens := func(values ...float32) tenon.Array { return reshapedTo(floatsOf(values...), 1, 1, len(values), 1) }
	two, four, values := tokens(0, 0), tokens(0, 0, 0, 0), tokens(0, 8, 16, 24)
	seen := tenon.NewArray([]bool{false, false, true, false}, 2, 2)
	checkNodes(t, 25, []nodeCase{
		{"Attention", attributes{"is_causal": 1, "softcap": 2.0}, []any{two, two, tokens(0, 100)}, "float32[1 1 2 1] [0 50]"},
		{"Attention", attributes{"softcap": 2.0}, []any{two, two, tokens(3, 100), seen}, "float32[1 1 2 1] [0 3]"},
		{"Attention", attributes{"softmax_precision": 11}, []any{two, two, tokens(3, 100), seen}, "float32[1 1 2 1] [0 3]"},
		{"Attention", attributes{"left_window_size": 1, "right_window_size": 0}, []any{four, four, values}, "float32[1 1 4 1] [0 4 12 20]"},
		{"Attention", attributes{"left_window_size": 0, "right_window_size": math.MaxInt}, []any{tokens(0), four, values}, "float32[1 1 1 1] [12]"},
		{"Attention", attributes{"is_causal": 1}, []any{tokens(0), four, values, nil, nil, nil, intsOf(2)}, "float32[1 1 1 1] [4]"},
		{"Attention", attributes{"is_causal": 1}, []any{four, four, tokens(2, 8, 16, 24), nil, nil, nil, intsOf(2)}, "float32[1 1 4 1] [0 0 2 5]"},
		{"Attention", attributes{"left_window_size": 1}, []any{tokens(0), tokens(0), tokens(8), nil, two, tokens(100, 2)}, "float32[1 1 1 1] [5]"},
		// The unused end of a cache may hold anything.
		{"Attention", nil, []any{tokens(0), tokens(0, 0, nan), tokens(2, 4, nan), nil, nil, nil, intsOf(2)}, "float32[1 1 1 1] [3]"},
		{"Attention", attributes{"softcap": 2.0}, []any{tokens(0), tokens(0, 0, nan), tokens(2, 4, nan), nil, nil, nil, intsOf(2)}, "float32[1 1 1 1] [3]"},
		// A short mask hides the keys beyond its end.
		{"Attention", nil, []any{tokens(0), two, tokens(2, 4), floatsOf(0)}, "float32[1 1 1 1] [2]"},
	})
	checkNodes(t, 23, []nodeCase{{"Attention", nil, []any{tokens(0), two, tokens(2, 4), floatsOf(0)}, "float32[1 1 1 1] [3]"}})
}

func TestResizePositions(t *testing.T) {
	ramp, inf := floatsOf(0, 10, 20, 30, 40), float32(math.Inf(1))
	linear := func(mapping string) attributes {
		return attributes{"mode": "linear", "coordinate_transformation_mode": mapping}
	}
	checkNodes(t, 19, []nodeCase{
		{"Resize", linear("align_corners"), []any{ramp, nil, floatsOf(0.5)}, "float32[2] [0 40]"},
		{"Resize", attributes{"coordinate_transformation_mode": "align_corners"}, []any{ramp, nil, floatsOf(0.7)}, "float32[3] [0 20 40]"},
		{"Resize", linear("half_pixel"), []any{ramp, nil, floatsOf(0.5)}, "float32[2] [5 25]"},
		{"Resize", linear("half_pixel_symmetric"), []any{ramp, nil, floatsOf(0.5)}, "float32[2] [10 30]"},
		{"Resize", linear("asymmetric"), []any{ramp, nil, floatsOf(0.5)}, "float32[2] [0 20]"},
		{"Resize", linear("pytorch_half_pixel"), []any{ramp, nil, nil, intsOf(1)}, "float32[1] [0]"},
		{"Resize", linear("tf_crop_and_resize"), []any{ramp, floatsOf(0.5, 1.5), nil, intsOf(3)}, "float32[3] [20 40 0]"},
		{"Resize", linear("align_corners"), []any{floatsOf(1, inf, 3), nil, nil, intsOf(5)}, "float32[5] [1 +Inf +Inf +Inf 3]"},
		{"Resize", linear("align_corners"), []any{tenon.NewArray([]int32{0, 2}), nil, nil, intsOf(4)}, "int32[4] [0 1 1 2]"},
	})
}

func TestOperatorsAtTheirEdges(t *testing.T) {
	number, square := onnxbuild.Scalar[int], reshapedTo(floatsOf(1, 2, 3, 4), 1, 1, 2, 2)
	halving := attributes{"kernel_shape": []int{2, 2}, "strides": []int{2, 2}}
	checkNodes(t, 29, []nodeCase{
		{"MaxUnpool", halving, []any{reshapedTo(floatsOf(7), 1, 1, 1, 1), reshapedTo(intsOf(4), 1, 1, 1, 1), intsOf(1, 1, 3, 3)}, "float32[1 1 3 3] [0 0 0 0 7 0 0 0 0]"},
		{"MaxPool", halving, []any{zerosOf(f32, 1, 1, 1, 4)}, "float32[1 1 0 2] []"},
		{"MaxPool", attributes{"kernel_shape": []int{1000, 1000}, "pads": []int{998, 998, 0, 0}}, []any{square}, "float32[1 1 1 1] [4]"},
		{"LRN", attributes{"size": math.MaxInt}, []any{square}, "float32[1 1 2 2] [1 2 3 4]"},
		{"Range", nil, []any{number(math.MinInt), number(math.MaxInt), number(math.MaxInt)}, "int64[3] [-9.223372036854776e+18 -1 9.223372036854776e+18]"},
		{"Range", nil, []any{number(0), number(1<<60 + 1), number(1 << 60)}, "int64[2] [0 1.152921504606847e+18]"},
		{"ScatterND", attributes{"reduction": "mean"}, []any{intsOf(-1, 5), reshapedTo(intsOf(0, 0), 2, 1), intsOf(0, 0)}, "int64[2] [-1 5]"},
		{"ScatterElements", attributes{"reduction": "mean"}, []any{intsOf(1 << 62), intsOf(0, 0), intsOf(1<<62, 1<<62)}, "int64[1] [4.611686018427388e+18]"},
		{"Squeeze", nil, []any{square, zerosOf(tenon.Int64, 0)}, "float32[1 1 2 2] [1 2 3 4]"},
		{"Tile", nil, []any{reshapedTo(floatsOf(1, 2), 1, 1, 1, 1, 1, 1, 1, 2), intsOf(1, 1, 1, 1, 1, 1, 1, 2)}, "float32[1 1 1 1 1 1 1 4] [1 2 1 2]"},
		{"STFT", nil, []any{zerosOf(f32, 1, 4, 1), number(1)}, "float32[1 1 3 2] [0 0 0 0 0 0]"},
		// 2049 is 2048 in float16.
		{"QuantizeLinear", attributes{"precision": 10, "output_dtype": 5}, []any{floatsOf(2049), onnxbuild.Scalar[float32](1)}, "int16[1] [2048]"},
	})
}

func TestOperatorsTakeEmptyInputs(t *testing.T) {
	none := func(shape ...int) tenon.Array { return zerosOf(f32, shape...) }
	codes := func(shape ...int) tenon.Array { return zerosOf(tenon.Uint8, shape...) }
	one := onnxbuild.Scalar[float32](1)
	const huge = 1 << 40 // Beside an empty axis, such a size must cost nothing.
	checkNodes(t, 24, []nodeCase{
		{"DynamicQuantizeLinear", nil, []any{none(0, 3)}, "uint8[0 3] []"},
		{"ConvInteger", nil, []any{codes(0, 2, 3, 3, 3), codes(4, 2, 2, 2, 2)}, "int32[0 4 2 2 2] []"},
		{"QLinearConv", nil, []any{codes(0, 2, 3), one, codes(), codes(4, 2, 2), one, codes(), one, codes()}, "uint8[0 4 2] []"},
		{"MatMulInteger", nil, []any{codes(1, 0), codes(0, 2), onnxbuild.Scalar[uint8](3)}, "int32[1 2] [0 0]"},
		{"Conv", attributes{"auto_pad": "SAME_UPPER"}, []any{none(1, 2, 0), none(4, 2, 3)}, "float32[1 4 0] []"},
		{"ConvTranspose", nil, []any{none(0, 2, 3, 3, 3), none(2, 1, 2, 2, 2)}, "float32[0 1 4 4 4] []"},
		{"AveragePool", attributes{"kernel_shape": []int{2, 2, 2}}, []any{none(0, 2, 3, 3, 3)}, "float32[0 2 2 2 2] []"},
		{"LRN", attributes{"size": 3}, []any{none(1, 0, 2, 2)}, "float32[1 0 2 2] []"},
		{"Attention", attributes{"softcap": 1.0}, []any{none(1, 1, 1, 2), none(1, 1, 0, 2), none(1, 1, 0, 2)}, "float32[1 1 1 2] [0 0]"},
		{"Resize", attributes{"mode": "cubic"}, []any{none(0, 2), nil, nil, intsOf(0, huge)}, "float32[0 1099511627776] []"},
		{"Reshape", nil, []any{none(0, 2, 3), intsOf(0, -1)}, "float32[0 6] []"},
		{"ArgMax", attributes{"axis": 1}, []any{none(0, 0)}, "int64[0 1] []"},
		{"ReduceMean", nil, []any{zerosOf(tenon.Int32, 0)}, "int32[1] [0]"},
		{"TopK", nil, []any{none(0, huge), intsOf(huge)}, "float32[0 1099511627776] []"},
		{"Trilu", nil, []any{none(0, huge)}, "float32[0 1099511627776] []"},
		{"Tile", nil, []any{none(2, 2), intsOf(huge, 0)}, "float32[2199023255552 0] []"},
		{"Pad", attributes{"mode": "reflect"}, []any{none(0, 2), intsOf(0, 1, 0, 1)}, "float32[0 4] []"},
		{"LSTM", nil, []any{none(huge, 0, 1), none(1, 4, 1), none(1, 4, 1)}, "float32[1099511627776 1 0 1] []"},
		{"NonMaxSuppression", nil, []any{none(1, 0, 4), none(1, huge, 0), intsOf(5)}, "int64[0 3] []"},
		{"TensorScatter", nil, []any{none(0, 4, 2), none(0, 1, 2)}, "float32[0 4 2] []"},
	})
}

func TestBadInputsNameTheirCause(t *testing.T) {
	x, image, number := floatsOf(1, 2), zerosOf(f32, 1, 2, 4, 4), onnxbuild.Scalar[float32]
	nan, rois := float32(math.NaN()), reshapedTo(floatsOf(0, 0, 1e6, 1e6), 1, 4)
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, c := range []nodeCase{
			{"Resize", nil, []any{x, nil, floatsOf(nan)}, "must be positive and finite"},
			{"Resize", nil, []any{x, nil, floatsOf(2), intsOf(4)}, "either scales or sizes"},
			{"Range", nil, []any{number(0), number(nan), number(1)}, "has no length"},
			{"Range", nil, []any{number(0), number(1), number(0)}, "step must not be 0"},
			{"Conv", attributes{"kernel_shape": []int{3, 3}}, []any{image, zerosOf(f32, 1, 2, 2, 2)}, "kernel_shape is [3 3]"},
			{"Conv", attributes{"group": 2}, []any{image, zerosOf(f32, 2, 2, 2, 2)}, "in 2 groups"},
			{"Attention", nil, []any{zerosOf(f32, 1, 3, 1, 4), image, image}, "do not fit together"},
			{"Attention", nil, []any{image, image, image, zerosOf(f32, 5)}, "a mask of the shape [5]"},
			{"MaxPool", attributes{"kernel_shape": []int{1 << 30, 1 << 30}, "auto_pad": "SAME_UPPER"}, []any{image}, "limit of 1048576 taps"},
			{"CenterCropPad", nil, []any{image, intsOf(2)}, "does not fit 4 axes"},
			{"Pad", nil, []any{x, intsOf(-2, -1)}, "crop more than"},
			{"Split", nil, []any{x, intsOf(math.MaxInt, math.MinInt+3)}, "do not add up to 2"},
			{"SpaceToDepth", attributes{"blocksize": 3}, []any{image}, "a blocksize of 3"},
			{"DequantizeLinear", nil, []any{zerosOf(tenon.Uint8, 2, 1), x}, "does not fit axis 1"},
			{"RNN", attributes{"direction": "bidirectional"}, []any{zerosOf(f32, 1, 1, 1), zerosOf(f32, 1, 1, 1), zerosOf(f32, 1, 1, 1)}, "needs [2 1 1]"},
			{"TensorScatter", nil, []any{image, zerosOf(f32, 1, 2, 2, 4), intsOf(-1)}, "outside a cache of 4"},
			{"RoiAlign", nil, []any{image, rois, intsOf(0)}, "limit of 4096 samples"},
			{"DFT", nil, []any{image}, "must have the size 1 or 2"},
		} {
			data, inputs := c.model(24, false)
			_, err := parse(t, dev, data).Run(t.Context(), inputs)
			devicetest.Mentions(t, err, c.op, c.want)
		}
	})
}

func heapBytesTakenBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestHugeResultsAreRefusedBeforeAnyWork(t *testing.T) {
	const limit, large, huge = 64 << 20, 1 << 27, 1 << 33 // A list of large is within the host's limit.
	x, square, number := floatsOf(1, 2), zerosOf(f32, 1, 1, 2, 2), onnxbuild.Scalar[int]
	codes := zerosOf(tenon.Uint8, 1, 1, 1, 1, 1)
	dev := must(tenon.Open("cpu", tenon.WithMemoryLimit(limit)))(t)
	t.Cleanup(func() { must(0, dev.Close())(t) })
	for _, c := range []nodeCase{
		{op: "Resize", inputs: []any{x, nil, nil, intsOf(huge)}},
		{op: "Resize", inputs: []any{x, nil, floatsOf(3e38)}},
		{op: "Resize", attributes: attributes{"mode": "cubic"}, inputs: []any{square, nil, nil, intsOf(1, 1, large, large)}},
		{op: "Pad", attributes: attributes{"mode": "wrap"}, inputs: []any{square, intsOf(0, 0, large, large, 0, 0, 0, 0)}},
		{op: "Pad", inputs: []any{x, intsOf(math.MaxInt, math.MaxInt)}},
		{op: "Tile", inputs: []any{square, intsOf(1, 1, 1<<21, 1<<21)}},
		{op: "Tile", inputs: []any{x, intsOf(math.MaxInt)}},
		{op: "Range", inputs: []any{number(0), number(huge), number(1)}},
		{op: "Range", inputs: []any{number(math.MinInt), number(math.MaxInt), number(1)}},
		{op: "Range", inputs: []any{number(0), number(large), number(1)}},
		{op: "OneHot", inputs: []any{zerosOf(tenon.Int64, 1000), number(large), x}},
		{op: "Expand", inputs: []any{x, intsOf(large/4, 2)}},
		{op: "Expand", inputs: []any{x, intsOf(huge, 2)}},
		{op: "Expand", inputs: []any{x, intsOf(huge, huge, 2)}},
		{op: "ConstantOfShape", inputs: []any{intsOf(huge, huge)}},
		{op: "HannWindow", inputs: []any{number(large)}},
		{op: "HannWindow", inputs: []any{number(huge)}},
		{op: "AffineGrid", inputs: []any{zerosOf(f32, 1, 2, 3), intsOf(1, 1, large, large)}},
		{op: "CenterCropPad", inputs: []any{x, intsOf(huge)}},
		{op: "STFT", inputs: []any{zerosOf(f32, 1, 1<<16, 1), number(1), nil, number(4096)}},
		{op: "MaxUnpool", attributes: attributes{"kernel_shape": []int{1, 1}}, inputs: []any{square, zerosOf(tenon.Int64, 1, 1, 2, 2), intsOf(1, 1, huge, huge)}},
		{op: "ConvTranspose", attributes: attributes{"strides": []int{large, large}}, inputs: []any{square, square}},
		{op: "ConvInteger", attributes: attributes{"pads": []int{large, 0, 0, large, 0, 0}}, inputs: []any{codes, codes}},
	} {
		data, inputs := c.model(24, true)
		var err error
		heap := heapBytesTakenBy(func() { _, err = parse(t, dev, data).Run(t.Context(), inputs) })
		if peak := dev.Memory().Peak; !errors.Is(err, tenon.ErrOutOfMemory) || heap > limit/8 || peak > limit/8 {
			t.Errorf("%s took %d bytes of the heap and %d of the device, and gave %v", c.op, heap, peak, err)
		}
	}
}
