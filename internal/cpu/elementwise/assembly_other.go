//go:build !amd64 || noasm

package elementwise

import "github.com/tenon/tenon/internal/cpu/host"

func transposeFast(host.ISA, int, int, int, plane, plane) bool { return false }

func uniformFast(host.ISA, []float32, uint64, uint64) int { return 0 }
