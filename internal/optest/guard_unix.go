//go:build unix

package optest

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/tenon/tenon/internal/op"
)

const hasGuardPages = true

// guardedPages returns whole pages, between two that fault when touched.
func guardedPages(size int) (pages []byte, free func(), err error) {
	page := os.Getpagesize()
	size = op.RoundUp(size, page)
	all, err := unix.Mmap(-1, 0, size+2*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, nil, err
	}
	err = errors.Join(unix.Mprotect(all[:page], unix.PROT_NONE), unix.Mprotect(all[page+size:], unix.PROT_NONE))
	return all[page : page+size], func() { _ = unix.Munmap(all) }, err
}
