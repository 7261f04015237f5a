package pool

import (
	"math"
	"testing"

	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func TestSharedCases(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) { cputest.Run(t, m, op.FamilyPool) })
}

// kinds returns each kind of pooling over a window, by name.
func kinds(t op.DType, n, channels int, w op.Window) map[string]op.Pool {
	base := op.Pool{Type: t, N: n, Channels: channels, Window: w}
	with := func(edit func(*op.Pool)) op.Pool {
		d := base
		edit(&d)
		return d
	}
	return map[string]op.Pool{
		"max":              base,
		"argmax":           with(func(d *op.Pool) { d.Argmax, d.AfterReLU = true, true }),
		"max-backward":     with(func(d *op.Pool) { d.Argmax, d.Backward = true, true }),
		"average":          with(func(d *op.Pool) { d.Average = true }),
		"average-backward": with(func(d *op.Pool) { d.Average, d.Backward = true, true }),
	}
}

func TestTaskBoundaries(t *testing.T) {
	long := op.Window{In: [2]int{1, 3001}, Size: [2]int{1, 5}, Stride: [2]int{1, 2}, Dilation: [2]int{1, 3}, Pad: [2]int{0, 4}}
	if err := long.Fit(true); err != nil {
		t.Fatal(err)
	}
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		for _, shape := range []map[string]op.Pool{
			kinds(op.Float32, 1, 23, long),                         // rows cut into pieces
			kinds(op.Float32, 1, 133, optest.Square(33, 33, 1, 0)), // channels cut into blocks
			kinds(op.Float32, 1, 650, optest.Square(15, 15, 1, 0)), // the same, with the most taps that a byte numbers
			kinds(op.BFloat16, 3, 40, optest.Square(25, 3, 2, 1)),  // several tasks of conversion
		} {
			for _, d := range shape {
				optest.Check(t, m, optest.Case{Desc: d})
			}
		}
	})
}

func TestMaximaOfBytes(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		for _, dtype := range []op.DType{op.Uint8, op.Int8} {
			for _, channels := range []int{3, 32, 75} {
				for _, w := range []op.Window{optest.Square(9, 3, 2, 1), optest.Square(5, 2, 1, 1)} {
					d := op.Pool{Type: dtype, N: 2, Channels: channels, Window: w}
					optest.Check(t, m, optest.Case{Desc: d, Inputs: map[int][]float64{op.PoolX: optest.Bell(dtype, 1009, 30, 90)}})
				}
			}
		}
	})
}

// A gradient that loses must be dropped, not multiplied by zero.
func TestLosingTapsGetZeroFromNaN(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		d := kinds(op.Float32, 1, 19, optest.Square(2, 2, 2, 0))["max-backward"]
		optest.Check(t, m, optest.Case{Desc: d, Inputs: map[int][]float64{op.PoolY: {math.NaN(), math.Inf(1)}, op.PoolArgmax: {2}}})
	})
}

func TestLargeAverageStaysAccurate(t *testing.T) {
	cputest.SkipIfShort(t)
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		d := kinds(op.Float32, 1, 16, optest.Square(128, 128, 1, 0))["average"]
		optest.Check(t, m, optest.Case{Desc: d, Inputs: map[int][]float64{op.PoolX: {0.9}}, Want: map[int][]float64{op.PoolY: {0.9}}})
	})
}

func TestWarmRunAllocatesNothing(t *testing.T) {
	m := cputest.Best(t, Register)
	for _, dtype := range optest.Floats {
		for _, d := range kinds(dtype, 2, 40, optest.Square(30, 3, 2, 1)) {
			cputest.NewRig(t, m, d).CheckNoAllocation()
		}
	}
}

func BenchmarkPool(b *testing.B) {
	m := cputest.Best(b, Register)
	for name, shape := range map[string]map[string]op.Pool{
		"digits1": kinds(op.Float32, 128, 32, optest.Square(28, 2, 2, 0)),
		"digits2": kinds(op.Float32, 128, 64, optest.Square(14, 2, 2, 0)),
		"stem":    kinds(op.Float32, 1, 64, optest.Square(112, 3, 2, 1)),
		"global":  kinds(op.Float32, 1, 2048, optest.Square(7, 7, 1, 0)),
	} {
		for kind, d := range shape {
			cputest.Benchmark(b, m, name+"/"+kind, d)
		}
	}
}
