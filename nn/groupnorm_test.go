package nn_test

import (
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
)

func TestGroupNormHasPyTorchsNames(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		l := nn.NewGroupNorm(s, 2, 4)
		l.Epsilon = 0
		state := nn.Tensors(l)
		s.Copy(state["weight"], tenon.FromSlice(s, []float32{1, 2, 3, 4}))
		s.Copy(state["bias"], s.Full(tenon.Float32, 10))
		x := s.Cast(tenon.FromSlice(s, []float32{1, 3, 48, 16}, 1, 4, 1), tenon.Float16)
		dt.Equal(t, s, l.Forward(s, x), 9, 12, 13, 6)
	})
}
