//go:build (amd64 || arm64) && !noasm

package host

// relax tells the processor that this is a polling loop, so that the core's other hardware thread gets its time.
func relax()

// prefetchForWriting starts to fetch the cache lines of some rows, for this core alone. It reads nothing, so any address will do.
func prefetchForWriting(first uintptr, rows, step, bytes int)
