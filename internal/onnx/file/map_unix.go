//go:build unix

package file

import (
	"os"

	"golang.org/x/sys/unix"
)

// mapFile gives nil for a file that cannot be mapped, such as a pipe.
func mapFile(file *os.File) (data []byte, unmap func()) {
	info, err := file.Stat()
	if err == nil {
		data, err = unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE)
	}
	if err != nil {
		return nil, nil
	}
	return data, func() { _ = unix.Munmap(data) }
}
