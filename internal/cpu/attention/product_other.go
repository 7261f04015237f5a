//go:build !(amd64 || arm64) || noasm

package attention

import "github.com/tenon/tenon/internal/cpu/host"

func chooseMultiplier[T float](host.ISA) multiplier { return portableMultiplier[T]() }
