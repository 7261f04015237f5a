package conv

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

// lineLayer returns a forward pass with a constant filter of one row, on images of some rows.
func lineLayer(n, in, out, rows, length, taps, dilation, before, after int) op.Conv {
	w := op.Window{
		In: [2]int{rows, length}, Size: [2]int{1, taps}, Stride: [2]int{1, 1}, Dilation: [2]int{1, dilation}, Pad: [2]int{0, before}, PadAfter: [2]int{0, after},
		Out: [2]int{rows, length + before + after - (taps-1)*dilation},
	}
	d := optest.Convolution(op.ConvForward, op.Float32, n, in, out, 1, w)
	d.ConstFilter = true
	return d
}

func eachLineMachine(t *testing.T, test func(*testing.T, *host.Machine)) {
	cputest.EachMachine(t, only("winograd-line"), func(t *testing.T, m *host.Machine) {
		if m.ISA != host.Generic {
			test(t, m)
		}
	})
}

func TestLinesOfRandomShapes(t *testing.T) {
	random := rand.New(rand.NewPCG(optest.Seed(), 4))
	cases := []optest.Case{{Desc: lineLayer(1, 32, 200, 1, 700, 7, 1, 3, 3)}, {Desc: lineLayer(1, 16, 16, 1, 1100, 11, 12, 60, 60)}}
	for taps := 3; taps <= 13; taps++ {
		for range 3 {
			dilation := 1 + random.IntN(2)*random.IntN(6)
			reach := (taps - 1) * dilation
			before, after := random.IntN(reach+2), random.IntN(reach+2)
			length := max(reach-before-after, 0) + 1 + random.IntN(90)
			d := lineLayer(1+random.IntN(2), 16*(1+random.IntN(3)), 1+random.IntN(70), 1+random.IntN(2), length, taps, dilation, before, after)
			d.HasBias, d.HasResidual, d.Accumulate = random.IntN(2) == 0, random.IntN(2) == 0, random.IntN(4) == 0
			d.Activation = []op.Activation{op.Identity, op.ReLU, op.GELU}[random.IntN(3)]
			cases = append(cases, optest.Case{Desc: d})
		}
	}
	eachLineMachine(t, func(t *testing.T, m *host.Machine) { checkAll(t, m, cases) })
}

func TestOutliersInLinesStayInTheirWindows(t *testing.T) {
	var cases []optest.Case
	for i, value := range []float64{math.NaN(), math.Inf(-1), -3.4e38, 1e8, 1e5} {
		for _, taps := range []int{3, 5, 7, 9} {
			c := optest.Case{Desc: lineLayer(1, 16, 20, 1, 60, taps, 1+i%3, taps, 2)}
			pixels := optest.Outlier{Operand: op.ConvX, Elements: []int{0, 5*60 + 29 + i, 16*60 - 1}, Value: value}
			cases = append(cases, c.With("three pixels", pixels))
			if math.Abs(value) < 1e9 {
				c.Inputs = map[int][]float64{op.ConvX: {0}}
				cases = append(cases, c.With("three pixels among zeros", pixels))
			} else {
				cases = append(cases, c.With("a tap", optest.Outlier{Operand: op.ConvW, Elements: []int{taps * 20}, Value: value}))
			}
		}
	}
	eachLineMachine(t, func(t *testing.T, m *host.Machine) { checkAll(t, m, cases) })
}

func TestLongLinesTakeWinogradWithoutAllocating(t *testing.T) {
	if slices.Max(host.Supported()) == host.Generic {
		t.Skip("it needs vector instructions")
	}
	m, d := cputest.Best(t, Register), lineLayer(1, 64, 64, 1, 600, 7, 3, 9, 9)
	if got := choose(m, d).Algorithm; got != "winograd-line" {
		t.Errorf("%v takes %s", d, got)
	}
	cputest.NewRig(t, m, d).CheckNoAllocation()
}
