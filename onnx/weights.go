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

// detachAttributes leaves no attribute that points into the files.
func detachAttributes(g *graph) {
	g.walk(func(_ *graph, n *node) {
		n.detachArrays()
		for name, a := range n.stored {
			n.stored[name] = &onnxfile.Attribute{Type: a.Type, Ints: a.Ints, Floats: a.Floats, Strings: a.Strings}
		}
	})
}

func (n *node) detachArrays() {
	for name, a := range n.arrays {
		a.Data = bytes.Clone(a.Data)
		n.arrays[name] = a
	}
}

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
func (m *Model) uploadConstants(set *constantSet) error {
	var staging []byte
	err := m.do(context.Background(), func(r *run) {
		for _, v := range set.values {
			if v.tensor != nil {
				continue
			}
			r.base.Nested(func(s *tenon.Scope) { v.tensor = m.keep(s, uploadInParts(s, *v.array, &staging)) })
			if len(v.array.Data) <= smallBytes || set.hostReads[v] {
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

// uploadInParts is FromArray through a small buffer, as no kernel or driver may read a mapped file: see [onnxfile.Read].
func uploadInParts(s *tenon.Scope, a tenon.Array, staging *[]byte) *tensor {
	const partBytes = 1 << 20
	if len(a.Data) <= partBytes {
		*staging = append((*staging)[:0], a.Data...)
		return tenon.FromArray(s, tenon.Array{Type: a.Type, Shape: a.Shape, Data: *staging})
	}
	whole, start := s.Empty(a.Type, a.Shape...), 0
	for part := range slices.Chunk(a.Data, partBytes) {
		*staging = append((*staging)[:0], part...)
		count := len(part) / a.Type.Size()
		s.Nested(func(s *tenon.Scope) {
			s.Copy(s.Slice(s.Reshape(whole, a.Len()), 0, start, start+count), tenon.Constant(s, tenon.Array{Type: a.Type, Shape: []int{count}, Data: *staging}))
			s.Wait()
		})
		start += count
	}
	return whole
}
