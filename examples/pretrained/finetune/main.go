// Finetune trains all-MiniLM-L6-v2, from its ONNX file, to classify texts. It saves the encoder
// as model.onnx, which any ONNX runtime runs, and the new last layer as head.safetensors.
//
//	go run ./finetune -out tuned
//	go run ./finetune -texts mine.tsv -epochs 3
//
// Its own texts are messages to a shop, which a language model wrote and labelled.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/examples/pretrained/internal/weights"
	"github.com/tenon/tenon/nn"
	"github.com/tenon/tenon/onnx"
)

const defaultModel, batchSize, learningRate = "Xenova/all-MiniLM-L6-v2", 8, 1e-4

type job struct {
	model, device, table, out string
	epochs                    int
	progress                  io.Writer
}

func main() {
	j := job{table: messages, progress: os.Stdout}
	flag.StringVar(&j.model, "model", defaultModel, "a name on huggingface.co, or a folder with model.onnx and tokenizer.json")
	flag.StringVar(&j.device, "device", "auto", "auto, cpu, cuda or cuda:N")
	flag.StringVar(&j.out, "out", "finetuned", "the folder for the result")
	flag.IntVar(&j.epochs, "epochs", 5, "passes over the texts")
	flag.Func("texts", "a `file` with a label, a tab and a text on each line (default: the example's own)", func(path string) error {
		data, err := os.ReadFile(path)
		j.table = string(data)
		return err
	})
	flag.Parse()
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	_, err := j.run(ctx)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

// run returns the share of the held-out texts that the trained model gets right.
func (j job) run(ctx context.Context) (accuracy float64, err error) {
	examples, labels, err := readExamples(ctx, j.model, j.table)
	if err != nil {
		return 0, err
	}
	training, heldOut := split(examples)
	if len(labels) < 2 || len(heldOut) == 0 {
		return 0, errors.New("the texts need two labels or more, and four texts or more with one of them")
	}
	if err := os.MkdirAll(j.out, 0o755); err != nil {
		return 0, err
	}
	path, err := weights.Find(ctx, j.model, "onnx/model.onnx")
	if err != nil {
		return 0, err
	}
	dev, err := tenon.Open(j.device)
	if err != nil {
		return 0, err
	}
	defer func() { _ = dev.Close() }()
	encoder, err := onnx.Load(dev, path, onnx.WithTraining())
	if err != nil {
		return 0, err
	}
	defer func() { _ = encoder.Close() }()

	j.report("%d texts to train on and %d held out, on %s", len(training), len(heldOut), dev.Name())
	err = dev.Do(ctx, func(s *tenon.Scope) error {
		random, model := rand.New(rand.NewPCG(1, 2)), classifier{Encoder: encoder}
		s.Infer(func(s *tenon.Scope) {
			model.Head = nn.NewLinear(s, random, model.embed(s, training[:1]).Dim(1), len(labels))
		})
		optimizer := nn.NewAdamW(s, model, learningRate)
		for epoch := range j.epochs {
			start, loss := time.Now(), trainEpoch(s, model, optimizer, random, training)
			right := model.countRight(s, heldOut)
			accuracy = float64(right) / float64(len(heldOut))
			j.report("epoch %d of %d: loss %.3f, %d of %d held-out texts right, %.1f s", epoch+1, j.epochs, loss, right, len(heldOut), time.Since(start).Seconds())
		}
		return errors.Join(
			encoder.Save(s, filepath.Join(j.out, "model.onnx")),
			nn.Save(s, filepath.Join(j.out, "head.safetensors"), model.Head, nil),
			os.WriteFile(filepath.Join(j.out, "labels.txt"), []byte(strings.Join(labels, "\n")+"\n"), 0o644))
	})
	if err == nil {
		j.report("saved model.onnx, head.safetensors and labels.txt in %s", j.out)
	}
	return accuracy, err
}

// trainEpoch takes the examples once, in a new order, and returns their mean loss.
func trainEpoch(s *tenon.Scope, model classifier, optimizer nn.Optimizer, random *rand.Rand, examples []example) (mean float64) {
	random.Shuffle(len(examples), func(a, b int) { examples[a], examples[b] = examples[b], examples[a] })
	for batch := range slices.Chunk(examples, batchSize) {
		s.Nested(func(s *tenon.Scope) {
			loss := model.loss(s, batch)
			s.Backward(loss)
			optimizer.Step(s)
			mean += s.Item(loss) * float64(len(batch)) / float64(len(examples))
		})
	}
	return mean
}

func (j job) report(format string, args ...any) { _, _ = fmt.Fprintf(j.progress, format+"\n", args...) }
