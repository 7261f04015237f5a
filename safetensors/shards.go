package safetensors

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tenon/tenon/internal/filekind"
)

const maxShards = 1 << 12

// readIndex returns the name of each tensor's shard.
func readIndex(path string) (map[string]string, error) {
	file, size, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if size > maxHeaderBytes {
		return nil, fmt.Errorf("an index has at most %d bytes", maxHeaderBytes)
	}
	data, err := io.ReadAll(file)
	if err != nil {
		return nil, err
	}
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	err = json.Unmarshal(data, &index)
	switch kind := filekind.Impostor(data[:min(len(data), filekind.HeadSize)]); {
	case err != nil && kind != "":
		return nil, errors.New("it is " + kind)
	case err != nil && strings.Contains(err.Error(), "unexpected end"):
		return nil, ErrTruncated
	case err == nil && index.Shards == nil:
		return nil, errors.New("it has no weight_map, so it is no index of shards")
	}
	return index.Shards, err
}

func (f *File) openShards() error {
	index, err := readIndex(f.path)
	if err != nil {
		return err
	}
	opened := map[string]*shard{}
	for _, name := range slices.Sorted(maps.Keys(index)) {
		place := index[name]
		if opened[place] == nil {
			if !filepath.IsLocal(place) {
				return fmt.Errorf("the shard %q lies outside the index's folder", place)
			} else if len(opened) == maxShards {
				return fmt.Errorf("it has more than %d shards", maxShards)
			}
			if opened[place], err = f.openShard(filepath.Join(filepath.Dir(f.path), place)); err != nil {
				return fmt.Errorf("the shard %s: %w", place, err)
			}
		}
		if f.homes[name] = opened[place]; opened[place].entries[name] == nil {
			return fmt.Errorf("the shard %s lacks %q", place, name)
		}
	}
	return nil
}

func openRegular(path string) (*os.File, int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	} else if !info.Mode().IsRegular() {
		return nil, 0, errors.New("not a regular file")
	}
	file, err := os.Open(path)
	return file, info.Size(), err
}
