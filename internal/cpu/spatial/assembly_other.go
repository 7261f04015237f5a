//go:build !amd64 || noasm

package spatial

// The levels below host.AVX2 plan no shuffles.

func copyShuffled(_, _, _ *byte, _ int) { panic("spatial: no vector kernels on this platform") }

func sumShuffled(_, _, _ *byte, _, _ int) { panic("spatial: no vector kernels on this platform") }
