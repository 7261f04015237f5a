package onnx

import (
	"errors"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnxfile"
)

// LoadDecoded is Parse for a model that a test has decoded, and perhaps changed.
func LoadDecoded(dev *tenon.Device, file *onnxfile.Model, options ...Option) (*Model, error) {
	m := newModel(dev, options)
	if err := m.load(file, &onnxfile.Files{}); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// LoadAfter loads and closes a model. It calls meddle once the file is decoded.
func LoadAfter(dev *tenon.Device, path string, meddle func(*onnxfile.Model, *onnxfile.Files)) error {
	m := newModel(dev, nil)
	err := onnxfile.Read(path, func(file *onnxfile.Model, files *onnxfile.Files) error {
		meddle(file, files)
		return m.load(file, files)
	})
	return errors.Join(err, m.Close())
}
