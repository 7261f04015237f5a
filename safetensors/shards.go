package safetensors

import (
	"cmp"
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
	"github.com/tenon/tenon/internal/stablefile"
)

const maxShards = 1 << 12

// readIndex returns the name of each tensor's shard.
func readIndex(file *stablefile.File) (map[string]string, error) {
	if file.Size() > maxHeaderBytes {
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
	case err != nil && len(data) > lengthBytes && data[lengthBytes-1] == 0 && data[lengthBytes] == '{':
		return nil, errors.New("it is no index, but a safetensors file; give it a name that does not end in .json")
	case err != nil && strings.Contains(err.Error(), "unexpected end"):
		return nil, ErrTruncated
	case err == nil && index.Shards == nil:
		return nil, errors.New("it has no weight_map, so it is no index of shards")
	}
	return index.Shards, err
}

func (f *File) openShards() error {
	if err := needRegular(f.path); err != nil {
		return err
	}
	file, err := stablefile.Open(f.path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	index, err := readIndex(file)
	if err == nil {
		err = f.openListed(index)
	}
	// A shard that was replaced while the others were opened may belong to another model than they do.
	for _, s := range f.shards {
		if changed := s.file.CheckPath(); changed != nil {
			return fmt.Errorf("the shard %s: %w", filepath.Base(s.file.Name()), changed)
		}
	}
	return cmp.Or(file.CheckPath(), err)
}

// openListed opens the shards of an index, and checks that each has its tensors.
func (f *File) openListed(index map[string]string) (err error) {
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

// needRegular comes before opening, which would wait for ever on a pipe with no writer.
func needRegular(path string) error {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		return errors.New("not a regular file")
	}
	return err
}
