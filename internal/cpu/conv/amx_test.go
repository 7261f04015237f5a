package conv

import (
	"testing"

	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func TestAMX(t *testing.T) {
	var cases []optest.Case
	for _, pass := range []op.ConvPass{op.ConvForward, op.ConvInputGrad, op.ConvFilterGrad} {
		wide := optest.Convolution(pass, op.BFloat16, 2, 72, 40, 1, optest.Square(6, 3, 1, 1))
		wide.FilterStrides, wide.ConstFilter = [4]int{9 * 72, 1, 3 * 72, 72}, pass == op.ConvInputGrad
		long := optest.Convolution(pass, op.BFloat16, 3, 5, 19, 1, optest.Square(29, 3, 1, 1))
		long.BiasGrad, long.Accumulate = pass == op.ConvFilterGrad, true
		cases = append(cases, optest.Case{Desc: wide}, optest.Case{Desc: long}, optest.Case{Desc: optest.Convolution(pass, op.BFloat16, 2, 40, 24, 1, optest.Square(9, 1, 1, 0))})
	}
	m := cputest.TileMachine(t, 3, Register)
	cputest.CheckTiles(t, m, op.FamilyConv, cases...)
	for _, c := range cases {
		cputest.NewRig(t, m, c.Desc).CheckNoAllocation()
	}
}
