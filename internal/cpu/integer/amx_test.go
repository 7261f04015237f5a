package integer

import (
	"testing"

	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func TestAMX(t *testing.T) {
	d := optest.Integer(2, 128, 150, 1, optest.Square(5, 3, 1, 1))
	d.W, d.WZeros, d.XZero = op.Uint8, "\x75", 99
	m := cputest.TileMachine(t, 3, Register)
	cputest.CheckTiles(t, m, op.FamilyIntegerConv, optest.IntegerCase(d, 30, 30))
	cputest.NewRig(t, m, d).CheckNoAllocation()
}
