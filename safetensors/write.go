package safetensors

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/atomicfile"
)

// Save writes tensors and metadata, which may be nil, to a file. It replaces an
// existing file atomically: after an error or a crash, the old one is whole.
//
// A symbolic link is itself replaced, and the file behind it stays as it is. A
// read-only file is refused. So is a path that ends in .json, as Save writes no shards.
func Save(s *tenon.Scope, path string, tensors map[string]*tenon.Tensor, metadata map[string]string) error {
	arrays := map[string]tenon.Array{}
	for name, t := range tensors {
		if t == nil {
			return fmt.Errorf("safetensors: the tensor %q is nil", name)
		}
		arrays[name] = tenon.Array{Type: t.Type(), Shape: t.Shape()}
	}
	return write(path, arrays, metadata, func(name string) []byte { return tenon.ToArray(s, tensors[name]).Data })
}

// SaveArrays is [Save] for values that are in Go's memory. Each must pass [tenon.Array.Check].
func SaveArrays(path string, arrays map[string]tenon.Array, metadata map[string]string) error {
	for name, a := range arrays {
		if err := a.Check(); err != nil {
			return fmt.Errorf("safetensors: the array %q: %w", name, err)
		}
	}
	return write(path, arrays, metadata, func(name string) []byte { return arrays[name].Data })
}

// write takes the types and shapes from tensors, and asks for the data of one tensor at a time.
func write(path string, tensors map[string]tenon.Array, metadata map[string]string, data func(name string) []byte) error {
	names, head, err := layOut(tensors, metadata)
	if err == nil {
		err = atomicfile.Write(path, func(w io.Writer) error {
			_, err := w.Write(head)
			for i := 0; i < len(names) && err == nil; i++ {
				_, err = w.Write(data(names[i]))
			}
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("safetensors: %w", err)
	}
	return nil
}

// layOut returns the order of the tensors, and all that comes before their data.
func layOut(tensors map[string]tenon.Array, metadata map[string]string) (names []string, head []byte, err error) {
	if err := checkContent(tensors, metadata); err != nil {
		return nil, nil, err
	}
	// With the widest types first, every tensor is aligned, for readers that map the file.
	names = slices.SortedFunc(maps.Keys(tensors), func(a, b string) int {
		return cmp.Or(cmp.Compare(tensors[b].Type.Size(), tensors[a].Type.Size()), cmp.Compare(a, b))
	})
	fields := map[string]any{}
	if len(metadata) > 0 {
		fields[metadataKey] = metadata
	}
	var start int64
	for _, name := range names {
		t := tensors[name]
		end := start + int64(t.Len()*t.Type.Size())
		fields[name], start = entry{typeNames[t.Type], append([]int{}, t.Shape...), []int64{start, end}}, end
	}
	text, err := json.Marshal(fields)
	for len(text)%8 != 0 {
		text = append(text, ' ')
	}
	if len(text) > maxHeaderBytes {
		err = fmt.Errorf("the header would have %d bytes, and the limit is %d", len(text), maxHeaderBytes)
	}
	return names, append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...), err
}

// checkContent refuses what JSON would change on the way.
func checkContent(tensors map[string]tenon.Array, metadata map[string]string) error {
	for name := range tensors {
		switch {
		case name == metadataKey:
			return errors.New("the format reserves the name " + metadataKey)
		case !utf8.ValidString(name):
			return fmt.Errorf("the name %q is not UTF-8", name)
		}
	}
	for key, value := range metadata {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return fmt.Errorf("the metadata under %q is not UTF-8", key)
		}
	}
	return nil
}
