package conv

import (
	"math"
	"testing"

	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

// The shared cases check what Unpack gives.
func TestUsualFiltersCanBeUnpacked(t *testing.T) {
	m := cputest.Best(t, Register)
	for _, l := range benchmarkLayers {
		for _, pass := range []op.ConvPass{op.ConvForward, op.ConvInputGrad} {
			d := l.pass(pass, op.Float32)
			d.ConstFilter = true
			if plan := choose(m, d); plan.Packing.Unpack == nil {
				t.Errorf("%s cannot unpack the filter of %v", plan.Algorithm, d)
			}
		}
	}
	// On so small an image, a stride leaves some taps unused.
	d := optest.Convolution(op.ConvInputGrad, op.Float32, 1, 4, 4, 1, optest.Square(1, 3, 2, 1))
	d.ConstFilter = true
	optest.Check(t, m, optest.Case{Desc: d})
}

func TestEveryFloat16SurvivesPacking(t *testing.T) {
	for bits := range math.MaxUint16 + 1 {
		if got := restoreFloat16(widenFloat16(uint16(bits))); got != uint16(bits) {
			t.Fatalf("%#x comes back as %#x", bits, got)
		}
	}
}
