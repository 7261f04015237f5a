//go:build unix

package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func writeNew(w io.Writer) error {
	_, err := io.WriteString(w, "new")
	return err
}

func succeed(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// holds checks that path is a regular file with the given content and permissions.
func holds(t *testing.T, path, want string, mode fs.FileMode) {
	t.Helper()
	content, readErr := os.ReadFile(path)
	info, err := os.Lstat(path)
	if succeed(t, readErr, err); string(content) != want || info.Mode() != mode {
		t.Errorf("%s holds %q with the mode %v, want %q and %v", path, content, info.Mode(), want, mode)
	}
}

func TestReplacesWholeOrNotAtAll(t *testing.T) {
	t.Chdir(t.TempDir())
	succeed(t, os.WriteFile("file", []byte("old"), 0o600))
	for _, c := range []struct {
		failure error
		want    string
	}{{io.ErrShortWrite, "old"}, {nil, "new"}} {
		err := Write("file", func(w io.Writer) error { return errors.Join(writeNew(w), c.failure) })
		if files, _ := os.ReadDir("."); !errors.Is(err, c.failure) || len(files) != 1 {
			t.Errorf("got the error %v and the files %v", err, files)
		}
		holds(t, "file", c.want, 0o600)
	}
}

func TestOtherNamesKeepTheOldContent(t *testing.T) {
	t.Chdir(t.TempDir())
	succeed(t, os.WriteFile("blob", []byte("old"), 0o400), os.Symlink("blob", "link"), os.Symlink("nowhere", "dangling"),
		os.WriteFile("shared", []byte("old"), 0o600), os.Link("shared", "hard"))
	succeed(t, Write("link", writeNew), Write("hard", writeNew), Write("dangling", writeNew))
	holds(t, "link", "new", 0o600)
	holds(t, "blob", "old", 0o400)
	holds(t, "hard", "new", 0o600)
	holds(t, "shared", "old", 0o600)
	if _, err := os.Lstat("nowhere"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the dangling link was followed: %v", err)
	}
}

func TestFollowsLinksToFolders(t *testing.T) {
	t.Chdir(t.TempDir())
	succeed(t, os.MkdirAll("a/b", 0o700), os.Mkdir("a/c", 0o700), os.Symlink("a/b", "link"), os.WriteFile("a/c/file", nil, 0o600))
	succeed(t, Write("link/../c/file", writeNew))
	holds(t, "a/c/file", "new", 0o600)
}

func TestRefusalsLoseNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, mode := range map[string]fs.FileMode{"read-only": 0o400, "model.safetensors.index.json": 0o600, "MODEL.INDEX.JSON": 0o600} {
		succeed(t, os.WriteFile(name, []byte("old"), mode))
		if Write(name, writeNew) == nil || WriteJSON(name, 1) == nil {
			t.Errorf("%s was not refused", name)
		}
		holds(t, name, "old", mode)
	}
	succeed(t, os.WriteFile("trace.json", nil, 0o600), WriteJSON("trace.json", 1))
	if Write("trace.json", writeNew) == nil {
		t.Error("binary data went into a .json file")
	}
	holds(t, "trace.json", "1\n", 0o600)
}

func TestLinkToAStandardStreamStays(t *testing.T) {
	link := filepath.Join(t.TempDir(), "stdin")
	file, err := os.Create(link + "-file")
	succeed(t, err, os.Symlink(file.Name(), link))
	stdin := os.Stdin
	os.Stdin = file
	err = Write(link, writeNew)
	os.Stdin = stdin
	if _, linkErr := os.Readlink(link); err == nil || linkErr != nil {
		t.Errorf("got the error %v, and for the link %v", err, linkErr)
	}
	succeed(t, file.Close())
}
