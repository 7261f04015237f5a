package lm_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"log"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/lm"
)

func ExampleLoad() {
	dev, err := tenon.Open("auto")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = dev.Close() }()
	model, err := lm.Load(dev, "model.gguf")
	if err != nil {
		log.Fatal(err)
	}
	for token, err := range model.Generate(context.Background(), "Once upon a time", lm.MaxTokens(100), lm.Temperature(0.7)) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Print(token.Text)
	}
}

// This decoder has one layer of attention and four tokens, and is built from the same operators as the package's own.
// Its weights make it answer with the token after the one that it has seen most often.
func Example_architecture() {
	dev, err := tenon.Open("cpu")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = dev.Close() }()
	const width, pageLength = 4, 16
	// rows stands in for a tensor of a file, from gguf.File.Raw or safetensors.File.Raw. It moves each feature along.
	rows := func(scale float32, shift int) tenon.BlockRows {
		var weights [width][width]float32
		for i := range width {
			weights[(i+shift)%width][i] = scale
		}
		data, _ := binary.Append(nil, binary.LittleEndian, weights)
		return tenon.BlockRows{Format: "F32", Rows: width, Data: bytes.NewReader(data)}
	}
	err = dev.Infer(context.Background(), func(s *tenon.Scope) error {
		embedding, output := tenon.NewBlockMatrix(s, width, rows(1, 0)), tenon.NewBlockMatrix(s, width, rows(1, 1))
		qkv := tenon.NewBlockMatrix(s, width, rows(0, 0), rows(0, 0), rows(1, 0))
		cache := tenon.KeyValueCache{
			Keys: s.Empty(tenon.Float32, 1, 1, pageLength, width), Values: s.Empty(tenon.Float32, 1, 1, pageLength, width),
			Table: s.Zeros(tenon.Int32, 1, 1), Lengths: s.Zeros(tenon.Int32, 1),
		}
		// The length lives on the device, so one recording serves every position.
		step := s.Capture(func(s *tenon.Scope, token ...*tenon.Tensor) []*tenon.Tensor {
			x := s.BlockGather(embedding, token[0], tenon.Float32)
			heads := s.Split(s.Reshape(s.BlockLinear(x, qkv, nil), 1, 1, 3, width), 2, 1, 1, 1)
			attended := s.CachedAttention(heads[0], heads[1], heads[2], cache)
			s.Copy(cache.Lengths, s.AddScalar(cache.Lengths, 1))
			return []*tenon.Tensor{s.ArgMax(s.BlockLinear(attended, output, nil), -1)}
		}, s.Zeros(tenon.Int64, 1))
		for _, token := range []int64{0, 0, 2, 2, 2} {
			fmt.Print(s.Item(s.Replay(step, tenon.FromSlice(s, []int64{token}))[0]), " ")
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: 1 1 1 1 3
}
