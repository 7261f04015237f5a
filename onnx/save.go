package onnx

import (
	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
	"github.com/tenon/tenon/internal/onnx/lower"
)

// Save writes a model that was loaded with [WithTraining] to an ONNX file, with the present values of its parameters.
// All else is as it was in the original, which need not exist any more. s must be a scope of the model's device,
// and nothing may change the parameters until Save returns.
//
// It replaces an existing file atomically: after an error or a crash, the old model is whole. A symbolic link, as in a
// Hugging Face cache, is itself replaced, and the file behind it stays as it is. A read-only file is refused.
//
// A model of up to 2 GB becomes one file, even if the original had external data. A larger one has its weights in a
// second file beside it, named like "model.onnx.tenon-XXXXXXXX.data", with other letters each time. Saving over
// such a model removes its data file, unless another model in the folder uses it. No other data file is removed.
func (m *Model) Save(s *tenon.Scope, path string) error { return m.save(s, path, file.MaxFileBytes) }

func (m *Model) save(s *tenon.Scope, path string, limit int) error {
	return m.use(func(p *lower.Program) error { return p.Save(s, path, limit) })
}
