// Package weights finds a pretrained model's files.
package weights

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/tenon/tenon/internal/hub"
)

// Find returns the path of a file of a model, which is a folder or a name on huggingface.co.
// It downloads a file only once, into the cache that Hugging Face's own tools use.
func Find(ctx context.Context, model, file string) (string, error) {
	if _, err := os.Stat(model); err != nil {
		return hub.File(ctx, model, file, os.Stderr)
	}
	for _, place := range []string{file, filepath.Base(file)} {
		path := filepath.Join(model, place)
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("the folder %s has no %s", model, file)
}
