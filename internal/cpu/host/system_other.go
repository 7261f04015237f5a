//go:build !linux && !darwin

package host

import (
	"os"
	"runtime"
)

func readSystem() system {
	s := system{processor: os.Getenv("PROCESSOR_IDENTIFIER")}
	if runtime.GOARCH == "wasm" {
		s.memory = 2 << 30 // Half of the address space, as the Go heap cannot fail softly.
	}
	return s
}

func preferHugePages([]byte) {}

func yieldThread() {}
