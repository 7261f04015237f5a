package fuse

import (
	"errors"
	"math"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

func TestOverflowCheck(t *testing.T) {
	narrow, widen := MustParse("float16(x)").WithOverflowCheck(), MustParse("float32(x)").WithOverflowCheck()
	type work = func(s *tenon.Scope)
	number := func(s *tenon.Scope, v float64) *tenon.Tensor { return s.Full(tenon.Float32, v, 1, 1) }
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		for name, c := range map[string]struct {
			work
			want error
		}{
			"largest number": {func(s *tenon.Scope) { widen.Apply(s, narrow.Apply(s, number(s, 65504))) }, nil},
			"large result":   {func(s *tenon.Scope) { narrow.Apply(s, number(s, 7e4)) }, tenon.ErrOverflow},
			"overflow in an earlier operator": {func(s *tenon.Scope) {
				x := narrow.Apply(s, number(s, 300))
				widen.Apply(s, s.MatMul(x, x))
			}, tenon.ErrOverflow},
			"infinity from float32": {func(s *tenon.Scope) { widen.Apply(s, narrow.Apply(s, number(s, math.Inf(1)))) }, nil},
			"large gradient": {func(s *tenon.Scope) {
				x := s.Parameter(s.Full(tenon.Float16, 1))
				s.Backward(s.Scale(widen.Apply(s, x), 1e6))
			}, nil},
			"two outputs": {func(s *tenon.Scope) { MustParse("x, -x").WithOverflowCheck().ApplyAll(s, number(s, 1)) }, tenon.ErrArgument},
			"epilogue":    {func(s *tenon.Scope) { s.MatMul(number(s, 1), number(s, 1), widen.Epilogue()) }, tenon.ErrArgument},
		} {
			err := dev.Do(t.Context(), func(s *tenon.Scope) error {
				c.work(s)
				return nil
			})
			if !errors.Is(err, c.want) {
				t.Errorf("%s: got %v, want %v", name, err, c.want)
			}
		}
	})
}
