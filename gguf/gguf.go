// Package gguf reads GGUF files, in which llama.cpp keeps a model's settings,
// vocabulary and weights. It reads versions 2 and 3, whole or split.
package gguf

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/tenon/tenon/internal/stablefile"
)

// ErrTruncated is wrapped by the error for a file that ends too soon.
var ErrTruncated = errors.New("the file is truncated")

// ErrChanged is wrapped by the error for a file that is written to while it is read.
var ErrChanged = stablefile.ErrChanged

// A File is an open model whose tensors are read on demand. It is safe for any number of goroutines.
// Every read gives the content that the file had when it was opened, or [ErrChanged].
type File struct {
	path   string
	parts  []*part
	places map[string]place // by tensor
}

type place struct {
	file *stablefile.File
	entry
}

// A Tensor describes one tensor of a file.
type Tensor struct {
	Name  string
	Type  Type
	Shape []int // outermost axis first, as in PyTorch; llama.cpp prints the reverse
	Bytes int64 // the size of its data in the file
}

// Open opens a file, and checks its header and that every tensor lies inside it. The path of any part of a
// split model, such as model-00001-of-00003.gguf, opens all the parts beside it.
//
// The limits are a header of 100 MB, 65,536 metadata keys, 65,536 tensors of up to 4 axes, and 4,096 parts.
func Open(path string) (*File, error) {
	f := &File{path: path, places: map[string]place{}}
	if err := f.openParts(); err != nil {
		_ = f.Close()
		return nil, f.errorf("%w", err)
	}
	return f, nil
}

func (f *File) errorf(format string, args ...any) error {
	return fmt.Errorf("gguf: %s: %w", f.path, fmt.Errorf(format, args...))
}

// Close closes the file. Its metadata and the values that were read stay good.
func (f *File) Close() (err error) {
	for _, p := range f.parts {
		err = errors.Join(err, p.file.Close())
	}
	return err
}

// Version returns the version of the format, which is 2 or 3.
func (f *File) Version() int { return f.parts[0].version }

// Metadata returns the metadata of the file, or of its first part. All callers share it, so none may change it.
func (f *File) Metadata() Metadata { return f.parts[0].metadata }

// Tensors describes every tensor, in the file's order.
func (f *File) Tensors() []Tensor {
	tensors := make([]Tensor, 0, len(f.places))
	for _, p := range f.parts {
		for _, e := range p.tensors {
			t, _ := f.Describe(e.Name)
			tensors = append(tensors, t)
		}
	}
	return tensors
}

// Describe describes one tensor, and reports whether the file has it.
func (f *File) Describe(name string) (Tensor, bool) {
	p, found := f.places[name]
	p.Shape = slices.Clone(p.Shape)
	return p.Tensor, found
}

// Raw returns a reader of a tensor's bytes as they are stored: row after row, each a
// whole number of blocks. The reader is good until the file is closed.
func (f *File) Raw(name string) (*io.SectionReader, error) {
	p, found := f.places[name]
	if !found {
		return nil, f.errorf("no tensor is called %q", name)
	}
	return io.NewSectionReader(checkedReader{f, p}, p.offset, p.Bytes), nil
}

// A checkedReader checks after each read that the file has not changed.
type checkedReader struct {
	owner *File
	place place
}

func (r checkedReader) ReadAt(data []byte, offset int64) (int, error) {
	n, err := r.place.file.ReadAt(data, offset)
	if err = cmp.Or(r.place.file.Check(), err); err != nil {
		return 0, r.owner.errorf("reading %q: %w", r.place.Name, err)
	}
	return n, nil
}

// Float32 reads a tensor's values in row-major order. It widens F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K to Q6_K,
// IQ4_NL and IQ4_XS to the same bits as the Python package gguf, and rounds F64 and integers. Any other type is an error.
func (f *File) Float32(name string) ([]float32, error) {
	raw, err := f.Raw(name)
	if err != nil {
		return nil, err
	}
	l := layouts[f.places[name].Type]
	if l.widen == nil {
		return nil, f.errorf("%q has the type %s, which is not supported", name, l.name)
	}
	blocks := int(raw.Size() / int64(l.bytes))
	values := make([]float32, blocks*l.length)
	blocksPerRead := 1 << 18 / l.bytes
	buffer := make([]byte, min(blocks, blocksPerRead)*l.bytes)
	for chunk := range slices.Chunk(values, blocksPerRead*l.length) {
		data := buffer[:len(chunk)/l.length*l.bytes]
		if _, err := io.ReadFull(raw, data); err != nil {
			return nil, err
		}
		l.widen(chunk, data)
	}
	return values, nil
}
