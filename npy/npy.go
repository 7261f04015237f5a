// Package npy reads and writes NumPy's .npy and .npz files.
//
// It reads versions 1 to 3, in either byte order and in C or Fortran order, and
// gives arrays in row-major order. Complex numbers, text, dates, records and
// objects are refused. Memory is taken only as a file proves to have the data.
package npy

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/atomicfile"
	"github.com/tenon/tenon/internal/filekind"
	"github.com/tenon/tenon/internal/stablefile"
)

const magic = "\x93NUMPY"

// The limits of a file.
const (
	maxHeaderBytes = 1 << 20
	maxArrayBytes  = 1 << 40
)

// ErrTruncated is wrapped by the error for a file that ends too soon.
var ErrTruncated = errors.New("the file is truncated")

// ErrChanged is wrapped by the error for a file that is written to while it is read.
var ErrChanged = stablefile.ErrChanged

// Load reads a .npy file.
func Load(path string) (tenon.Array, error) {
	file, err := stablefile.Open(path)
	if err != nil {
		return tenon.Array{}, fmt.Errorf("npy: %w", err)
	}
	defer func() { _ = file.Close() }()
	a, err := read(bufio.NewReader(file))
	if changed := file.Check(); changed != nil {
		a, err = tenon.Array{}, changed
	}
	return a, describe(path+": ", err)
}

// Read reads one array, and nothing after it.
func Read(r io.Reader) (tenon.Array, error) {
	a, err := read(r)
	return a, describe("", err)
}

func describe(place string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("npy: %s%w", place, err)
}

// take reads so many bytes, with room that grows as they arrive.
func take(r io.Reader, count int) (data []byte, err error) {
	for len(data) < count && err == nil {
		have := len(data)
		more := min(count-have, max(3*have, 1<<20))
		data = slices.Grow(data, more)[:have+more]
		var got int
		got, err = io.ReadFull(r, data[have:])
		data = data[:have+got]
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = ErrTruncated
	}
	return data, err
}

func read(r io.Reader) (a tenon.Array, err error) {
	start, err := take(r, len(magic)+2)
	if !bytes.HasPrefix(start, []byte(magic)) && (len(start) == 0 || !strings.HasPrefix(magic, string(start))) {
		return a, impostor(start, r, err)
	} else if err != nil {
		return a, err
	}
	major := start[len(magic)]
	if major < 1 || major > 3 {
		return a, fmt.Errorf("its format is version %d, and the newest known is 3", major)
	}
	length, err := take(r, 2*int(min(major, 2)))
	if err != nil {
		return a, err
	}
	size := int(binary.LittleEndian.Uint32(append(length, 0, 0)))
	if size > maxHeaderBytes {
		return a, fmt.Errorf("its header has %d bytes, and the limit is %d", size, maxHeaderBytes)
	}
	text, err := take(r, size)
	if err != nil {
		return a, err
	}
	h, err := parseHeader(string(text))
	if err != nil {
		return a, err
	}
	data, err := take(r, h.bytes)
	if err != nil {
		return a, err
	}
	return tenon.Array{Type: h.dtype, Shape: h.shape, Data: h.rowMajor(data)}, nil
}

func impostor(start []byte, r io.Reader, err error) error {
	if err != nil && !errors.Is(err, ErrTruncated) {
		return err
	}
	rest, _ := take(r, filekind.HeadSize)
	if bytes.HasPrefix(start, []byte("PK")) {
		return errors.New("it is a zip archive; LoadArchive reads a .npz file")
	} else if kind := filekind.Impostor(append(start, rest...)); kind != "" {
		return errors.New("it is " + kind)
	}
	return errors.New("it is not a NumPy file")
}

// rowMajor returns the file's elements little-endian and in C order.
func (h *header) rowMajor(data []byte) []byte {
	size := h.dtype.Size()
	for at := 0; h.bigEndian && at < len(data); at += size {
		slices.Reverse(data[at : at+size])
	}
	if !h.fortran || len(h.shape) < 2 {
		return data
	}
	turned, index, strides := make([]byte, len(data)), make([]int, len(h.shape)), make([]int, len(h.shape))
	for axis, stride := len(h.shape)-1, size; axis >= 0; axis-- {
		strides[axis], stride = stride, stride*h.shape[axis]
	}
	for from, to := 0, 0; from < len(data); from += size {
		copy(turned[to:to+size], data[from:])
		for axis := range index {
			if index[axis], to = index[axis]+1, to+strides[axis]; index[axis] < h.shape[axis] {
				break
			}
			index[axis], to = 0, to-h.shape[axis]*strides[axis]
		}
	}
	return turned
}

// Save writes a .npy file, atomically. A symbolic link is itself replaced, and a
// read-only file is refused.
func Save(path string, a tenon.Array) error {
	return describe(path+": ", atomicfile.Write(path, func(w io.Writer) error { return write(w, a) }))
}

// Write writes one array. NumPy has no bfloat16, so cast that first.
func Write(w io.Writer, a tenon.Array) error { return describe("", write(w, a)) }

func write(w io.Writer, a tenon.Array) error {
	text, err := formatHeader(a)
	if err != nil {
		return err
	}
	if _, err := w.Write(append(binary.LittleEndian.AppendUint16([]byte(magic+"\x01\x00"), uint16(len(text))), text...)); err != nil {
		return err
	}
	_, err = w.Write(a.Data)
	return err
}
