package file

import (
	"slices"

	"github.com/tenon/tenon"
)

// Upload is FromArray through a small buffer, as no kernel or driver may read a mapped file: see [Read].
// staging holds that buffer between calls.
func Upload(s *tenon.Scope, a tenon.Array, staging *[]byte) *tenon.Tensor {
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
