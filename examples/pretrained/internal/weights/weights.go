// Package weights finds a pretrained model's files.
package weights

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gomlx/go-huggingface/hub"
)

// Find returns the path of a file of a model, which is a folder or a name on huggingface.co.
// It downloads a file only once, into the cache that Hugging Face's own tools use.
func Find(ctx context.Context, model, file string) (string, error) {
	if info, err := os.Stat(model); err != nil || !info.IsDir() {
		path, err := hub.New(model).WithProgressBar(false).DownloadFileCtx(ctx, file)
		if err != nil {
			return "", fmt.Errorf("%s is no folder, and its %s could not be fetched: %w", model, file, err)
		}
		return path, nil
	}
	for _, place := range []string{file, filepath.Base(file)} {
		path := filepath.Join(model, place)
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("the folder %s has no %s", model, file)
}
