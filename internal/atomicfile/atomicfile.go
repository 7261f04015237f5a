// Package atomicfile replaces a file so that a reader, or a crash, sees either
// the old content or the new, whole.
package atomicfile

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

const temporaryPrefix = ".tenon-tmp-"

// IsAbandoned reports whether a file is what a writer that was killed left behind.
func IsAbandoned(file fs.FileInfo) bool {
	return strings.HasPrefix(file.Name(), temporaryPrefix) && time.Since(file.ModTime()) > 24*time.Hour
}

// Write replaces the file at path with the binary data that fill writes, and keeps
// its permissions. It changes that one name: a symbolic link is itself replaced,
// and other hard links keep the old content. It refuses a read-only file, and a
// name that ends in .json, which readers take for the index of a model's shards.
func Write(path string, fill func(io.Writer) error) error {
	if strings.EqualFold(filepath.Ext(path), ".json") {
		return refuse(path, errIndex)
	}
	return replace(path, fill)
}

// WriteJSON is Write for a value as JSON. Of the names that end in .json, it refuses only those that end in .index.json.
func WriteJSON(path string, value any) error {
	if strings.HasSuffix(strings.ToLower(path), ".index.json") {
		return refuse(path, errIndex)
	}
	return replace(path, func(w io.Writer) error { return json.NewEncoder(w).Encode(value) })
}

var errIndex = errors.New("a .json file is read as the index of a model's shards, and tenon writes single files; choose a name with another ending")

func refuse(path string, reason error) error {
	return &fs.PathError{Op: "write", Path: path, Err: reason}
}

func replace(path string, fill func(io.Writer) error) error {
	// Split leaves the folder as it is spelled. Dir would shorten "link/..", which then names another folder.
	folder, _ := filepath.Split(path)
	old, statErr := os.Stat(path)
	if statErr == nil {
		if err := mayReplace(path, old); err != nil {
			return refuse(path, err)
		}
	}
	temporary := folder + temporaryPrefix + rand.Text()
	f, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return refuse(path, errors.Unwrap(err))
	}
	defer func() { // After the rename, these find nothing to do.
		_ = f.Close()
		_ = os.Remove(temporary)
	}()
	if statErr == nil {
		_ = f.Chmod(old.Mode().Perm() | ownerWrite) // Some file systems have no permissions.
	}
	w := bufio.NewWriterSize(f, 1<<16)
	if err := fill(w); err != nil {
		return err
	}
	if err := errors.Join(w.Flush(), f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(temporary, path); err != nil {
		return err
	}
	return syncFolder(cmp.Or(folder, "."))
}

const ownerWrite = 0o200

// mayReplace says why a path must stay as it is. target describes the file that it leads to.
func mayReplace(path string, target fs.FileInfo) error {
	entry, err := os.Lstat(path)
	switch {
	case err != nil:
		return errors.Unwrap(err)
	case !target.Mode().IsRegular(), isStandardStream(target) && !entry.Mode().IsRegular():
		return errors.New("not a regular file")
	case entry.Mode().IsRegular() && entry.Mode()&ownerWrite == 0:
		return fmt.Errorf("%w: the file is read-only", fs.ErrPermission)
	}
	return nil
}

// isStandardStream finds the file behind a link such as /dev/stdout. That link is the system's, and must stay.
func isStandardStream(file fs.FileInfo) bool {
	return slices.ContainsFunc([]*os.File{os.Stdin, os.Stdout, os.Stderr}, func(stream *os.File) bool {
		info, err := stream.Stat()
		return err == nil && os.SameFile(info, file)
	})
}

// syncFolder makes a rename survive a loss of power, where the system allows it.
// Windows and some file systems cannot sync a folder, and one may be writable but not readable.
func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err == nil {
		defer func() { _ = folder.Close() }()
		err = folder.Sync()
	}
	if runtime.GOOS == "windows" || errors.Is(err, fs.ErrPermission) || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL) {
		return nil
	}
	return err
}
