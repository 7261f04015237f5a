//go:build amd64 || arm64

package goroutine

// Current returns the ID of the calling goroutine: the address of the runtime's record of it, which never moves.
func Current() ID
