// Similarity ranks sentences by how near they are in meaning to the first, with an ONNX model.
//
//	go run ./similarity "How do I bake bread?" "A recipe for a loaf" "The train is late"
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"math"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/examples/pretrained/internal/tokens"
	"github.com/tenon/tenon/examples/pretrained/internal/weights"
	"github.com/tenon/tenon/onnx"
)

const defaultModel = "Xenova/all-MiniLM-L6-v2"

func main() {
	model := flag.String("model", defaultModel, "a name on huggingface.co, or a folder with model.onnx and tokenizer.json")
	device := flag.String("device", "auto", "auto, cpu, cuda or cuda:N")
	flag.Parse()
	log.SetFlags(0)
	sentences := flag.Args()
	if len(sentences) == 0 {
		sentences = []string{"How do I bake bread?", "The train is late again.", "A simple recipe for a sourdough loaf", "Which oven should I buy?"}
	} else if len(sentences) == 1 {
		log.Fatal("give two sentences or more")
	}
	scores, err := compare(context.Background(), *device, *model, sentences)
	if err != nil {
		log.Fatal(err)
	}
	for range scores {
		best := slices.Index(scores, slices.Max(scores))
		fmt.Printf("%6.3f  %s\n", scores[best], sentences[best])
		scores[best] = math.Inf(-1)
	}
}

// compare returns the cosine of each sentence's embedding with the first's.
func compare(ctx context.Context, device, name string, sentences []string) (scores []float64, err error) {
	encoded, err := tokens.Encode(ctx, name, sentences)
	if err != nil {
		return nil, err
	}
	path, err := weights.Find(ctx, name, "onnx/model.onnx")
	if err != nil {
		return nil, err
	}
	dev, err := tenon.Open(device)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dev.Close() }()
	model, err := onnx.Load(dev, path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = model.Close() }()

	var first []float64
	for _, ids := range encoded {
		outputs, err := model.Run(ctx, map[string]tenon.Array{
			"input_ids":      tenon.NewArray(ids, 1, len(ids)),
			"attention_mask": tenon.NewArray(slices.Repeat([]int{1}, len(ids)), 1, len(ids)),
			"token_type_ids": tenon.NewArray(make([]int, len(ids)), 1, len(ids)),
		})
		if err != nil {
			return nil, err
		}
		states := tenon.Values[float64](outputs[model.Info().Outputs[0].Name])
		embedding := make([]float64, len(states)/len(ids)) // the sum over the tokens
		for i, v := range states {
			embedding[i%len(embedding)] += v
		}
		if first == nil {
			first = embedding
		}
		scores = append(scores, dot(first, embedding)/math.Sqrt(dot(first, first)*dot(embedding, embedding)))
	}
	return scores, nil
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}
