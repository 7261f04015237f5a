package npy

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/tenon/tenon"
)

func TestFileThatIsRewrittenNeverGivesAMix(t *testing.T) {
	const size = 4 << 20
	var versions [2]bytes.Buffer
	for i := range versions {
		if err := Write(&versions[i], tenon.NewArray(bytes.Repeat([]byte{byte(i)}, size))); err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(t.TempDir(), "x.npy")
	file, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	rewrite := func(version int) error {
		_, err := file.WriteAt(versions[version%2].Bytes(), 0)
		return err
	}
	done := make(chan error, 1)
	if err := rewrite(0); err != nil {
		t.Fatal(err)
	}
	go func() {
		var err error
		for version := 1; version < 200 && err == nil; version++ {
			err = rewrite(version)
		}
		done <- err
	}()
	for finished := false; !finished; {
		finished = len(done) > 0
		if a, err := Load(path); err == nil && bytes.Count(a.Data, a.Data[:1]) != size {
			t.Error("the array is of two versions")
		} else if err != nil && (finished || !errors.Is(err, ErrChanged)) {
			t.Error(err)
		}
	}
	if err := <-done; err != nil {
		t.Fatal(err)
	}
}
