package blocks

import (
	"testing"

	"github.com/tenon/tenon/internal/blockformat"
	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func TestAMX(t *testing.T) {
	m := cputest.TileMachine(t, 3, Register)
	if kernelsFor(m.ISA).formats[blockformat.Q40].toTiles == nil {
		t.Skip("needs the kernels for x86")
	}
	joined, gated := optest.BlockLayer(35, optest.Blocks(blockformat.Q4K, 1300, 70, 9, 33)), optest.BlockLayer(35, optest.Blocks(blockformat.Q80, 600, 105, 105))
	joined.W.Parts[1].Format, joined.Normed, joined.HasBias = blockformat.Q50, true, true
	gated.W.Parts[1].Format, gated.Gated, gated.Activation = blockformat.Q6K, true, op.SiLU
	cputest.CheckTiles(t, m, op.FamilyBlockProduct, optest.Case{Desc: joined}, optest.Case{Desc: gated})
	cputest.NewRig(t, m, joined).CheckNoAllocation()
}
