//go:build !amd64 || noasm

package integer

import "github.com/tenon/tenon/internal/cpu/host"

func chooseRounders(host.ISA) []roundingKernels { return nil }

func chooseCellKernels(host.ISA, int) (cellKernels, bool) { return cellKernels{}, false }
