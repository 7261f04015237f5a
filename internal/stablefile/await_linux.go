package stablefile

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// awaitWriteInProgress waits for a write call that began before the file was
// opened. Such a call sets the timestamps first, and can then copy for seconds.
// It holds the inode's lock meanwhile, which a search for data takes and a read does not.
func awaitWriteInProgress(file *os.File) error {
	if offset, _ := file.Seek(0, unix.SEEK_DATA); offset == 0 { // The search fails on a file with no data.
		return nil
	}
	_, err := file.Seek(0, io.SeekStart)
	return err
}
