package matmul

import (
	"testing"

	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func TestAMX(t *testing.T) {
	var cases []optest.Case
	for _, d := range []op.MatMul{
		shaped(op.BFloat16, 83, 79, 551, optest.Modes[2].Edit),
		shaped(op.BFloat16, 35, 290, 77, optest.TransposeB, func(d *op.MatMul) { d.C.Type = op.Float32 }),
		shaped(op.BFloat16, 49, 130, 1100, constant),
		shaped(op.BFloat16, 19, 3, 33001, optest.Modes[2].Edit),
		shaped(op.Uint8, 96, 70, 1344, constant),
		shaped(op.Int8, 83, 79, 1103, optest.TransposeA),
	} {
		cases = append(cases, optest.Case{Desc: d})
	}
	m := cputest.TileMachine(t, 3, Register)
	cputest.CheckTiles(t, m, op.FamilyMatMul, cases...)
	cputest.NewRig(t, m, cases[0].Desc).CheckNoAllocation()
}
