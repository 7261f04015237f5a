package onnx_test

import (
	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
)

const microsoft = "com.microsoft."

// microsoftSamples has the operators that ONNX Runtime's optimiser, its quantisers of transformers and its model builder write.
func microsoftSamples() []sample {
	var none tenon.Array
	of := func(op string, stated attributes, inputs ...tenon.Array) sample {
		return sampleOf(microsoft+op, 17, stated, inputs...)
	}
	x, vector, square, heads := noise(1, 3, 4), noise(4), noise(4, 4), attributes{"num_heads": 2}
	scale, zero, ids := onnxbuild.Scalar[float32](0.05), onnxbuild.Scalar[uint8](128), tenon.NewArray([]int32{1, 0, 1}, 1, 3)
	length, last, total := tenon.NewArray([]int32{2}), tenon.NewArray([]int32{4}), onnxbuild.Scalar[int32](5)
	table, past := someBytes(3, 4), noise(1, 1, 2, 4)

	var blocks graph
	codes, scales := blocks.Constant(someBytes(4, 1, 8)), blocks.Constant(filled(0.1, 4, 1))
	rows := blocks.Op(microsoft+"GatherBlockQuantized", attributes{"block_size": 16}, blocks.Constant(someBytes(4, 8)), blocks.Input("ids", tenon.Int32, 1, 3), scales)
	y := blocks.Op(microsoft+"MatMulNBits", attributes{"K": 16, "N": 4, "block_size": 16}, rows, codes, scales, blocks.Constant(someBytes(4, 1)))
	weights := blocks.Op("DequantizeLinear", attributes{"axis": 0, "block_size": 16}, blocks.Constant(someBytes(4, 2)), blocks.Constant(filled(0.1, 1, 2)))
	blocks.Output("y", blocks.Op("MatMul", nil, y, weights), f32)

	return []sample{
		{"blocks", blocks.Model(21), arrays{"ids": ids}},
		of("Gelu", nil, x), of("BiasGelu", nil, x, vector), of("FastGelu", nil, x, vector), of("QuickGelu", nil, x),
		of("FusedMatMul", nil, noise(2, 2, 2), noise(2, 2, 2)),
		of("FusedGemm", attributes{"activation": "Selu"}, square, square, vector),
		of("FusedGemm", attributes{"activation": "HardSigmoid"}, square, square, vector),
		of("FusedConv", attributes{"activation": "LeakyRelu", "activation_params": []float64{0.1}}, noise(1, 2, 4, 4), noise(2, 2, 2, 2), noise(2)),
		sampleOf("SimplifiedLayerNormalization", 17, nil, x, vector),
		of("SkipLayerNormalization", nil, x, x, vector, vector, vector),
		of("SkipSimplifiedLayerNormalization", nil, x, x, vector, vector),
		of("EmbedLayerNormalization", nil, ids, ids, square, square, square, vector, vector, ids),
		of("QEmbedLayerNormalization", nil, ids, ids, table, table, table, someBytes(4), someBytes(4), ids,
			scale, scale, scale, scale, scale, zero, zero, zero, zero, zero),
		of("RotaryEmbedding", nil, x, tenon.NewArray([]int{1}), noise(4, 2), noise(4, 2)),
		of("Attention", heads, x, noise(4, 12), noise(12), length),
		of("QAttention", heads, someBytes(1, 3, 4), someBytes(4, 12), noise(12), scale, scale, length, zero, zero),
		of("MultiHeadAttention", heads, x, x, x, noise(12), length),
		of("GroupQueryAttention", attributes{"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1}, noise(1, 3, 8), x, x, past, past, last, total,
			noise(5, 2), noise(5, 2), none, none, none, none, none, vector, vector),
		of("DynamicQuantizeMatMul", nil, x, someBytes(4, 4), scale, zero, vector),
		of("MatMulIntegerToFloat", nil, table, someBytes(4, 4), scale, scale, zero, zero, vector),
		of("MatMulNBits", attributes{"K": 4, "N": 2, "block_size": 16}, x, someBytes(2, 1, 8), noise(2, 1), someBytes(2, 1)),
		of("GatherBlockQuantized", attributes{"block_size": 16}, someBytes(2, 16), ids, noise(2, 2), someBytes(2, 1)),
	}
}
