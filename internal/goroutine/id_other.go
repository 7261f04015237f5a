//go:build !amd64 && !arm64

package goroutine

import (
	"fmt"
	"runtime"
)

// Current returns the ID of the calling goroutine: the number at the head of its stack trace.
func Current() (id ID) {
	var head [40]byte
	if _, err := fmt.Sscanf(string(head[:runtime.Stack(head[:], false)]), "goroutine %d", &id); err != nil {
		panic(err)
	}
	return id
}
