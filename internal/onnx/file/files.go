package file

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	"github.com/tenon/tenon/internal/filekind"
	"github.com/tenon/tenon/internal/stablefile"
)

// Files gives a model the external data that lies beside it. The zero value is for a model in memory, which can have none.
type Files struct {
	path   string // of the model
	model  *source
	data   map[string]*source // by location
	stores []string           // the folders that external data may lie in, once they are needed
}

// A source is one file with its content.
type source struct {
	file    *stablefile.File // nil once it is closed
	path    string
	info    os.FileInfo
	content []byte
	unmap   func() // nil unless the content is mapped
}

// mostOpen bounds the files that stay open, as some exporters write one for each tensor.
const mostOpen = 128

// Read decodes the model at path, and hands it to use. It fails if any of the files that were read has changed by the time use returns.
//
// The tensors' bytes are mapped, so reading them faults if their file is truncated. Read turns that fault into an error, but it can
// do so only in Go code on the calling goroutine. So use must copy those bytes before a kernel or a driver sees them, and keep none.
func Read(path string, use func(*Model, *Files) error) (err error) {
	fs := &Files{path: path, data: map[string]*source{}}
	defer fs.close()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		recovered := recover()
		if _, faulted := recovered.(interface{ Addr() uintptr }); faulted {
			err = errors.New("a part of it could not be read")
		} else if recovered != nil {
			panic(recovered)
		}
		err = cmp.Or(fs.check(), err) // A change explains any other error.
	}()
	if fs.model, err = open(path); err != nil {
		return err
	}
	m, err := Parse(fs.model.content)
	if err != nil {
		return err
	}
	return use(m, fs)
}

// Parse is Decode with an error that says what the data is, if it is something else.
func Parse(data []byte) (*Model, error) {
	m, err := Decode(data)
	if kind := filekind.Impostor(data[:min(len(data), filekind.HeadSize)]); err != nil && kind != "" {
		return nil, errors.New("it is " + kind)
	} else if err != nil && data[0] != 0x08 && data[0] != 0x12 { // A model starts with its IR version or its producer.
		return nil, errors.New("it is not an ONNX model")
	}
	return m, err
}

func open(path string) (*source, error) {
	file, err := stablefile.Open(path)
	if err != nil {
		return nil, err
	}
	s := &source{file: file, path: path}
	if s.info, err = file.Stat(); err == nil {
		if s.content, s.unmap = mapFile(file.File); s.unmap == nil {
			s.content, err = io.ReadAll(file)
		}
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return s, nil
}

// check returns an error if a file has changed. A model in one file may be replaced, as the old one stays whole.
// A model in several may not, as its files could then belong to different versions.
func (fs *Files) check() error {
	if fs.model == nil {
		return nil
	} else if len(fs.data) == 0 {
		return fs.model.file.Check()
	}
	for location, s := range fs.data {
		if err := s.checkPath(); err != nil {
			return fmt.Errorf("%s: %w", location, err)
		}
	}
	return fs.model.checkPath()
}

func (s *source) checkPath() error {
	if s.file != nil {
		return s.file.CheckPath()
	}
	if now, err := os.Stat(s.path); err != nil || !os.SameFile(now, s.info) || now.Size() != s.info.Size() || !now.ModTime().Equal(s.info.ModTime()) {
		return stablefile.ErrChanged
	}
	return nil
}

func (s *source) closeFile() {
	if s.file != nil {
		_ = s.file.Close()
		s.file = nil
	}
}

func (fs *Files) close() {
	for _, s := range append(slices.Collect(maps.Values(fs.data)), fs.model) {
		if s == nil {
			continue
		}
		if s.closeFile(); s.unmap != nil {
			s.unmap()
		}
	}
}

// Path returns the model's path, or "" if it is in memory.
func (fs *Files) Path() string { return fs.path }

func (fs *Files) content(location string) ([]byte, error) {
	if s := fs.data[location]; s != nil {
		return s.content, nil
	}
	path, err := fs.confine(location)
	if err != nil {
		return nil, err
	}
	s, err := open(path)
	if err != nil {
		return nil, err
	}
	if fs.data[location] = s; len(fs.data) > mostOpen {
		s.closeFile()
	}
	return s.content, nil
}

// External returns a tensor's bytes from another file in the model's folder.
func (fs *Files) External(t *Tensor) ([]byte, error) {
	location := t.External["location"]
	data, err := fs.content(location)
	if err != nil {
		return nil, err
	}
	offset, err := strconv.Atoi(cmp.Or(t.External["offset"], "0"))
	length, otherErr := strconv.Atoi(cmp.Or(t.External["length"], strconv.Itoa(t.Bytes())))
	switch kind := filekind.Impostor(data[:min(len(data), filekind.HeadSize)]); {
	case err != nil || otherErr != nil || offset < 0 || length < 0:
		return nil, fmt.Errorf("its place in %s is damaged: %v", location, t.External)
	case strings.Contains(kind, "LFS") || strings.Contains(kind, "HTML"):
		return nil, fmt.Errorf("%s is %s", location, kind)
	case offset > len(data) || length > len(data)-offset:
		return nil, fmt.Errorf("%s: %w", location, ErrTruncated)
	}
	return data[offset:][:length:length], nil
}
