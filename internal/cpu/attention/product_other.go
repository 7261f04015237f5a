//go:build !(amd64 || arm64) || noasm

package attention

import (
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

func chooseMultiplier[T float](host.ISA) multiplier { return portableMultiplier[T]() }

func chooseWeigher(host.ISA, op.DType) func(weighing) { return nil }
