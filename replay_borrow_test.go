package tenon_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

// awkwardOutputs are a whole buffer that a later step reads, two views of one buffer, a part of one, and an input.
func awkwardOutputs(s *scope, in ...*tensor) []*tensor {
	sum := s.Add(in[0], in[1])
	square := s.Mul(sum, sum)
	return []*tensor{sum, square, s.Transpose(square, 0, 1), s.Slice(s.Neg(sum), 0, 0, 1), in[1], s.Transpose(s.Abs(in[0]), 0, 1)}
}

func TestReplaysLeaveEarlierResultsAlone(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		g := s.Capture(awkwardOutputs, s.Zeros(tenon.Float32, 3, 3), s.Zeros(tenon.Float32, 3, 3))
		var got, want []*tensor
		buffers := [][]byte{make([]byte, 40), nil, make([]byte, 4)}
		for i := range uint64(4) {
			a, b := dt.Random(s, i, 3, 3), dt.Random(s, 9+i, 3, 3)
			if i%2 == 1 {
				a = s.Transpose(a, 0, 1)
			}
			eager := awkwardOutputs(s, a, b)
			got, want = append(got, s.Replay(g, a, b)...), append(want, eager...)
			arrays := tenon.ReplayToArrays(s, g, buffers, a, b)
			for j, y := range eager {
				if wanted := tenon.ToArray(s, y); arrays[j].String() != wanted.String() || !slices.Equal(arrays[j].Data, wanted.Data) {
					t.Errorf("array %d of replay %d differs from the eager result", j, i)
				}
			}
			if &arrays[0].Data[0] != &buffers[0][0] {
				t.Error("the first buffer was not reused")
			}
		}
		allNear(t, s, "output", got, want, 0)
	})
}

func TestBuffersMustNotOverlap(t *testing.T) {
	dev, data, other := dt.Open(t, "cpu"), make([]float32, 9), make([]byte, 64)
	own := tenon.NewArray(data).Data
	for name, read := range map[string]func(s *scope, g *tenon.Graph, x *tensor){
		"an input": func(s *scope, g *tenon.Graph, x *tensor) { tenon.ReplayToArrays(s, g, [][]byte{own}, x, x) },
		"each other": func(s *scope, g *tenon.Graph, x *tensor) {
			tenon.ReplayToArrays(s, g, [][]byte{other, other[8:]}, x, x)
		},
		"with itself": func(s *scope, _ *tenon.Graph, x *tensor) { tenon.ToArrayIn(s, s.Transpose(x, 0, 1), own) },
	} {
		err := dev.Do(t.Context(), func(s *scope) error {
			x := tenon.Wrap(s, data, 3, 3)
			read(s, s.Capture(awkwardOutputs, x, x), x)
			return nil
		})
		if !errors.Is(err, tenon.ErrArgument) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// A GPU records a graph again for addresses that repeat, and must leave that recording when they change.
func TestReplaysInALoopReadTheirPresentInputs(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		g := s.Capture(awkwardOutputs, s.Zeros(tenon.Float32, 3, 3), s.Zeros(tenon.Float32, 3, 3))
		b, misaligned := dt.Random(s, 1, 3, 3), s.Slice(dt.Random(s, 2, 4, 3), 0, 1, 4)
		for i := range uint64(150) {
			s.Nested(func(s *scope) {
				if i >= 30 && i < 80 || i == 120 {
					s.Zeros(tenon.Float32, 3, 3) // It moves what follows.
				}
				a := dt.Random(s, i, 3, 3)
				if i > 120 {
					a = misaligned
				}
				allNear(t, s, "output", s.Replay(g, a, b), awkwardOutputs(s, a, b), 0)
			})
		}
	})
}
