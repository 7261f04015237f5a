//go:build !amd64 || noasm

package gather

func prefetchLines(*byte, int, int) {}

// The levels below host.AVX2 copy one block at a time.
func copyAbreast(*byte, int, *[2 * abreast]*byte, int, bool) {
	panic("gather: no vector kernels on this platform")
}
