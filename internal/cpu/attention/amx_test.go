package attention

import (
	"testing"

	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func TestAMX(t *testing.T) {
	m := cputest.TileMachine(t, 3, Register)
	var cases []optest.Case
	for _, backward := range []bool{false, true} {
		for _, d := range []op.Attention{optest.Attention(op.BFloat16, 1, 2, 150, 150, 72, true, backward), optest.Attention(op.BFloat16, 1, 1, 37, 131, 20, false, backward)} {
			cases = append(cases, optest.AttentionCase(d))
		}
	}
	cases = append(cases, optest.Case{Desc: optest.Attention(op.BFloat16, 1, 1, 20, 20, 16, true, false), Scalars: []float64{-0.2}})
	cputest.CheckTiles(t, m, op.FamilyAttention, cases...)
	cputest.NewRig(t, m, optest.Attention(op.BFloat16, 1, 2, 40, 40, 32, true, true), 0.25).CheckNoAllocation()
}
