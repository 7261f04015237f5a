//go:build unix

package stablefile

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

func stateOf(file *os.File) (state, error) {
	info, err := file.Stat()
	if err != nil {
		return state{}, err
	}
	var inode unix.Stat_t
	err = unix.Fstat(int(file.Fd()), &inode)
	return state{info, time.Unix(inode.Ctim.Unix()), uint64(inode.Nlink)}, err //nolint:unconvert // Nlink's type differs between systems.
}
