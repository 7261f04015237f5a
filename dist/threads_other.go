//go:build !linux

package dist

import "math/big"

func affinity() *big.Int { return allProcessors() }
