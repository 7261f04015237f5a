package diskcache

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
)

func put(t *testing.T, c *Cache, key, value string) {
	t.Helper()
	if err := c.Put(key, []byte(value)); err != nil {
		t.Fatal(err)
	}
}

func TestAnyDamageIsAMiss(t *testing.T) {
	t.Setenv("TENON_CACHE", t.TempDir())
	c := Open("test", 1<<20)
	put(t, c, "key", "value")
	put(t, c, "other", "value")
	if got, ok := Open("test", 1<<20).Get("key"); !ok || string(got) != "value" {
		t.Fatalf("got %q, %v", got, ok)
	}
	whole, _ := os.ReadFile(c.path("key"))
	foreign, _ := os.ReadFile(c.path("other"))
	damaged := [][]byte{foreign}
	for i := range whole {
		flipped := slices.Clone(whole)
		flipped[i] ^= 1
		damaged = append(damaged, flipped, whole[:i])
	}
	for _, entry := range damaged {
		if err := os.WriteFile(c.path("key"), entry, 0o600); err != nil {
			t.Fatal(err)
		}
		if got, ok := c.Get("key"); ok {
			t.Fatalf("the entry %q gave %q", entry, got)
		}
	}
}

func TestSizeIsBoundedAndOtherFilesStay(t *testing.T) {
	root := t.TempDir()
	t.Setenv("TENON_CACHE", root)
	notes := filepath.Join(root, "notes.txt")
	if err := os.WriteFile(notes, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	c := Open("", 16*blockSize)
	for i := range 40 {
		put(t, c, strconv.Itoa(i), "value")
	}
	entries, _ := filepath.Glob(filepath.Join(root, "*"+entrySuffix))
	if _, err := os.Stat(notes); err != nil || len(entries) > 16 || len(entries) < 12 {
		t.Errorf("got %d entries, want up to 16; the other file: %v", len(entries), err)
	}
}

func TestNowhereToWrite(t *testing.T) {
	t.Setenv("TENON_CACHE", "off")
	if err := Open("test", 1).Put("key", nil); !errors.Is(err, ErrOff) {
		t.Errorf("got the error %v", err)
	}
	t.Setenv("TENON_CACHE", os.Args[0]) // a file, so no folder can be made in it
	c := Open("test", 1<<20)
	err := c.Put("key", nil)
	if _, ok := c.Get("key"); ok || err == nil {
		t.Errorf("got a hit (%v) or no error (%v)", ok, err)
	}
}
