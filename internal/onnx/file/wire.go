package file

import (
	"errors"
	"fmt"
	"io"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
)

// The limits of a file. Sizes need none, as each length is checked against what is left of the file.
const (
	MaxNesting  = 32      // of graphs in graphs
	MaxMessages = 1 << 23 // nodes, attributes, tensors and the like
)

// ErrTruncated is the error for a file that ends too soon.
var ErrTruncated = errors.New("the file is truncated")

// A decoder keeps its first error. After that, it yields no more fields, so callers check only once, at the end.
type decoder struct {
	err             error
	depth, messages int
}

func (d *decoder) fail(format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf(format, args...)
	}
}

// A field holds a number, or bytes that are a part of the file.
type field struct {
	id      protowire.Number
	kind    protowire.Type
	number  uint64
	bytes   []byte
	encoded []byte // the whole field, with its tag
}

func (f field) text() string { return string(f.bytes) }

func (d *decoder) fields(message []byte) iter.Seq[field] {
	return func(yield func(field) bool) {
		if d.messages++; d.messages > MaxMessages {
			d.fail("it has more than %d parts", MaxMessages)
		}
		for len(message) > 0 && d.err == nil {
			id, kind, size := protowire.ConsumeTag(message)
			f, rest := field{id: id, kind: kind}, message
			if size > 0 {
				rest = rest[size:]
				size = f.consume(rest)
			}
			if !d.took(size) {
				return
			}
			rest = rest[size:]
			if f.encoded, message = message[:len(message)-len(rest)], rest; !yield(f) {
				return
			}
		}
	}
}

func (f *field) consume(data []byte) (size int) {
	switch f.kind {
	case protowire.VarintType:
		f.number, size = protowire.ConsumeVarint(data)
	case protowire.Fixed64Type:
		f.number, size = protowire.ConsumeFixed64(data)
	case protowire.Fixed32Type:
		var bits uint32
		bits, size = protowire.ConsumeFixed32(data)
		f.number = uint64(bits)
	case protowire.BytesType:
		f.bytes, size = protowire.ConsumeBytes(data)
	}
	return size
}

// took checks the size that a function of protowire has returned, and reports whether it is no error.
func (d *decoder) took(size int) bool {
	if size < 0 && errors.Is(protowire.ParseError(size), io.ErrUnexpectedEOF) {
		d.fail("%w", ErrTruncated)
	} else if size <= 0 {
		d.fail("it is not an ONNX model, or is damaged")
	}
	return size > 0
}

// numbers visits a repeated field, packed or not.
func (d *decoder) numbers(f field, kind protowire.Type, visit func(uint64)) {
	if f.kind != protowire.BytesType {
		visit(f.number)
	}
	for data := f.bytes; len(data) > 0; {
		one := field{kind: kind}
		size := one.consume(data)
		if !d.took(size) {
			return
		}
		visit(one.number)
		data = data[size:]
	}
}

func (d *decoder) ints(list []int, f field) []int {
	d.numbers(f, protowire.VarintType, func(v uint64) { list = append(list, int(v)) })
	return list
}

// fieldHead returns what comes before the bytes of a field.
func fieldHead(id protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, id, protowire.BytesType), uint64(size))
}

func appendText(message []byte, id protowire.Number, text string) []byte {
	return append(append(message, fieldHead(id, len(text))...), text...)
}

func appendNumber(message []byte, id protowire.Number, number int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(message, id, protowire.VarintType), uint64(number))
}
