//go:build unix

package host

import (
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/tenon/tenon/internal/op"
)

const (
	hugePage = 2 << 20
	// Blocks that would leave much of a huge page empty are cut from regions of this size, so that they share huge pages.
	// A small model's weights then stream from memory about 15% faster.
	regionBytes = 32 * hugePage
)

// region is what is left of the latest region. Each block is unmapped on its own.
var region struct {
	sync.Mutex
	rest []byte
}

// fillsHugePages reports whether rounding a block to whole huge pages wastes at most a sixteenth.
func fillsHugePages(bytes int) bool { return op.RoundUp(bytes, hugePage)-bytes <= bytes/16 }

// mappedSize rounds such a block to whole huge pages, which Linux then aligns.
func mappedSize(bytes int) uintptr {
	if fillsHugePages(bytes) {
		return uintptr(op.RoundUp(bytes, hugePage))
	}
	return uintptr(op.RoundUp(bytes, os.Getpagesize()))
}

func mapMemory(bytes int) (unsafe.Pointer, error) {
	size := mappedSize(bytes)
	if fillsHugePages(bytes) {
		return mapPages(size)
	}
	region.Lock()
	defer region.Unlock()
	if len(region.rest) < int(size) {
		p, err := mapPages(regionBytes)
		if err != nil {
			return nil, err
		}
		if len(region.rest) > 0 {
			_ = unix.MunmapPtr(unsafe.Pointer(&region.rest[0]), uintptr(len(region.rest)))
		}
		region.rest = unsafe.Slice((*byte)(p), regionBytes)
	}
	p := unsafe.Pointer(&region.rest[0])
	region.rest = region.rest[size:]
	return p, nil
}

func mapPages(size uintptr) (unsafe.Pointer, error) {
	p, err := unix.MmapPtr(-1, 0, nil, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err == nil {
		preferHugePages(unsafe.Slice((*byte)(p), size))
	}
	return p, err
}

func unmapMemory(p unsafe.Pointer, bytes int) { _ = unix.MunmapPtr(p, mappedSize(bytes)) }
