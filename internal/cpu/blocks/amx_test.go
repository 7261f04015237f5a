package blocks

import (
	"math/rand/v2"
	"testing"

	"github.com/tenon/tenon/internal/blockformat"
	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func tileMachine(t *testing.T) *host.Machine {
	m := cputest.TileMachine(t, 3, Register)
	if kernelsFor(m.ISA).formats[blockformat.Q40].toTiles == nil {
		t.Skip("needs the kernels for x86")
	}
	return m
}

func TestAMX(t *testing.T) {
	m := tileMachine(t)
	joined, gated := optest.BlockLayer(leastAMXRows+3, optest.Blocks(blockformat.Q4K, 1300, 70, 9, 33)), optest.BlockLayer(35, optest.Blocks(blockformat.Q80, 600, 105, 105))
	joined.W.Parts[1].Format, joined.Normed, joined.HasBias = blockformat.Q50, true, true
	gated.W.Parts[1].Format, gated.Gated, gated.Activation = blockformat.Q6K, true, op.SiLU
	cputest.CheckTiles(t, m, op.FamilyBlockProduct, optest.Case{Desc: joined}, optest.Case{Desc: gated})
	cputest.NewRig(t, m, joined).CheckNoAllocation()
}

// Rounding both operands to nearest gives an error of about 2.2e-3. Rounding the input to 8 bits gives twice that, and so would truncating.
func TestAMXRoundsToNearest(t *testing.T) {
	const rows, columns, outputs = leastAMXRows, 290, 40
	m, random, a := tileMachine(t), rand.New(rand.NewPCG(1, 2)), make([]float32, rows*columns)
	for i := range a {
		a[i] = float32(random.NormFloat64())
	}
	for _, f := range blockformat.All() {
		w := optest.Blocks(f, columns, outputs)
		weights := optest.RandomBlocks(w, random)
		if e := distance(multiply(t, m, optest.BlockLayer(rows, w), a, weights), exactProduct(w, a, weights)); !(e < 2.7e-3) {
			t.Errorf("%v: the relative error is %g", f, e)
		}
	}
}
