package main

import (
	"slices"
	"testing"

	"github.com/tenon/tenon/examples/pretrained/internal/tokens"
	"github.com/tenon/tenon/examples/pretrained/internal/weights"
	"github.com/tenon/tenon/internal/need"
	"github.com/tenon/tenon/internal/optest"
)

// The tokens are those of Hugging Face's tokenizers, and the scores those of ONNX Runtime.
func TestAgainstPython(t *testing.T) {
	need.Download(t, func() (string, error) { return weights.Find(t.Context(), defaultModel, "onnx/model.onnx") })
	sentences := []string{"How do I bake bread?", "A simple recipe for a sourdough loaf", "Café crème, s'il vous plaît", "東京 is big 🙂", ""}
	want := [][]int{{101, 7668, 13675, 21382, 1010, 1055, 1005, 6335, 29536, 2271, 20228, 4886, 2102, 102}, {101, 1879, 1755, 2003, 2502, 100, 102}, {101, 102}}
	if got, err := tokens.Encode(t.Context(), defaultModel, sentences[2:]); err != nil || !slices.EqualFunc(got, want, slices.Equal) {
		t.Errorf("got the tokens %v and the error %v, want %v", got, err, want)
	}
	scores, err := compare(t.Context(), "auto", defaultModel, sentences)
	if err == nil {
		err = optest.Close(scores, []float64{1, 0.63203335, 0.09598712, -0.005070187, 0.015610289}, 1e-5, 0)
	}
	if err != nil {
		t.Error(err)
	}
}
