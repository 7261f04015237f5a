package lower

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
)

// A constant of up to smallBytes stays on the host as well as on the device, for shape arithmetic.
const smallBytes = 1 << 14

// A constantSet lists constants in the order of their first use.
type constantSet struct {
	values    []*value
	hostReads map[*value]bool // It has a key for each of the values.
}

func (set *constantSet) has(v *value) bool {
	_, ok := set.hostReads[v]
	return ok
}

func (set *constantSet) add(v *value, hostReads bool) {
	if !set.has(v) {
		set.values = append(set.values, v)
	}
	set.hostReads[v] = set.hostReads[v] || hostReads
}

func usedConstants(g *graph) *constantSet {
	set := &constantSet{hostReads: map[*value]bool{}}
	g.eachConstant(func(s *slot, hostReads bool) { set.add(s.constant, hostReads) })
	return set
}

// eachConstant visits every use of a constant, those in subgraphs too.
func (g *graph) eachConstant(visit func(s *slot, hostReads bool)) {
	outputs := slices.Clone(g.outputs)
	g.walk(func(_ *graph, n *node) {
		for i, s := range n.in {
			if s != nil && s.constant != nil {
				visit(s, n.schema().HostReads(i))
			}
		}
		for _, body := range n.bodies {
			outputs = append(outputs, body.outputs...)
		}
	})
	for _, s := range outputs {
		if s.constant != nil {
			visit(s, false)
		}
	}
}

// uploadConstants puts constants on the device, and leaves nothing of them that points into the files.
// After an error it may be called again for the rest.
func (p *Program) uploadConstants(set *constantSet) error {
	var staging []byte
	err := p.do(context.Background(), func(r *run) {
		for _, v := range set.values {
			if v.tensor != nil {
				continue
			}
			r.base.Nested(func(s *tenon.Scope) {
				t := file.Upload(s, *v.array, &staging)
				if v.trained {
					t = s.Parameter(t)
				}
				v.tensor = p.keep(s, t)
			})
			if !v.trained && (len(v.array.Data) <= smallBytes || set.hostReads[v]) {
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
