//go:build unix

package atomicfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestReplacesWholeOrNotAtAll(t *testing.T) {
	dir := t.TempDir()
	target, link := filepath.Join(dir, "target"), filepath.Join(dir, "link")
	if err := errors.Join(os.WriteFile(target, []byte("old"), 0o600), os.Symlink(target, link)); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		failure error
		want    string
	}{{io.ErrShortWrite, "old"}, {nil, "new"}} {
		err := Write(link, func(w io.Writer) error {
			_, err := io.WriteString(w, "new")
			return errors.Join(err, c.failure)
		})
		content, _ := os.ReadFile(target)
		files, _ := os.ReadDir(dir)
		info, _ := os.Stat(target)
		if !errors.Is(err, c.failure) || string(content) != c.want || len(files) != 2 || info.Mode().Perm() != 0o600 {
			t.Errorf("got the error %v, the content %q, the files %v and the mode %v", err, content, files, info.Mode())
		}
	}
}
