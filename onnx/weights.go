package onnx

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnxfile"
)

// smallBytes bounds the constants that stay on the host as well, for shape arithmetic.
const smallBytes = 1 << 14

// uploadConstants leaves nothing that points into the files.
func (m *Model) uploadConstants() error {
	slots, wantedOnHost := slices.Clone(m.graph.outputs), map[*slot]bool{}
	m.graph.walk(func(_ *graph, n *node) {
		slots = append(slots, n.in...)
		for i, s := range n.in {
			wantedOnHost[s] = wantedOnHost[s] || slices.Contains(n.steering, i)
		}
		for _, body := range n.bodies {
			slots = append(slots, body.outputs...)
		}
		for name, a := range n.arrays {
			a.Data = bytes.Clone(a.Data)
			n.arrays[name] = a
		}
		for name, a := range n.stored {
			n.stored[name] = &onnxfile.Attribute{Ints: a.Ints, Floats: a.Floats, Strings: a.Strings}
		}
	})
	err := m.do(context.Background(), func(r *run) {
		for _, s := range slots {
			if s == nil || s.constant == nil || s.constant.tensor != nil {
				continue
			}
			v := s.constant
			r.base.Nested(func(scope *tenon.Scope) {
				v.tensor = m.keep(scope, m.narrowed(scope, tenon.FromArray(scope, *v.array)))
			})
			if len(v.array.Data) <= smallBytes || wantedOnHost[s] {
				v.array.Data = bytes.Clone(v.array.Data)
			} else {
				v.array = nil
			}
		}
	})
	if errors.Is(err, tenon.ErrOutOfMemory) {
		return fmt.Errorf("its weights do not fit: %w", err)
	}
	return err
}
