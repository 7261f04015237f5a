package tenon_test

import (
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/alloctest"
	dt "github.com/tenon/tenon/internal/devicetest"
)

// smallCalls are operators whose cost is all overhead.
var smallCalls = map[string]func(s *scope, x *tensor) *tensor{
	"Add":    func(s *scope, x *tensor) *tensor { return s.Add(x, x) },
	"Gate":   func(s *scope, x *tensor) *tensor { return s.Gate(x) },
	"MatMul": func(s *scope, x *tensor) *tensor { return s.MatMul(x, x, tenon.ReLU) },
}

func TestAnOperatorAllocatesOnlyItsResult(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		x := f32(s, 16, 16)
		for name, call := range smallCalls {
			if objects := alloctest.PerRun(100, func() { call(s, x).Free() }); objects > 1 {
				t.Errorf("%s allocates %v Go objects", name, objects)
			}
		}
	})
}

func BenchmarkDispatch(b *testing.B) {
	for _, device := range []string{"cpu", "cuda"} {
		for name, call := range smallCalls {
			b.Run(device+"/"+name, func(b *testing.B) {
				b.ReportAllocs()
				dt.Do(b, dt.Open(b, device), func(s *scope) {
					x := f32(s, 16, 16)
					call(s, x)
					for b.Loop() {
						call(s, x).Free()
					}
				})
			})
		}
	}
}
