package main

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/tenon/tenon/examples/pretrained/internal/weights"
	"github.com/tenon/tenon/internal/need"
)

// The classes are timm's.
func TestPhotos(t *testing.T) {
	photos := []string{need.DataPath(t, "images/chelsea.png"), need.DataPath(t, "images/coffee.png"), need.DataPath(t, "images/rocket.jpg")}
	folder := filepath.Dir(need.Download(t, func() (string, error) { return weights.Find(t.Context(), defaultModel, "model.safetensors") }))
	all, err := classify(t.Context(), "auto", folder, photos)
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []int{285, 967, 540} {
		if chance := all[i][want]; chance != slices.Max(all[i]) || chance < 0.6 {
			t.Errorf("%s is of the class %d with a chance of only %v", photos[i], want, chance)
		}
	}
}
