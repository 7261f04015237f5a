package npy

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/atomicfile"
	"github.com/tenon/tenon/internal/stablefile"
)

// LoadArchive reads the arrays of a .npz file, stored or compressed, by name.
func LoadArchive(path string) (map[string]tenon.Array, error) {
	file, err := stablefile.Open(path)
	if err != nil {
		return nil, fmt.Errorf("npy: %w", err)
	}
	defer func() { _ = file.Close() }()
	arrays, err := readArchive(file, file.Size())
	if changed := file.Check(); changed != nil {
		arrays, err = nil, changed
	}
	return arrays, describe(path+": ", err)
}

func readArchive(r io.ReaderAt, size int64) (map[string]tenon.Array, error) {
	archive, err := zip.NewReader(r, size)
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) { // Names are only keys here.
		rest := io.NewSectionReader(r, 0, size)
		switch start, err := take(rest, len(magic)); {
		case string(start) == magic:
			return nil, errors.New("it is a single array; Load reads a .npy file")
		case bytes.HasPrefix(start, []byte("PK")):
			return nil, ErrTruncated
		default:
			return nil, impostor(start, rest, err)
		}
	}
	arrays := map[string]tenon.Array{}
	for _, entry := range archive.File {
		name, isArray := strings.CutSuffix(entry.Name, ".npy")
		if strings.HasSuffix(name, ".pkl") && !isArray {
			return nil, errors.New("it is a pickled PyTorch checkpoint; export it from PyTorch first")
		} else if entry.FileInfo().IsDir() || strings.HasPrefix(name, "__MACOSX/") {
			continue
		} else if _, taken := arrays[name]; taken {
			return nil, fmt.Errorf("it has two arrays called %q", name)
		}
		if arrays[name], err = readEntry(entry); err != nil {
			return nil, fmt.Errorf("%s: %w", entry.Name, err)
		}
	}
	return arrays, nil
}

func readEntry(entry *zip.File) (a tenon.Array, err error) {
	r, err := entry.Open()
	if err != nil {
		return a, err
	}
	if a, err = read(r); err == nil {
		_, err = io.Copy(io.Discard, r) // The checksum is compared at the end.
	}
	return a, errors.Join(err, r.Close())
}

// SaveArchive writes a .npz file without compression, and replaces an old one as [Save] does.
func SaveArchive(path string, arrays map[string]tenon.Array) error {
	return describe(path+": ", atomicfile.Write(path, func(w io.Writer) error {
		archive := zip.NewWriter(w)
		for _, name := range slices.Sorted(maps.Keys(arrays)) {
			entry, err := archive.CreateHeader(&zip.FileHeader{Name: name + ".npy", Method: zip.Store})
			if err == nil {
				err = write(entry, arrays[name])
			}
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		return archive.Close()
	}))
}
