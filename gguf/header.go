package gguf

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"slices"

	"github.com/tenon/tenon/internal/filekind"
)

const (
	maxHeaderBytes = 100_000_000
	maxKeys        = 65536
	maxTensors     = 65536
	maxParts       = 4096
	maxRank        = 4
	maxArrayDepth  = 8
)

// A header is all that comes before the tensors' data in one file.
type header struct {
	version   int
	metadata  Metadata
	alignment int64
	tensors   []entry
}

type entry struct {
	Tensor
	offset int64 // from the start of the file
}

// A parser reads the fields of a header in order. It keeps its first error, and reads zeros after that.
type parser struct {
	reader       *bufio.Reader
	offset, size int64
	buffer       []byte
	err          error
}

func (p *parser) failf(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
}

// has reports whether count more fields of the given size fit in both the file and the limit on a header.
func (p *parser) has(count uint64, size int) bool {
	if count > uint64(p.size-p.offset)/uint64(size) {
		p.failf("%w: its %d bytes end inside the header", ErrTruncated, p.size)
	} else if count > uint64(maxHeaderBytes-p.offset)/uint64(size) {
		p.failf("the header is larger than the limit of %d MB", maxHeaderBytes/1_000_000)
	}
	return p.err == nil
}

// bytes returns the next n bytes, which stay good until the next read.
func (p *parser) bytes(n int) []byte {
	p.buffer = slices.Grow(p.buffer[:0], n)[:n]
	if p.has(uint64(n), 1) {
		_, p.err = io.ReadFull(p.reader, p.buffer)
		p.offset += int64(n)
	}
	if p.err != nil {
		clear(p.buffer)
	}
	return p.buffer
}

func (p *parser) decode(values any, size int) {
	_, err := binary.Decode(p.bytes(size), littleEndian, values)
	p.err = cmp.Or(p.err, err)
}

func (p *parser) uint32() uint32 { return littleEndian.Uint32(p.bytes(4)) }
func (p *parser) uint64() uint64 { return littleEndian.Uint64(p.bytes(8)) }
func (p *parser) string() string { return string(p.bytes(p.count(1))) }

// count reads the number of fields that follow, each of at least size bytes.
func (p *parser) count(size int) int {
	if count := p.uint64(); p.has(count, size) {
		return int(count)
	}
	return 0
}

func readHeader(file io.ReaderAt, size int64) (*header, error) {
	p := &parser{reader: bufio.NewReaderSize(io.NewSectionReader(file, 0, size), 1<<16), size: size}
	head, err := p.reader.Peek(int(min(size, filekind.HeadSize)))
	if err != nil {
		return nil, err
	} else if err := checkMagic(head); err != nil {
		return nil, err
	}
	p.bytes(4)
	version := p.uint32()
	if swapped := bits.ReverseBytes32(version); swapped == 2 || swapped == 3 {
		p.failf("the file is big-endian, which is not supported")
	} else if version != 2 && version != 3 {
		p.failf("version %d is not supported, only 2 and 3", version)
	}
	tensors, keys := p.uint64(), p.uint64()
	if tensors > maxTensors {
		p.failf("the file has %d tensors, and the limit is %d", tensors, maxTensors)
	} else if keys > maxKeys {
		p.failf("the file has %d metadata keys, and the limit is %d", keys, maxKeys)
	}
	h := &header{version: int(version), metadata: Metadata{}}
	for ; keys > 0 && p.err == nil; keys-- {
		key := p.string()
		if h.metadata[key] != nil {
			p.failf("the metadata key %.100q appears twice", key)
		}
		h.metadata[key] = p.value(p.uint32(), false, 0)
	}
	for ; tensors > 0 && p.err == nil; tensors-- {
		h.tensors = append(h.tensors, p.entry())
	}
	if p.err != nil {
		return nil, p.err
	}
	return h, h.locateData(p.offset, size)
}

func checkMagic(head []byte) error {
	magic := string(head[:min(4, len(head))])
	if magic != "" && magic == "GGUF"[:len(magic)] {
		return nil
	} else if kind := filekind.Impostor(head); kind != "" {
		return errors.New("this is " + kind)
	} else if magic == "lmgg" || magic == "fmgg" || magic == "tjgg" {
		return errors.New("this is a file in the older GGML format; convert it to GGUF")
	}
	return errors.New("this is not a GGUF file")
}

// entry reads the description of one tensor. Its offset still counts from the start of the data.
func (p *parser) entry() entry {
	e := entry{Tensor: Tensor{Name: p.string()}}
	rank := p.uint32()
	if rank > maxRank {
		p.failf("the tensor %.100q has %d axes, and the limit is %d", e.Name, rank, maxRank)
		return e
	}
	const maxValues = min(1<<48, math.MaxInt)
	e.Shape = make([]int, rank)
	values, bound, rowLength := int64(1), uint64(1), 1 // The bound is the product of the sizes that are not 0.
	for axis := range slices.Backward(e.Shape) {
		size := p.uint64()
		if size > maxValues/bound {
			p.failf("the tensor %.100q has more values than the limit of %d", e.Name, maxValues)
			return e
		}
		e.Shape[axis], values, bound = int(size), values*int64(size), bound*max(size, 1)
		rowLength = e.Shape[rank-1]
	}
	e.Type = Type(p.uint32())
	e.offset = int64(min(p.uint64(), 1<<62))
	if l, known := layouts[e.Type]; !known {
		p.failf("the tensor %.100q has the unknown type %d", e.Name, uint32(e.Type))
	} else if rowLength%l.length != 0 {
		p.failf("the tensor %.100q has rows of %d values, but a block of %s holds %d", e.Name, rowLength, e.Type, l.length)
	} else {
		e.Bytes = values / int64(l.length) * int64(l.bytes)
	}
	return e
}

// locateData makes the offsets count from the start of the file, and checks that each tensor has bytes of its own there.
func (h *header) locateData(headerEnd, size int64) error {
	h.alignment = 32
	if value, given := h.metadata["general.alignment"]; given {
		alignment, _ := value.(uint32)
		if bits.OnesCount32(alignment) != 1 {
			return errors.New("general.alignment is not a uint32 that is a power of two")
		}
		h.alignment = int64(alignment)
	}
	start := (headerEnd + h.alignment - 1) / h.alignment * h.alignment
	var stored []entry
	for i := range h.tensors {
		e := &h.tensors[i]
		if e.offset%h.alignment != 0 {
			return fmt.Errorf("the tensor %.100q does not start at a multiple of %d bytes", e.Name, h.alignment)
		}
		if e.offset += start; e.Bytes > 0 {
			stored = append(stored, *e)
		}
	}
	slices.SortFunc(stored, func(a, b entry) int { return cmp.Compare(a.offset, b.offset) })
	var end int64
	for i, e := range stored {
		if e.offset < end {
			return fmt.Errorf("the tensors %.100q and %.100q overlap", stored[i-1].Name, e.Name)
		}
		end = e.offset + e.Bytes
	}
	if end > size {
		return fmt.Errorf("%w: it has %d bytes, and its tensors need %d", ErrTruncated, size, end)
	}
	return nil
}
