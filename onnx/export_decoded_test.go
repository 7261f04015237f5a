package onnx

import (
	"errors"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
)

// LoadDecoded is Parse for a model that a test has decoded, and perhaps changed.
func LoadDecoded(dev *tenon.Device, decoded *file.Model, options ...Option) (*Model, error) {
	m := &Model{}
	if err := m.loader(dev, options)(decoded, &file.Files{}); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// LoadAfter loads and closes a model. It calls meddle once the file is decoded.
func LoadAfter(dev *tenon.Device, path string, meddle func(*file.Model, *file.Files)) error {
	m := &Model{}
	err := file.Read(path, func(decoded *file.Model, files *file.Files) error {
		meddle(decoded, files)
		return m.loader(dev, nil)(decoded, files)
	})
	return errors.Join(err, m.Close())
}

// SaveWithin is Save with another limit for the size of one file.
func (m *Model) SaveWithin(s *tenon.Scope, path string, limit int) error {
	return m.save(s, path, limit)
}
