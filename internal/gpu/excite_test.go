package gpu

import (
	"testing"

	"github.com/tenon/tenon/internal/op"
)

func TestExcite(t *testing.T) {
	if openGPU(t).Arch != 90 {
		t.Skip("other chips compose the operator of other families")
	}
	checkFamily(t, op.FamilyExcite, nil)
}
