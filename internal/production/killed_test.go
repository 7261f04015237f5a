package production

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/diskcache"
	"github.com/tenon/tenon/nn"
)

const fileBytes = 16 << 20

// writers put one file into a folder. Its content and its length depend on the generation alone.
var writers = map[string]func(device, folder string, generation int) error{
	"checkpoint": func(device, folder string, generation int) error {
		dev, err := tenon.Open(device)
		if err != nil {
			return err
		}
		defer func() { _ = dev.Close() }()
		return dev.Do(context.Background(), func(s *tenon.Scope) error {
			var model []*tenon.Tensor
			for range 16 {
				model = append(model, s.Full(tenon.Float32, float64(generation), fileBytes/64+generation))
			}
			return nn.Save(s, filepath.Join(folder, "model.safetensors"), model, nil)
		})
	},
	// Timings and compiled kernels are both kept this way.
	"cache": func(_, folder string, generation int) error {
		return diskcache.Open(filepath.Base(folder), 1<<30).Put("key", bytes.Repeat([]byte{byte(generation)}, fileBytes+generation))
	},
}

const oldGeneration, newGeneration = 1, 2

func writeAsChild(args []string) error { return writers[args[0]](args[1], args[2], newGeneration) }

func folderBytes(folder string) (total int64) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			total += info.Size()
		}
	}
	return total
}

// killWhileWriting returns the folder once a writer has died there with its work begun, and not finished.
func killWhileWriting(t *testing.T, writer, device string) (folder string) {
	folder, err := os.MkdirTemp(diskcache.Root(), writer)
	if err != nil {
		t.Fatal(err)
	}
	write := func(generation int) (path string, content []byte) {
		if err := errors.Join(os.RemoveAll(folder), os.Mkdir(folder, 0o700), writers[writer](device, folder, generation)); err != nil {
			t.Fatal(err)
		}
		paths, _ := filepath.Glob(filepath.Join(folder, "*"))
		if len(paths) != 1 {
			t.Fatalf("the writer made %q, want one file", paths)
		}
		if content, err = os.ReadFile(paths[0]); err != nil {
			t.Fatal(err)
		}
		return paths[0], content
	}
	_, fresh := write(newGeneration)
	for range 50 {
		path, old := write(oldGeneration)
		kill := startChild(t, "write", writer, device, folder)
		eventually(t, func() string {
			if folderBytes(folder) == int64(len(old)) {
				return "the child wrote nothing"
			}
			return ""
		})
		kill()
		if content, err := os.ReadFile(path); bytes.Equal(content, old) {
			return folder
		} else if !bytes.Equal(content, fresh) {
			t.Fatalf("the file is neither the old one nor the new, and has %d bytes (%v)", len(content), err)
		}
	}
	t.Fatal("the child always finished before it was killed")
	return ""
}

func TestKilledWriterLeavesTheOldCheckpoint(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) { killWhileWriting(t, "checkpoint", dev.Name()) })
}

func TestKilledWriterLeavesTheOldCacheEntry(t *testing.T) {
	folder := killWhileWriting(t, "cache", "")
	cache := diskcache.Open(filepath.Base(folder), 1<<30)
	if value, _ := cache.Get("key"); len(value) != fileBytes+oldGeneration {
		t.Errorf("the entry has %d bytes", len(value))
	}

	// What the dead writer left must not count against the disk for ever.
	paths, _ := filepath.Glob(filepath.Join(folder, "*"))
	for _, path := range paths {
		if err := os.Chtimes(path, time.Time{}, time.Now().Add(-48*time.Hour)); err != nil {
			t.Fatal(err)
		}
	}
	if err := cache.Put("key", nil); err != nil {
		t.Fatal(err)
	}
	if left, _ := filepath.Glob(filepath.Join(folder, "*")); len(paths) != 2 || len(left) != 1 {
		t.Errorf("the cache held %q, and holds %q after a later write", paths, left)
	}
}
