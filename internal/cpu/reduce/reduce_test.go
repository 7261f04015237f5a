package reduce

import (
	"testing"

	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func TestCases(t *testing.T) {
	m := host.New(host.Generic, 3)
	Register(m)
	optest.Run(t, m, op.FamilyReduce)
	optest.Run(t, m, op.FamilySoftmax)
	optest.Run(t, m, op.FamilyCrossEntropy)
}
