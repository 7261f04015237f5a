package fuse

import (
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

// 3 / 0.1 is 30 in either type, but 3 / float32(0.1) in float64 is just under 30.
func TestEachOperationHasThePrecisionOfItsOperands(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		x, tenth := s.Full(tenon.Float32, 3, 1, 1), s.Full(tenon.Float32, 0.1)
		wide, count, flag := s.Full(tenon.Float64, 0), s.Full(tenon.Int64, 0), s.Full(tenon.Bool, 1)
		for text, want := range map[string]float64{
			"float64(floor(x / tenth))":              30,
			"floor(x / tenth) + wide":                30,
			"floor(x / tenth) + count":               30,
			"int64(x / tenth)":                       30,
			"floor(float32(wide + 3) / tenth)":       30,
			"floor(where(count == 0, x, 0) / tenth)": 30,
			"floor(float64(x) / tenth)":              29,
			"floor((x + count) / tenth)":             29,
			"(tenth == 0.1) + wide":                  1,
			"(tenth == number) + wide":               1,
			"(tenth == 1 / 10) + wide":               1,
			"(tenth + wide == 0.1) + wide":           0,
			"isinf(x * 3e38) + wide":                 1,
			"flag * 0.1 + wide":                      0.1,
			"(x > 0) * number + wide":                0.1,
			"tenth * 10 - 1":                         0, // A multiply-add would keep the error of 0.1.
		} {
			t.Log(text)
			dt.Equal(t, s, MustParse(text, "x", "tenth", "wide", "count", "flag", "number").Apply(s, x, tenth, wide, count, flag, 0.1), want)
		}
		one := s.Full(tenon.Float64, 1, 1, 1)
		dt.Equal(t, s, s.MatMul(s.Cast(x, tenon.Float64), one, MustParse("float64(floor(float32(y) / float32(0.1)))").Epilogue()), 30)
		dt.Equal(t, s, s.MatMul(x, s.Cast(one, tenon.Float32), MustParse("floor(y / 0.1) + wide").Epilogue(wide)), 30)
	})
}
