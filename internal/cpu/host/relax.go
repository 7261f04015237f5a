//go:build (amd64 || arm64) && !noasm

package host

// relax tells the processor that this is a polling loop, so that the core's other hardware thread gets its time.
func relax()
