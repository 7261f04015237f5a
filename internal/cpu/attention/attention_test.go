package attention

import (
	"math"
	"testing"

	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func TestCases(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) { cputest.Run(t, m, op.FamilyAttention) })
}

func TestEveryTileShape(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		for i := range 36 {
			d := optest.Attention([]op.DType{op.Float32, op.Float64}[i%2], 1, 1, 1+i*23%70, 1+i*5%13+i/30*60, 1+i*11%83, i%3 == 0, i%4 > 1)
			optest.Check(t, m, optest.AttentionCase(d))
		}
	})
}

func TestOneQueryOfGroupedHeads(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		for _, offset := range []int{-1, 0, 70} {
			d := optest.Attention(op.Float32, 2, 6, 1, 90, 8, true, false)
			d.KVHeads, d.Offset, d.MaskType, d.MaskStrides = 2, offset, op.Bool, [4]int{540, 90, 90, 1}
			optest.Check(t, m, optest.AttentionCase(d))
		}
	})
}

func TestScoresThatAreNotFinite(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		d := optest.Attention(op.Float32, 1, 1, 3, 2, 4, false, false)
		d.MaskType, d.MaskStrides, d.SaveLSE = op.Float32, [4]int{0, 0, 2, 1}, false
		c := optest.AttentionCase(d)
		c.Inputs = map[int][]float64{op.AttentionMask: {math.NaN(), 0, 0, math.Inf(1), -math.MaxFloat32, 0}}
		optest.Check(t, m, c)
	})
}

func TestMemoryIsLinearInTheLength(t *testing.T) {
	m := cputest.Machine(t, host.Generic, 3, Register)
	for _, backward := range []bool{false, true} {
		workspace := func(length int) int {
			plan, err := m.Algorithms(op.FamilyAttention)[0].Plan(optest.Attention(op.Float32, 1, 2, length, length, 64, true, backward))
			if err != nil {
				t.Fatal(err)
			}
			return plan.Workspace
		}
		if short, long := workspace(4096), workspace(40960); long > 10*short || short > 4096*4096 {
			t.Errorf("backward %v: the workspace is %d bytes at 4,096 tokens and %d at 40,960", backward, short, long)
		}
	}
}

func TestRunAllocatesNothing(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		for _, backward := range []bool{false, true} {
			cputest.NewRig(t, m, optest.Attention(op.BFloat16, 1, 2, 130, 130, 16, true, backward), 0.25).CheckNoAllocation()
		}
	})
}

func BenchmarkAttention(b *testing.B) {
	m := cputest.Best(b, Register)
	for _, d := range []op.Attention{
		optest.Attention(op.Float32, 1, 12, 512, 512, 64, true, false),
		optest.Attention(op.Float32, 1, 12, 512, 512, 64, true, true),
		optest.Attention(op.Float32, 1, 12, 128, 128, 32, false, false),
		optest.Attention(op.Float32, 1, 4, 2048, 2048, 128, false, false),
		optest.Attention(op.Float32, 1, 12, 1, 1024, 64, false, false),
		optest.Attention(op.BFloat16, 1, 12, 512, 512, 64, true, false),
	} {
		cputest.Benchmark(b, m, d.String(), d)
	}
}
