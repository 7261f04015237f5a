package onnxfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/tenon/tenon/internal/filekind"
)

// Files maps a model and its external data. All that was decoded from them ends with Close.
type Files struct {
	path    string // of the model, or empty if it has none
	content map[string][]byte
	unmap   []func()
}

// Open maps and decodes a model. Close the files whatever the error.
func (fs *Files) Open(path string) (*Model, error) {
	fs.path = path
	data, err := fs.read(path)
	if err != nil {
		return nil, err
	}
	return Parse(data)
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

func (fs *Files) read(path string) ([]byte, error) {
	if data, ok := fs.content[path]; ok {
		return data, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, unmap := mapFile(file)
	if unmap != nil {
		fs.unmap = append(fs.unmap, unmap)
	} else if data, err = io.ReadAll(file); err != nil {
		return nil, err
	}
	if fs.content == nil {
		fs.content = map[string][]byte{}
	}
	fs.content[path] = data
	return data, nil
}

// External returns a tensor's bytes from another file in the model's folder.
func (fs *Files) External(t *Tensor) ([]byte, error) {
	location := t.External["location"]
	path, err := fs.confine(location)
	if err != nil {
		return nil, err
	}
	data, err := fs.read(path)
	if err != nil {
		return nil, err
	}
	size := t.Type.DType().Size()
	for _, length := range t.Shape {
		size *= length
	}
	offset, err := strconv.Atoi(cmp.Or(t.External["offset"], "0"))
	length, otherErr := strconv.Atoi(cmp.Or(t.External["length"], strconv.Itoa(size)))
	switch kind := filekind.Impostor(data[:min(len(data), filekind.HeadSize)]); {
	case err != nil || otherErr != nil || offset < 0 || length < 0:
		return nil, fmt.Errorf("its place in %s is damaged: %v", location, t.External)
	case strings.Contains(kind, "LFS") || strings.Contains(kind, "HTML"):
		return nil, fmt.Errorf("%s is %s", location, kind)
	case offset > len(data) || length > len(data)-offset:
		return nil, fmt.Errorf("%s: %w", location, ErrTruncated)
	}
	return data[offset:][:length], nil
}

// confine follows links. A download cache links a model and its data into another folder, so the model's real one counts too.
func (fs *Files) confine(location string) (string, error) {
	if fs.path == "" {
		return "", fmt.Errorf("it lies in the file %s, so the model must be loaded from its folder", location)
	}
	outside := fmt.Errorf("its file %q lies outside the model's folder", location)
	if !filepath.IsLocal(location) {
		return "", outside
	}
	resolve := func(path string) (string, error) {
		path, err := filepath.Abs(path)
		if err != nil {
			return "", err
		}
		return filepath.EvalSymlinks(path)
	}
	target, err := resolve(filepath.Join(filepath.Dir(fs.path), location))
	if err != nil {
		return "", err
	}
	folder, _ := resolve(filepath.Dir(fs.path))
	model, _ := resolve(fs.path)
	for _, allowed := range []string{folder, filepath.Dir(model)} {
		if within, err := filepath.Rel(allowed, target); err == nil && filepath.IsLocal(within) {
			return target, nil
		}
	}
	return "", outside
}

// Close unmaps the files.
func (fs *Files) Close() {
	for _, unmap := range fs.unmap {
		unmap()
	}
	*fs = Files{}
}
