package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/filekind"
)

// A file is the header's length (8 bytes, little-endian), the header in JSON, and the data.
const (
	lengthBytes    = 8
	maxHeaderBytes = 100_000_000
	metadataKey    = "__metadata__"
)

var typeNames = map[tenon.DType]string{
	tenon.Bool: "BOOL", tenon.Int8: "I8", tenon.Uint8: "U8", tenon.Int16: "I16", tenon.Uint16: "U16",
	tenon.Int32: "I32", tenon.Uint32: "U32", tenon.Int64: "I64", tenon.Uint64: "U64",
	tenon.Float16: "F16", tenon.BFloat16: "BF16", tenon.Float32: "F32", tenon.Float64: "F64",
}

// An entry is a tensor's part of the header. Its offsets count from the start of the data.
type entry struct {
	Type    string  `json:"dtype"`
	Shape   []int   `json:"shape"`
	Offsets []int64 `json:"data_offsets"`
}

// elementType is 0 for a type that tenon lacks.
func (e *entry) elementType() tenon.DType {
	for t, name := range typeNames {
		if name == e.Type {
			return t
		}
	}
	return 0
}

type header struct {
	entries   map[string]*entry
	metadata  map[string]string
	dataStart int64
}

func readHeader(r io.ReaderAt, size int64) (*header, error) {
	head := make([]byte, min(size, filekind.HeadSize))
	if _, err := r.ReadAt(head, 0); err != nil && size > 0 {
		return nil, err
	}
	length := uint64(math.MaxUint64)
	if len(head) >= lengthBytes {
		length = binary.LittleEndian.Uint64(head)
	}
	switch kind := filekind.Impostor(head); {
	case length > maxHeaderBytes && kind != "":
		return nil, fmt.Errorf("not a safetensors file, but %s", kind)
	case size < lengthBytes:
		return nil, fmt.Errorf("%w: it has only %d bytes", ErrTruncated, size)
	case length > maxHeaderBytes:
		return nil, fmt.Errorf("not a safetensors file: its header would have %d bytes, and the limit is %d", length, maxHeaderBytes)
	case int64(length) > size-lengthBytes:
		return nil, fmt.Errorf("%w: its header alone needs %d bytes, and it has %d", ErrTruncated, lengthBytes+length, size)
	}
	text := make([]byte, length)
	if _, err := r.ReadAt(text, lengthBytes); err != nil && length > 0 {
		return nil, err
	}
	h := &header{entries: map[string]*entry{}, dataStart: lengthBytes + int64(length)}
	if err := h.parse(text); err != nil {
		return nil, fmt.Errorf("its header is damaged: %w", err)
	}
	return h, h.checkOffsets(size - h.dataStart)
}

// parse goes key by key, as a map would hide a name that appears twice.
func (h *header) parse(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if token, err := decoder.Token(); err != nil || token != json.Delim('{') {
		return errors.New("it is not a JSON object")
	}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return err
		}
		name, _ := token.(string)
		if name == metadataKey {
			err = decoder.Decode(&h.metadata)
		} else if h.entries[name] != nil {
			err = errors.New("it appears twice")
		} else {
			e := &entry{}
			if h.entries[name], err = e, decoder.Decode(e); err == nil {
				err = e.check()
			}
		}
		if err != nil {
			return fmt.Errorf("%q: %w", name, err)
		}
	}
	_, err := decoder.Token()
	return err
}

func (e *entry) check() error {
	if e.Type == "" || e.Shape == nil || len(e.Offsets) != 2 {
		return errors.New("it needs a dtype, a shape and two data_offsets")
	}
	if e.Offsets[0] < 0 || e.Offsets[1] < e.Offsets[0] {
		return fmt.Errorf("its offsets %v are out of order", e.Offsets)
	}
	bytes := max(e.elementType().Size(), 1)
	for _, size := range e.Shape {
		if size < 0 || size > math.MaxInt/4/bytes {
			return fmt.Errorf("its shape %v is impossible", e.Shape)
		}
		bytes *= max(size, 1)
	}
	if slices.Contains(e.Shape, 0) {
		bytes = 0
	}
	if given := e.Offsets[1] - e.Offsets[0]; e.elementType() != 0 && given != int64(bytes) {
		return fmt.Errorf("%s%v takes %d bytes, but has %d", e.Type, e.Shape, bytes, given)
	}
	return nil
}

func (h *header) checkOffsets(dataBytes int64) error {
	names := slices.SortedFunc(maps.Keys(h.entries), func(a, b string) int {
		return cmp.Or(slices.Compare(h.entries[a].Offsets, h.entries[b].Offsets), cmp.Compare(a, b))
	})
	var end int64
	var previous string
	for _, name := range names {
		offsets := h.entries[name].Offsets
		if offsets[0] == offsets[1] {
			continue
		}
		if offsets[0] < end {
			return fmt.Errorf("its header is damaged: %q and %q overlap", previous, name)
		}
		end, previous = offsets[1], name
	}
	if end > dataBytes {
		return fmt.Errorf("%w: its tensors need %d bytes, and %d are there", ErrTruncated, end, dataBytes)
	}
	return nil
}
