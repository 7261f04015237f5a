//go:build unix

package host

import (
	"cmp"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/diskcache"
)

const readWrite = unix.PROT_READ | unix.PROT_WRITE

// Spill moves a block that will not be written to a file without a name, at the
// same address. Its pages come back as they are read. It reports whether it could.
func Spill(b backend.Block) bool {
	if b.Size < mappedFrom {
		return false
	}
	folder := cmp.Or(diskcache.Root(), os.TempDir()) // The latter may itself be in memory.
	_ = os.MkdirAll(folder, 0o700)
	file, err := os.CreateTemp(folder, "weights")
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	size := mappedSize(b.Size)
	if os.Remove(file.Name()) != nil || file.Truncate(int64(size)) != nil {
		return false
	}
	if _, err := file.Write(unsafe.Slice((*byte)(b.Ptr.Base), b.Size)); err != nil {
		return false
	}
	_, err = unix.MmapPtr(int(file.Fd()), 0, b.Ptr.Base, size, readWrite, unix.MAP_PRIVATE|unix.MAP_FIXED)
	return err == nil
}

// Evict drops the pages that were read of a spilled block.
func Evict(b backend.Block) {
	_ = unix.Madvise(unsafe.Slice((*byte)(b.Ptr.Base), b.Size), unix.MADV_DONTNEED)
}

// Unspill makes a block plain memory again, of any content. After a failure it still works, only more slowly.
func Unspill(b backend.Block) {
	if _, err := unix.MmapPtr(-1, 0, b.Ptr.Base, mappedSize(b.Size), readWrite, unix.MAP_ANON|unix.MAP_PRIVATE|unix.MAP_FIXED); err == nil {
		preferHugePages(unsafe.Slice((*byte)(b.Ptr.Base), b.Size))
	}
}
