package lower

import (
	"errors"
	"fmt"
	"io"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
)

// A saver has all that is needed to write a program's file again.
type saver struct {
	template *file.Template
	tensors  []*tensor // that fill its holes
}

// prepareToSave copies the file, but for the parameters and the other large tensors that are on the device just as they are stored.
func (b *builder) prepareToSave(source *file.Model) (err error) {
	if !b.Training {
		return nil
	}
	var holes []*file.Tensor
	b.saver = &saver{}
	for t, c := range b.stored {
		if v := b.values[c]; v != nil && v.tensor != nil && (v.trained || t.Bytes() > smallBytes && t.IsRaw()) {
			holes, b.saver.tensors = append(holes, t), append(b.saver.tensors, v.tensor)
		}
	}
	b.saver.template, err = file.NewTemplate(source, b.files, holes)
	return err
}

// Save writes the model with the parameters' present values. If that takes more than limit bytes, the weights get a file of their own.
func (p *Program) Save(s *tenon.Scope, path string, limit int) error {
	if p.saver == nil {
		return errors.New("only a model that was loaded with onnx.WithTraining can be saved")
	} else if s.Device() != p.device {
		return fmt.Errorf("%w: the model is on another device than the scope", tenon.ErrMixed)
	}
	return p.saver.template.Save(path, limit, func(hole int, w io.Writer) error { return writeElements(s, w, p.saver.tensors[hole]) })
}

// writeElements copies t to the host a part at a time.
func writeElements(s *tenon.Scope, w io.Writer, t *tensor) (err error) {
	const partBytes = 4 << 20
	s.Infer(func(s *tenon.Scope) {
		flat, step := s.Reshape(t, t.Len()), partBytes/t.Type().Size()
		for start := 0; start < t.Len() && err == nil; start += step {
			_, err = w.Write(tenon.ToArray(s, s.Slice(flat, 0, start, min(start+step, t.Len()))).Data)
		}
	})
	return err
}
