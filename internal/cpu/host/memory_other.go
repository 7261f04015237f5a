//go:build !unix && !windows

package host

import "unsafe"

func mapMemory(bytes int) (unsafe.Pointer, error) { return allocOnHeap(bytes), nil }

func unmapMemory(unsafe.Pointer, int) {}
