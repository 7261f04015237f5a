package workload

import (
	"slices"

	"github.com/tenon/tenon"
)

// The peers under bench/ take a row's sizes from its problem, so they are given here alone.
var (
	cpuRows = []Workload{
		{"matmul-f32-1024", product{M: 1024, N: 1024, K: 1024, Type: f32}},
		{"matmul-f32-2048", product{M: 2048, N: 2048, K: 2048, Type: f32}},
		{"matmul-f32-64", product{M: 64, N: 64, K: 64, Type: f32}},
		{"linear-f32", product{M: 128, N: 1536, K: 384, Type: f32, TransposeB: true, Constant: true}},
		{"gemv-f32", product{M: 1, N: 4096, K: 4096, Type: f32}},
		{"matmul-f64-1024", product{M: 1024, N: 1024, K: 1024, Type: f64}},
		{"matmul-bf16-2048", product{M: 2048, N: 2048, K: 2048, Type: bf16}},
		{"matmul-f16-2048", product{M: 2048, N: 2048, K: 2048, Type: f16}},
		{"matmul-i8-2048", product{M: 2048, N: 2048, K: 2048, Type: i8, Constant: true}},
		{"conv-f32-56", conv56},
		{"conv-f32-14", conv14},
		{"conv-f32-depthwise", convolution{N: 1, In: 144, Out: 144, Size: 56, Filter: 3, Stride: 1, Padding: 1, Groups: 144, Type: f32}},
		{"convtranspose-f32", transposedTraining{N: 8, In: 128, Out: 64, Size: 32, Filter: 4, Stride: 2, Padding: 1, Groups: 1, Type: f32}},
		{"conv-u4-56", quantizedConvolution{convolution: conv56}},
		{"conv-u4-14", quantizedConvolution{convolution: conv14}},
		{"gate-f32", gate{Len: 1 << 26}},
		{"fuse-chain", chain{Len: 1 << 24}},
		{"gather-embed", gather{Outer: 1, Length: 50257, Block: 768, Count: 16384}},
		{"gather-grad-embed", gatherGrad{gather{Outer: 1, Length: 50257, Block: 768, Count: 16384}, true}},
		{"train-mnist", digitsTraining{Images: 60000, Batch: 128, Side: 28}},
		{"attention-f32", attention{Batch: 1, Heads: 12, Tokens: 512, Dim: 64, Type: f32}},
		{"resnet50", resNet50(1, f32)},
		{"minilm", miniLM(1, f32)},
		{"finetune", fineTuning{miniLM(16, f32), 8}},
	}

	// Copies is how many sets of inputs take turns. Together they are over twice a Hopper's 50 MB of L2.
	gpuRows = append([]Workload{
		{"dispatch", dispatch{Len: 256}},
		{"gate-f32", gate{Len: 1 << 28}},
		{"fuse-first-call", firstCall{Len: 1 << 20}},
		{"gather-batch", batchGather},
		{"gather-embed", embedGather},
		{"gather-scalar", scalarGather},
		{"gather-grad-batch", gatherGrad{gather: batchGather}},
		{"gather-grad-embed", gatherGrad{gather: embedGather}},
		{"gather-grad-scalar", gatherGrad{gather: scalarGather}},
		{"gather-grad-skewed", gatherGrad{gather: gather{Outer: 1, Length: 50257, Block: 768, Count: 65536, Skewed: true}}},
		{"matmul-bf16-8192", product{M: 8192, N: 8192, K: 8192, Type: bf16}},
		{"matmul-i8-8192", product{M: 8192, N: 8192, K: 8192, Type: i8, TransposeB: true}},
		{"linear-gelu", product{M: 8192, N: 3072, K: 768, Type: bf16, TransposeB: true, BiasGELU: true, Copies: 8}},
		{"mlp-train", mlpTraining{Rows: 8192, Width: 768, Hidden: 3072, Type: bf16, Copies: 5}},
		{"train-mnist", digitsTraining{Images: 60000, Batch: 128, Side: 28}},
		{"attention-bf16", attention{Batch: 8, Heads: 12, Tokens: 1024, Dim: 64, Type: bf16, Copies: 2}},
		{"train-transformer", transformerTraining{Layers: 6, Width: 384, Heads: 6, Batch: 64, Tokens: 256, Vocabulary: 256, Type: bf16}},
		{"resnet50-b1", resNet50(1, f16)},
		{"resnet50-b64", resNet50(64, f16)},
		{"minilm-b1", miniLM(1, f16)},
		{"minilm-b64", miniLM(64, f16)},
		{"finetune", fineTuning{bertBase(32, bf16), 8}},
	}, gpuConvolutions()...)

	conv56 = sameSize(f32, 1, 64, 64, 56, 3, 0)
	conv14 = sameSize(f32, 8, 256, 256, 14, 3, 0)

	batchGather  = gather{Outer: 256, Length: 4096, Block: 128, Count: 2048}
	embedGather  = gather{Outer: 1, Length: 50257, Block: 768, Count: 65536}
	scalarGather = gather{Outer: 4096, Length: 8192, Block: 1, Count: 4096}
)

func gpuConvolutions() []Workload {
	shapes := []convolution{
		sameSize(f16, 256, 256, 256, 16, 3, 4),
		sameSize(f16, 32, 64, 64, 56, 3, 8),
		sameSize(f16, 32, 128, 128, 32, 3, 12),
		sameSize(f16, 1, 512, 512, 32, 3, 20),
		sameSize(f16, 64, 128, 128, 56, 5, 2),
		sameSize(f16, 32, 32, 64, 224, 7, 2),
	}
	var halves, nibbles, sums []Workload
	for i, c := range shapes {
		letter := string(rune('a' + i))
		halves = append(halves, Workload{"conv-f16-" + letter, c})
		c.Copies *= 4 // The inputs are a quarter of the size.
		nibbles = append(nibbles, Workload{"conv-u4-" + letter, quantizedConvolution{c, false}})
		sums = append(sums, Workload{"conv-u4-" + letter + "-int32", quantizedConvolution{c, true}})
	}
	return slices.Concat(halves, []Workload{
		{"conv-f16-grad", convGradients(shapes[2])},
		{"convtranspose-f16", transposedTraining{N: 32, In: 128, Out: 64, Size: 32, Filter: 4, Stride: 2, Padding: 1, Groups: 1, Type: f16, Copies: 5}},
	}, nibbles, sums)
}

// An elementType is written to JSON by its name.
type elementType struct{ tenon.DType }

func (t elementType) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

var (
	f16  = elementType{tenon.Float16}
	bf16 = elementType{tenon.BFloat16}
	f32  = elementType{tenon.Float32}
	f64  = elementType{tenon.Float64}
	i8   = elementType{tenon.Int8}
)
