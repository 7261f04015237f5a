package qconv

import (
	"testing"

	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func TestSharedCases(t *testing.T) {
	optest.Run(t, cputest.Best(t, Register), op.FamilyQuantizedConv)
}
