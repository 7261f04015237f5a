// Package atomicfile replaces a file so that a reader, or a crash, sees either
// the old content or the new, whole.
package atomicfile

import (
	"bufio"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const temporaryPrefix = ".tenon-tmp-"

// IsAbandoned reports whether a file is what a writer that was killed left behind.
func IsAbandoned(file fs.FileInfo) bool {
	return strings.HasPrefix(file.Name(), temporaryPrefix) && time.Since(file.ModTime()) > 24*time.Hour
}

// Write replaces the file at path with what fill writes. It follows a symbolic
// link and keeps the permissions of the file that it replaces.
func Write(path string, fill func(io.Writer) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	old, statErr := os.Stat(path)
	if statErr == nil && !old.Mode().IsRegular() {
		return &fs.PathError{Op: "write", Path: path, Err: errors.New("not a regular file")}
	}
	temporary := filepath.Join(filepath.Dir(path), temporaryPrefix+rand.Text())
	f, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return &fs.PathError{Op: "write", Path: path, Err: errors.Unwrap(err)}
	}
	defer func() { // After the rename, these find nothing to do.
		_ = f.Close()
		_ = os.Remove(temporary)
	}()
	if statErr == nil {
		_ = f.Chmod(old.Mode().Perm()) // Some file systems have no permissions.
	}
	w := bufio.NewWriterSize(f, 1<<16)
	if err := fill(w); err != nil {
		return err
	}
	if err := errors.Join(w.Flush(), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}
