// Package stablefile reads a file that another program may write at the same
// time, and tells whether it did. It goes by the file's size and timestamps.
package stablefile

import (
	"errors"
	"io/fs"
	"os"
	"time"
)

// ErrChanged is the error for a file that was written to after it was opened.
var ErrChanged = errors.New("the file changed while it was read; try again when its writer has finished")

// A File is an open file that remembers its state at opening. A pipe or a
// device has no such state, and never counts as changed.
type File struct {
	*os.File
	opened state
}

type state struct {
	fs.FileInfo
	// changed is the inode's change time, which a program cannot set back as it can the modification time.
	changed time.Time
	links   uint64
}

// Open opens a file for reading. If the file was written a moment ago, Open
// waits until a further write would get a later timestamp.
func Open(path string) (*File, error) { return OpenIf(path, func(*File) error { return nil }) }

// OpenIf is Open for a caller that can refuse a bad file without that wait. It
// calls accept only before a wait, and what accept reads is not covered by Check.
func OpenIf(path string, accept func(*File) error) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f := &File{File: file}
	if f.opened, err = stateOf(file); err == nil && f.opened.Mode().IsRegular() {
		err = f.awaitQuiet(accept)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return f, nil
}

// awaitQuiet waits until every write that is still to finish would change the file's state.
func (f *File) awaitQuiet(accept func(*File) error) error {
	stamp := f.opened.changed
	tick := 20 * time.Millisecond // Kernels move that clock on every 1 to 16 ms.
	if stamp.Nanosecond() == 0 {
		tick = 2 * time.Second // Some file systems keep whole seconds, and FAT only even ones.
	}
	if time.Since(stamp).Abs() < tick {
		if err := accept(f); err != nil {
			return err
		}
		time.Sleep(time.Until(stamp.Add(tick)))
	}
	return awaitWriteInProgress(f.File)
}

// Size returns the file's size at opening.
func (f *File) Size() int64 { return f.opened.Size() }

// Check returns ErrChanged unless all that has been read so far is the content
// at opening. Replacing, renaming or removing the file leaves that content as it was.
func (f *File) Check() error {
	if !f.opened.Mode().IsRegular() {
		return nil
	}
	now, err := stateOf(f.File)
	switch {
	case err != nil:
		return err
	case now.Size() != f.opened.Size() || !now.ModTime().Equal(f.opened.ModTime()):
		return ErrChanged
	case now.changed.Equal(f.opened.changed):
		return nil
	case now.links != f.opened.links || now.Mode() != f.opened.Mode() || !f.isAtPath():
		return nil // Each of these moves the change time without a write.
	}
	return ErrChanged
}

// CheckPath is Check, and also returns ErrChanged if the path no longer leads to
// this file. Files that all pass it, once all are open, existed side by side.
func (f *File) CheckPath() error {
	if f.opened.Mode().IsRegular() && !f.isAtPath() {
		return ErrChanged
	}
	return f.Check()
}

func (f *File) isAtPath() bool {
	current, err := os.Stat(f.Name())
	return err == nil && os.SameFile(current, f.opened.FileInfo)
}
