//go:build unix

package stablefile

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"
)

func open(t *testing.T, path string) *File {
	t.Helper()
	f, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func TestTellsWritesFromOtherChanges(t *testing.T) {
	write := func(path string) error { return os.WriteFile(path, []byte("new"), 0o600) }
	for name, c := range map[string]struct {
		change           func(path string) error
		check, checkPath error
	}{
		"nothing":   {func(string) error { return nil }, nil, nil},
		"rewritten": {write, ErrChanged, ErrChanged},
		"truncated": {func(path string) error { return os.Truncate(path, 1) }, ErrChanged, ErrChanged},
		"rewritten with its old time": {func(path string) error {
			old, err := os.Stat(path)
			return errors.Join(err, write(path), os.Chtimes(path, time.Time{}, old.ModTime()))
		}, ErrChanged, ErrChanged},
		"replaced":  {func(path string) error { return errors.Join(write(path+"2"), os.Rename(path+"2", path)) }, nil, ErrChanged},
		"renamed":   {func(path string) error { return os.Rename(path, path+"2") }, nil, ErrChanged},
		"linked":    {func(path string) error { return os.Link(path, path+"2") }, nil, nil},
		"protected": {func(path string) error { return os.Chmod(path, 0o400) }, nil, nil},
	} {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, []byte("old"), 0o600); err != nil {
			t.Fatal(err)
		}
		f := open(t, path)
		if err := c.change(path); err != nil {
			t.Fatal(err)
		}
		if !errors.Is(f.Check(), c.check) || !errors.Is(f.CheckPath(), c.checkPath) {
			t.Errorf("%s: got %v and %v, want %v and %v", name, f.Check(), f.CheckPath(), c.check, c.checkPath)
		}
	}
}

func TestOneLongWriteIsNotSeenInPart(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux lets a reader wait for a write")
	}
	const size = 256 << 20
	path := filepath.Join(t.TempDir(), "file")
	writer, err := os.Create(path)
	if err = errors.Join(err, writer.Truncate(size)); err != nil {
		t.Fatal(err)
	}
	content, done := bytes.Repeat([]byte{1}, size), make(chan error, 1)
	go func() {
		_, err := writer.Write(content)
		done <- errors.Join(err, writer.Close())
	}()
	var first, last [1]byte
	for first[0] == 0 && len(done) == 0 {
		_, _ = writer.ReadAt(first[:], 0)
	}
	f := open(t, path)
	_, err = f.ReadAt(last[:], size-1)
	if f.Check() == nil && last[0] != 1 {
		t.Error("the start is new and the end is old, with no error")
	}
	if err := errors.Join(err, <-done); err != nil {
		t.Fatal(err)
	}
}

func TestReadsFromTheStartOfASparseFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	writer, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	_, err = writer.WriteAt([]byte{1}, 1<<16)
	if err := errors.Join(err, writer.Close()); err != nil {
		t.Fatal(err)
	}
	if content, err := io.ReadAll(open(t, path)); err != nil || len(content) != 1<<16+1 {
		t.Errorf("read %d bytes, with the error %v", len(content), err)
	}
}
