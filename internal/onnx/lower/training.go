package lower

import (
	"fmt"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
	"github.com/tenon/tenon/internal/onnx/ir"
	"github.com/tenon/tenon/internal/onnx/pass"
)

// A Parameter is an initializer that training changes. Its tensor has the stored type and shape.
type Parameter struct {
	Name   string
	Tensor *tenon.Tensor
}

// Parameters returns the parameters in the file's order, or nil unless the program was loaded for training.
func (p *Program) Parameters() []Parameter { return p.parameters }

func (b *builder) chooseParameters(checked *ir.Graph) (err error) {
	if !b.Training {
		return nil
	} else if b.trained, err = pass.ChooseParameters(checked, b.readStored); err != nil {
		return err
	}
	for _, name := range b.AlsoTrained {
		at := slices.IndexFunc(checked.Stored, func(t *file.Tensor) bool { return t.Name == name })
		if at < 0 || !checked.Stored[at].Type.DType().IsFloat() {
			return fmt.Errorf("%q cannot be trained, as the main graph has no initializer of floats by that name", name)
		}
		b.trained[checked.Stored[at]] = true
	}
	return nil
}

// listParameters runs once the weights are on the device. It leaves out those that no output depends on.
func (b *builder) listParameters(checked *ir.Graph) {
	for _, t := range checked.Stored {
		if v := b.values[b.stored[t]]; v != nil && v.trained && v.tensor != nil {
			b.parameters = append(b.parameters, Parameter{t.Name, v.tensor})
		}
	}
}

// needsTape reports whether a gradient could flow through a run in s. A user's operator may bring parameters of its own.
func (p *Program) needsTape(s *tenon.Scope, inputs map[string]*tensor) bool {
	if !s.Taping() {
		return false
	}
	for _, x := range inputs {
		if s.Tracks(x) {
			return true
		}
	}
	return p.hasCustom || slices.ContainsFunc(p.parameters, func(w Parameter) bool { return s.Tracks(w.Tensor) })
}

// isTracked reports whether a gradient would flow through v, without computing it.
func (c *call) isTracked(v *value) bool {
	return v != nil && (c.Tracks(v.tensor) || v.pending != nil && slices.ContainsFunc(v.pending.operands(), c.isTracked))
}
