package main

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
)

func loadMNIST(folder string) (training, heldOut digits, err error) {
	if training, err = loadPart(folder, "train"); err != nil {
		return training, heldOut, err
	}
	if heldOut, err = loadPart(folder, "t10k"); err == nil && heldOut.side != training.side {
		err = fmt.Errorf("%s: the training images are %d pixels wide, and the test images %d", folder, training.side, heldOut.side)
	}
	return training, heldOut, err
}

func loadPart(folder, part string) (d digits, err error) {
	shape, pixels, err := readIDX(folder, part+"-images", 3)
	if err != nil {
		return d, err
	}
	_, labels, err := readIDX(folder, part+"-labels", 1)
	switch {
	case err != nil:
		return d, err
	case shape[0] != len(labels):
		return d, fmt.Errorf("%s: %s has %d images, but %d labels", folder, part, shape[0], len(labels))
	case shape[1] != shape[2] || shape[1] < 4:
		return d, fmt.Errorf("%s: the %s images must be square and at least 4×4, not %d×%d", folder, part, shape[1], shape[2])
	case slices.Max(labels) > 9:
		return d, fmt.Errorf("%s: %s has the label %d, which is not a digit", folder, part, slices.Max(labels))
	}
	d = digits{side: shape[1], pixels: make([]float32, len(pixels))}
	for i, v := range pixels {
		d.pixels[i] = float32(v) / 255
	}
	for _, label := range labels {
		d.labels = append(d.labels, int(label))
	}
	return d, nil
}

// readIDX reads a file of bytes under any of the names that copies of MNIST use.
func readIDX(folder, stem string, rank int) (shape []int, data []byte, err error) {
	if _, err := os.ReadDir(folder); err != nil {
		return nil, nil, err
	}
	for _, form := range []string{"%s-idx%d-ubyte", "%s-idx%d-ubyte.gz", "%s.idx%d-ubyte", "%s.idx%d-ubyte.gz"} {
		path := filepath.Join(folder, fmt.Sprintf(form, stem, rank))
		if info, err := os.Stat(path); err != nil || info.IsDir() {
			continue
		}
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, nil, err
		}
		shape, data, err = parseIDX(bytes.NewReader(content), rank)
		if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
			err = errors.New("the file is truncated")
		}
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", path, err)
		}
		return shape, data, nil
	}
	return nil, nil, fmt.Errorf("%s has no %s-idx%d-ubyte, gzipped or not", folder, stem, rank)
}

func parseIDX(file io.Reader, rank int) (shape []int, data []byte, err error) {
	const unsignedBytes, maxBytes = 0x800, 1 << 30
	buffered := bufio.NewReader(file)
	r := io.Reader(buffered)
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" { // Browsers unpack files and keep the name.
		if r, err = gzip.NewReader(r); err != nil {
			return nil, nil, err
		}
	}
	header := make([]uint32, 1+rank)
	if err := binary.Read(r, binary.BigEndian, header); err != nil {
		return nil, nil, err
	}
	if header[0] != uint32(unsignedBytes+rank) {
		return nil, nil, fmt.Errorf("not an IDX file of bytes with %d axes", rank)
	}
	total := 1
	for _, size := range header[1:] {
		if total *= int(size); total == 0 || total > maxBytes {
			return nil, nil, fmt.Errorf("its shape %v is empty, or over 1 GiB", header[1:])
		}
		shape = append(shape, int(size))
	}
	// Asking for a byte more reaches the end, where gzip checks its sum.
	if data, err = io.ReadAll(io.LimitReader(r, int64(total)+1)); err == nil && len(data) < total {
		err = io.ErrUnexpectedEOF
	} else if len(data) > total {
		err = fmt.Errorf("it is longer than its shape %v says", shape)
	}
	return shape, data, err
}
