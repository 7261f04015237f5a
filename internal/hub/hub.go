// Package hub fetches models from Hugging Face into the cache that its Python client reads and writes.
// It follows that client's variables: HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_TOKEN, HF_HUB_OFFLINE and HF_HUB_DOWNLOAD_TIMEOUT.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A name is OWNER/REPOSITORY, with an optional @REVISION and an optional :CHOICE of a GGUF file.
var namePattern = regexp.MustCompile(`^(hf\.co/)?((\w[\w.-]*)/\w[\w.-]*)(?:@(\w[\w./-]*))?(?::(.+))?$`)

// ownerlessName matches the names of the hub's oldest models, such as bert-base-uncased.
var ownerlessName = regexp.MustCompile(`^\w[\w.-]*$`)

// modelFileEnding marks a path that only looks like a name, such as models/llama.gguf.
var modelFileEnding = regexp.MustCompile(`(?i)\.(gguf|safetensors|json|onnx|bin|pt)$`)

// parseName splits a name. It reports false for what is more probably a mistyped path.
func parseName(model string) (id, revision, choice string, ok bool) {
	match := namePattern.FindStringSubmatch(model)
	if match == nil || !fs.ValidPath(cmp.Or(match[4], ".")) {
		return "", "", "", false
	}
	if match[1] == "" && match[2] == model {
		if _, err := os.Stat(match[3]); err == nil || modelFileEnding.MatchString(model) {
			return "", "", "", false
		}
	}
	return match[2], cmp.Or(match[4], "main"), match[5], true
}

// LanguageModel returns the file or folder of a language model. A path that exists is returned as it is. For a name, it
// fetches the files that package lm reads, and shows its progress. If the hub cannot be reached, the cache serves alone.
func LanguageModel(ctx context.Context, model string, progress io.Writer) (string, error) {
	if _, err := os.Stat(model); err == nil {
		return model, nil
	} else if _, _, _, isName := parseName(model); !isName && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	} else if !isName {
		return "", missingPath(model)
	}
	return locate(ctx, model, progress, findLanguageModel)
}

// File returns the path of one file of a named model, in the same way. The name may lack an owner.
func File(ctx context.Context, model, file string, progress io.Writer) (string, error) {
	return locate(ctx, model, progress, func(s snapshot, _ string) (string, error) { return s.get(file) })
}

// A snapshot is one commit of a repository, on the hub or in the cache.
type snapshot struct {
	folder string
	files  []string
	// fetch puts a file into the folder. It is nil if the cache serves alone.
	fetch func(file string) error
}

func (s snapshot) has(file string) bool { return slices.Contains(s.files, file) }

// get returns the path of a file, which it fetches if the cache lacks it.
func (s snapshot) get(file string) (string, error) {
	local, err := filepath.Localize(file)
	if err != nil || strings.Contains(file, `\`) {
		return "", fmt.Errorf("the file name %.200q is not a path inside the repository", file)
	} else if !s.has(file) {
		return "", fmt.Errorf("it has no file %.200q", file)
	}
	path := filepath.Join(s.folder, local)
	if _, err := os.Stat(path); err == nil || s.fetch == nil {
		return path, err
	}
	return path, s.fetch(file)
}

// A finder gets what it needs from a snapshot, and returns its path.
type finder func(s snapshot, choice string) (string, error)

func locate(ctx context.Context, model string, progress io.Writer, find finder) (string, error) {
	id, revision, choice, isName := parseName(model)
	if ownerlessName.MatchString(model) {
		id, revision = model, "main"
	} else if !isName {
		return "", missingPath(model)
	}
	r, err := newRepository(id, revision, progress)
	if err != nil {
		return "", err
	}
	cached, cacheErr := find(r.cachedSnapshot(), choice)
	if isSet("HF_HUB_OFFLINE") {
		if cacheErr != nil {
			return "", fmt.Errorf("%s does not exist as a path, and HF_HUB_OFFLINE is set, but the cache cannot serve it: %w", model, cacheErr)
		}
		return cached, nil
	}
	patience := r.timeout
	if cacheErr == nil {
		patience = min(patience, 3*time.Second) // The request only looks for an update.
	}
	commit, files, err := r.list(ctx, patience)
	switch {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case err != nil && cacheErr == nil:
		return cached, nil
	case err != nil:
		return "", fmt.Errorf("%s does not exist as a path, and could not be fetched by name: %w", model, err)
	}
	path, err := find(snapshot{r.snapshotFolder(commit), files, func(file string) error { return r.fetch(ctx, commit, file) }}, choice)
	if err != nil {
		return "", fmt.Errorf("%s: %w", model, err)
	}
	return path, r.recordCommit(commit) // This comes last, so that a cache that serves alone has every file.
}

type missingPath string

func (p missingPath) Error() string {
	if match := namePattern.FindStringSubmatch(string(p)); match != nil && match[0] == match[2] && !modelFileEnding.MatchString(match[0]) {
		return fmt.Sprintf("%s does not exist; if you mean a model on Hugging Face, write hf.co/%[1]s", string(p))
	}
	return string(p) + " does not exist"
}

func (missingPath) Unwrap() error { return fs.ErrNotExist }

func isSet(variable string) bool {
	return slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(os.Getenv(variable)))
}
