// Package safetensors reads and writes tensors in the safetensors format, which
// PyTorch and Hugging Face use too.
package safetensors

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/stablefile"
)

// ErrTruncated is wrapped by the error for a file that ends too soon.
var ErrTruncated = errors.New("the file is truncated")

// ErrChanged is wrapped by the error for a file that is written to while it is read.
var ErrChanged = stablefile.ErrChanged

// A File is an open checkpoint whose tensors are read one at a time. It is safe for
// any number of goroutines. Every tensor comes from the content that the file had
// when it was opened, or gives [ErrChanged].
type File struct {
	path   string
	shards []*shard
	homes  map[string]*shard // by tensor
}

type shard struct {
	file *stablefile.File
	*header
}

// Open opens a file and checks its whole header, of at most 100 MB. A path that ends in
// .json, such as model.safetensors.index.json, is the index of up to 4,096 shards beside it.
func Open(path string) (*File, error) {
	f := &File{path: path, homes: map[string]*shard{}}
	open := f.openWhole
	if strings.HasSuffix(path, ".json") {
		open = f.openShards
	}
	if err := open(); err != nil {
		_ = f.Close()
		return nil, f.errorf("%w", err)
	}
	return f, nil
}

func (f *File) openWhole() error {
	only, err := f.openShard(f.path)
	if err != nil {
		return err
	}
	for name := range only.entries {
		f.homes[name] = only
	}
	return nil
}

func (f *File) openShard(path string) (*shard, error) {
	if err := needRegular(path); err != nil {
		return nil, err
	}
	file, err := stablefile.OpenIf(path, func(file *stablefile.File) error {
		_, err := readHeader(file, file.Size())
		return cmp.Or(file.Check(), err)
	})
	if err != nil {
		return nil, err
	}
	s := &shard{file: file}
	f.shards = append(f.shards, s)
	s.header, err = readHeader(file, file.Size())
	return s, cmp.Or(file.Check(), err)
}

func (f *File) errorf(format string, args ...any) error {
	return fmt.Errorf("safetensors: %s: %w", f.path, fmt.Errorf(format, args...))
}

// Close closes the file. The tensors that were loaded stay good.
func (f *File) Close() (err error) {
	for _, s := range f.shards {
		err = errors.Join(err, s.file.Close())
	}
	return err
}

// Names returns the tensors' names, sorted.
func (f *File) Names() []string { return slices.Sorted(maps.Keys(f.homes)) }

// Metadata returns the free-form text of the file, or of all its shards.
func (f *File) Metadata() map[string]string {
	all := map[string]string{}
	for _, s := range f.shards {
		maps.Copy(all, s.metadata)
	}
	return all
}

// Describe returns a tensor's type and shape. The type is 0 if the file has no such tensor, or tenon no such type.
func (f *File) Describe(name string) (tenon.DType, []int) {
	home := f.homes[name]
	if home == nil {
		return 0, nil
	}
	return home.entries[name].elementType(), slices.Clone(home.entries[name].Shape)
}

// TypeName returns a tensor's type as the file spells it, such as "BF16" or "F8_E4M3". It is empty if there is no such tensor.
func (f *File) TypeName(name string) string {
	if home := f.homes[name]; home != nil {
		return home.entries[name].Type
	}
	return ""
}

// Raw returns a reader of a tensor's bytes as they are stored, which is row-major and little-endian. It
// lets a large tensor be read in pieces, and is good until the file is closed.
func (f *File) Raw(name string) (*io.SectionReader, error) {
	home := f.homes[name]
	if home == nil {
		return nil, f.errorf("no tensor is called %q", name)
	}
	offsets := home.entries[name].Offsets
	return io.NewSectionReader(checkedReader{f, name}, home.dataStart+offsets[0], offsets[1]-offsets[0]), nil
}

// A checkedReader reads from a tensor's shard, and fails if that has changed.
type checkedReader struct {
	owner *File
	name  string
}

func (r checkedReader) ReadAt(data []byte, offset int64) (int, error) {
	file := r.owner.homes[r.name].file
	n, err := file.ReadAt(data, offset)
	if err = cmp.Or(file.Check(), err); err != nil {
		return 0, r.owner.errorf("reading %q: %w", r.name, err)
	}
	return n, nil
}

// Load reads one tensor into the scope.
func (f *File) Load(s *tenon.Scope, name string) (*tenon.Tensor, error) {
	home := f.homes[name]
	if home == nil {
		return nil, f.errorf("no tensor is called %q", name)
	}
	e := home.entries[name]
	switch {
	case e.elementType() == 0:
		return nil, f.errorf("%q has the type %s, which is not supported", name, e.Type)
	case len(e.Shape) > op.MaxRank:
		return nil, f.errorf("%q has %d axes, and the limit is %d", name, len(e.Shape), op.MaxRank)
	}
	data := make([]byte, e.Offsets[1]-e.Offsets[0])
	if len(data) > 0 {
		if _, err := (checkedReader{f, name}).ReadAt(data, home.dataStart+e.Offsets[0]); err != nil {
			return nil, err
		}
	}
	return tenon.FromArray(s, tenon.Array{Type: e.elementType(), Shape: e.Shape, Data: data}), nil
}

// Load reads every tensor of a file, or of an index's shards, into the scope.
func Load(s *tenon.Scope, path string) (map[string]*tenon.Tensor, error) {
	f, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	tensors := map[string]*tenon.Tensor{}
	for _, name := range f.Names() {
		if tensors[name], err = f.Load(s, name); err != nil {
			return nil, err
		}
	}
	return tensors, nil
}
