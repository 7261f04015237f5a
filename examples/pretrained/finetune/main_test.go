package main

import (
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/examples/pretrained/internal/weights"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/need"
	"github.com/tenon/tenon/nn"
	"github.com/tenon/tenon/onnx"
)

func TestItLearnsAndSavesWhatItLearnt(t *testing.T) {
	need.Download(t, func() (string, error) { return weights.Find(t.Context(), defaultModel, "onnx/model.onnx") })
	j := job{model: defaultModel, device: "cpu", table: messages, out: t.TempDir(), epochs: 3, progress: t.Output()}
	accuracy, err := j.run(t.Context())
	if err != nil || accuracy < 0.7 { // Chance is 0.25.
		t.Fatalf("the accuracy is %v, and the error %v", accuracy, err)
	}
	examples, labels, err := readExamples(t.Context(), defaultModel, messages)
	if err != nil {
		t.Fatal(err)
	}
	dev := devicetest.Open(t, "cpu")
	encoder, err := onnx.Load(dev, filepath.Join(j.out, "model.onnx"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = encoder.Close() }()
	devicetest.Do(t, dev, func(s *tenon.Scope) {
		saved := classifier{encoder, nn.NewLinear(s, rand.New(rand.NewPCG(3, 4)), 384, len(labels))}
		if err := nn.Load(s, filepath.Join(j.out, "head.safetensors"), saved.Head, nil); err != nil {
			t.Fatal(err)
		}
		_, heldOut := split(examples)
		if got := float64(saved.countRight(s, heldOut)) / float64(len(heldOut)); got != accuracy {
			t.Errorf("the saved model has an accuracy of %v, want %v", got, accuracy)
		}
	})
}
