// Package safetensors reads and writes tensors in the safetensors format, which
// PyTorch and Hugging Face use too.
package safetensors

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/tenon/tenon"
)

// ErrTruncated is wrapped by the error for a file that ends too soon.
var ErrTruncated = errors.New("the file is truncated")

// A File is an open file whose tensors are read one at a time. It is safe for
// any number of goroutines.
type File struct {
	file   *os.File
	header *header
}

// Open opens a file and checks its whole header, of at most 100 MB.
func Open(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("safetensors: %w", err)
	}
	f := &File{file: file}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("not a regular file")
	}
	if err == nil {
		f.header, err = readHeader(file, info.Size())
	}
	if err != nil {
		_ = file.Close()
		return nil, f.errorf("%w", err)
	}
	return f, nil
}

func (f *File) errorf(format string, args ...any) error {
	return fmt.Errorf("safetensors: %s: %w", f.file.Name(), fmt.Errorf(format, args...))
}

// Close closes the file. The tensors that were loaded stay good.
func (f *File) Close() error { return f.file.Close() }

// Names returns the tensors' names, sorted.
func (f *File) Names() []string { return slices.Sorted(maps.Keys(f.header.entries)) }

// Metadata returns the file's free-form text.
func (f *File) Metadata() map[string]string { return maps.Clone(f.header.metadata) }

// Load reads one tensor into the scope.
func (f *File) Load(s *tenon.Scope, name string) (*tenon.Tensor, error) {
	e := f.header.entries[name]
	switch {
	case e == nil:
		return nil, f.errorf("no tensor is called %q", name)
	case e.elementType() == 0:
		return nil, f.errorf("%q has the type %s, which is not supported", name, e.Type)
	case len(e.Shape) > tenon.MaxRank:
		return nil, f.errorf("%q has %d axes, and the limit is %d", name, len(e.Shape), tenon.MaxRank)
	}
	data := make([]byte, e.Offsets[1]-e.Offsets[0])
	if len(data) > 0 {
		if _, err := f.file.ReadAt(data, f.header.dataStart+e.Offsets[0]); err != nil {
			return nil, f.errorf("reading %q: %w", name, err)
		}
	}
	return tenon.FromBytes(s, e.elementType(), data, e.Shape), nil
}

// Load reads every tensor of a file into the scope.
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
