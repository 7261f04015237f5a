package host

import (
	"fmt"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
)

// Blocks of mappedFrom bytes and more bypass the Go heap. There a failed
// allocation would end the process, and they would double the collector's goal.
const (
	mappedFrom = 64 << 10
	cacheLine  = 64
)

// Alloc implements backend.Allocator.
func (*Machine) Alloc(bytes int) (backend.Ptr, error) {
	if bytes < mappedFrom {
		return backend.Ptr{Base: allocOnHeap(bytes)}, nil
	}
	p, err := mapMemory(bytes)
	if err != nil {
		return backend.Ptr{}, fmt.Errorf("%w: %w", backend.ErrOutOfMemory, err)
	}
	return backend.Ptr{Base: p}, nil
}

// Free implements backend.Allocator.
func (*Machine) Free(p backend.Ptr, bytes int) {
	if bytes >= mappedFrom {
		unmapMemory(p.Base, bytes)
	}
}

func allocOnHeap(bytes int) unsafe.Pointer {
	p := unsafe.Pointer(unsafe.SliceData(make([]byte, bytes+cacheLine)))
	return unsafe.Add(p, -uintptr(p)%cacheLine)
}
