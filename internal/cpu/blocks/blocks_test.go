package blocks

import (
	"testing"

	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/op"
)

func TestCases(t *testing.T) {
	m := cputest.Best(t, Register)
	cputest.Run(t, m, op.FamilyBlockProduct)
	cputest.Run(t, m, op.FamilyBlockGather)
}
