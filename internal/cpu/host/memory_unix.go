//go:build unix

package host

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/tenon/tenon/internal/op"
)

// mappedSize rounds large blocks to whole huge pages, which Linux then aligns.
func mappedSize(bytes int) uintptr {
	const hugePage = 2 << 20
	if bytes >= hugePage {
		bytes = op.RoundUp(bytes, hugePage)
	}
	return uintptr(bytes)
}

func mapMemory(bytes int) (unsafe.Pointer, error) {
	return unix.MmapPtr(-1, 0, nil, mappedSize(bytes), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
}

func unmapMemory(p unsafe.Pointer, bytes int) { _ = unix.MunmapPtr(p, mappedSize(bytes)) }
