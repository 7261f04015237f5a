// Package diskcache keeps results that are slow to make, such as compiled
// kernels and timings, between processes. Each entry is one file, written
// atomically, so processes share a cache without locks. A cache that is
// damaged, stale or read-only only ever misses.
package diskcache

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/tenon/tenon/internal/atomicfile"
)

// magic starts every entry and holds the format version. The key's length (8
// bytes, little-endian), the key, the value and a SHA-256 of all that follow.
const magic = "tenon cache 1\n"

// blockSize is about what the smallest file takes on disk.
const blockSize = 4096

// ErrOff is returned by Put when there is nowhere to keep a cache.
var ErrOff = errors.New("the disk cache is off; set TENON_CACHE to a folder")

// A Cache is a folder of entries with a bound on its size.
type Cache struct {
	dir      string
	maxBytes int64
	// sinceTrim counts the bytes written since the folder was last measured.
	sinceTrim atomic.Int64
}

// Root returns the folder of all caches: TENON_CACHE, or tenon in the user's
// cache folder. It is empty if there is none, or TENON_CACHE is "off".
func Root() string {
	switch dir := os.Getenv("TENON_CACHE"); dir {
	case "off":
		return ""
	case "":
		base, err := os.UserCacheDir()
		if err != nil {
			return ""
		}
		return filepath.Join(base, "tenon")
	default:
		return dir
	}
}

// Open returns the cache called name. It touches no file until it is used.
func Open(name string, maxBytes int64) *Cache {
	c := &Cache{maxBytes: maxBytes}
	c.sinceTrim.Store(maxBytes) // The first write measures the folder.
	if root := Root(); root != "" {
		c.dir = filepath.Join(root, name)
	}
	return c
}

// Get returns the value stored under exactly this key.
func (c *Cache) Get(key string) ([]byte, bool) {
	if c.dir == "" {
		return nil, false
	}
	entry, err := os.ReadFile(c.path(key))
	if err != nil || len(entry) < sha256.Size {
		return nil, false
	}
	body, sum := entry[:len(entry)-sha256.Size], entry[len(entry)-sha256.Size:]
	if sha256.Sum256(body) != [sha256.Size]byte(sum) {
		return nil, false
	}
	return bytes.CutPrefix(body, header(key))
}

// Put stores value under key, and drops the oldest entries beyond the bound.
func (c *Cache) Put(key string, value []byte) error {
	if c.dir == "" {
		return ErrOff
	}
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return err
	}
	entry := append(header(key), value...)
	sum := sha256.Sum256(entry)
	entry = append(entry, sum[:]...)
	err := atomicfile.Write(c.path(key), func(w io.Writer) error {
		_, err := w.Write(entry)
		return err
	})
	if slack := c.maxBytes / 8; c.sinceTrim.Add(onDisk(int64(len(entry)))) > slack {
		c.sinceTrim.Store(0)
		c.trim(c.maxBytes - slack)
	}
	return err
}

func header(key string) []byte {
	return append(binary.LittleEndian.AppendUint64([]byte(magic), uint64(len(key))), key...)
}

func (c *Cache) path(key string) string {
	sum := sha256.Sum256([]byte(key))
	return filepath.Join(c.dir, hex.EncodeToString(sum[:16])+entrySuffix)
}

// entrySuffix keeps trim away from files that are not ours.
const entrySuffix = ".tenon-cache"

func onDisk(size int64) int64 { return (size + blockSize - 1) / blockSize * blockSize }

func (c *Cache) trim(keepBytes int64) {
	listing, _ := os.ReadDir(c.dir)
	var entries []fs.FileInfo
	for _, e := range listing {
		if info, err := e.Info(); err == nil && filepath.Ext(e.Name()) == entrySuffix {
			entries = append(entries, info)
		} else if err == nil && atomicfile.IsAbandoned(info) {
			_ = os.Remove(filepath.Join(c.dir, e.Name()))
		}
	}
	slices.SortFunc(entries, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range entries {
		if keepBytes -= onDisk(info.Size()); keepBytes < 0 {
			_ = os.Remove(filepath.Join(c.dir, info.Name())) // Another process may have removed it.
		}
	}
}
