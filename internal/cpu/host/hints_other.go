//go:build !(amd64 || arm64) || noasm

package host

func relax() {}

func prefetchForWriting(uintptr, int, int, int) {}
