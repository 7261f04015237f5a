package safetensors_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/safetensors"
)

func Example() {
	dev, err := tenon.Open("auto")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = dev.Close() }()
	folder, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(folder) }()

	err = dev.Do(context.Background(), func(s *tenon.Scope) error {
		path, weight := filepath.Join(folder, "model.safetensors"), tenon.FromSlice(s, []float32{1, 2, 3, 4}, 2, 2)
		if err := safetensors.Save(s, path, map[string]*tenon.Tensor{"weight": weight}, nil); err != nil {
			return err
		}
		tensors, err := safetensors.Load(s, path)
		if err != nil {
			return err
		}
		fmt.Println(tensors["weight"], tenon.ToSlice[float32](s, tensors["weight"]))
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: float32[2 2] [1 2 3 4]
}
