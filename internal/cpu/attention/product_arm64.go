//go:build !noasm

package attention

import (
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

func chooseMultiplier[T float](isa host.ISA) multiplier {
	switch portable := portableMultiplier[T](); {
	case isa == host.Generic:
		return portable
	case portable.size == 4:
		return multiplier{4, 4, kernelsFloat32}
	default:
		return multiplier{2, 8, kernelsFloat64}
	}
}

func chooseWeigher(host.ISA, op.DType) func(weighing) { return nil }
