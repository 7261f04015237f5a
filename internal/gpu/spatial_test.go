package gpu

import (
	"testing"

	"github.com/tenon/tenon/internal/op"
)

func TestPad(t *testing.T)        { checkFamily(t, op.FamilyPad, nil) }
func TestResample(t *testing.T)   { checkFamily(t, op.FamilyResample, nil) }
func TestGridSample(t *testing.T) { checkFamily(t, op.FamilyGridSample, nil) }
func TestScatter(t *testing.T)    { checkFamily(t, op.FamilyScatter, nil) }
