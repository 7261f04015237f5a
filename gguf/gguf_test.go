package gguf

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon/internal/ggufbuild"
	"github.com/tenon/tenon/internal/need"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, folder, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(folder, name)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func open(t *testing.T, path string) *File {
	t.Helper()
	f, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func wantError(t *testing.T, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got the error %v, want one with %q", err, phrase)
	}
}

func floats(name string, values ...any) ggufbuild.Tensor {
	return ggufbuild.Tensor{Name: name, Shape: []uint64{uint64(len(values))}, Data: ggufbuild.Append(nil, values...)}
}

func sample() []byte {
	block := append([]byte{0x00, 0x38, 0xf0}, bytes.Repeat([]byte{0x88}, 15)...) // The scale is 0.5.
	metadata := map[string]any{"name": "small", "layers": uint32(2), "nested": [][]int16{{1}, {}}, "words": []string{"a", ""}}
	return ggufbuild.File(metadata, floats("bias", float32(1), float32(-2)), ggufbuild.Tensor{Name: "weight", Type: 2, Shape: []uint64{1, 32}, Data: block})
}

func TestTensorsAgainstPython(t *testing.T) {
	folder := need.Path(t, need.Text, "TENON_TEXT_CASES", "gguf")
	for _, name := range []string{"whole.gguf", "split-00001-of-00003.gguf", "split-00003-of-00003.gguf"} {
		f, widened := open(t, filepath.Join(folder, name)), 0
		if len(f.Tensors()) != len(layouts) {
			t.Errorf("%s has %d tensors, want one for each of %d types", name, len(f.Tensors()), len(layouts))
		}
		for _, tensor := range f.Tensors() {
			raw := must(io.ReadAll(must(f.Raw(tensor.Name))))
			if tensor.Type.String() != tensor.Name || tensor.Shape[0] != 2 || tensor.Shape[2] != 1024 {
				t.Errorf("%s: wrong description %v", name, tensor)
			} else if !bytes.Equal(raw, must(os.ReadFile(filepath.Join(folder, tensor.Name+".raw")))) {
				t.Errorf("%s: the raw bytes of %s differ", name, tensor.Name)
			}
			expected, err := os.ReadFile(filepath.Join(folder, tensor.Name+".float32"))
			if err != nil {
				continue
			}
			widened++
			values := must(f.Float32(tensor.Name))
			if 4*len(values) != len(expected) {
				t.Fatalf("%s has %d values, want %d", tensor.Name, len(values), len(expected)/4)
			}
			for i, got := range values {
				want := math.Float32frombits(littleEndian.Uint32(expected[4*i:]))
				if math.Float32bits(got) != math.Float32bits(want) && !(math.IsNaN(float64(got)) && math.IsNaN(float64(want))) {
					t.Fatalf("%s[%d] is %v, want %v", tensor.Name, i, got, want)
				}
			}
		}
		if widened != len(blockFormats) {
			t.Errorf("%s: compared %d types, want every block format and three floats", name, widened)
		}
		_, err := f.Float32("IQ2_XXS")
		wantError(t, err, "the type IQ2_XXS, which is not supported")
	}
}

func TestMetadataAgainstPython(t *testing.T) {
	metadata := open(t, need.Path(t, need.Text, "TENON_TEXT_CASES", "gguf/whole.gguf")).Metadata()
	for name, want := range map[string]any{
		"UINT8": uint8(7), "INT8": int8(7), "UINT16": uint16(7), "INT16": int16(7), "UINT32": uint32(7), "INT32": int32(7), "UINT64": uint64(7),
		"INT64": int64(7), "FLOAT32": float32(1.5), "FLOAT64": 1.5, "BOOL": true, "STRING": "é", "ARRAY": []string{"a", "b"},
	} {
		one, many := metadata["one."+name], reflect.ValueOf(metadata["many."+name])
		if !reflect.DeepEqual(one, want) || many.Len() != 2 || !reflect.DeepEqual(many.Index(1).Interface(), want) {
			t.Errorf("%s: got %#v and %#v, want %#v once and twice", name, one, many, want)
		}
		if n, ok := metadata.Int("one." + name); ok != strings.Contains(name, "INT") || ok && n != 7 {
			t.Errorf("%s: Int gives %d, %v", name, n, ok)
		}
	}
}

func TestVersions(t *testing.T) {
	for _, version := range []byte{2, 3} {
		content := sample()
		content[4] = version
		f := open(t, write(t, t.TempDir(), "m.gguf", content))
		want := make([]float32, 32)
		want[0], want[16] = -4, 3.5
		if got := must(f.Float32("weight")); f.Version() != int(version) || !slices.Equal(got, want) {
			t.Errorf("version %d: got version %d and %v", version, f.Version(), got)
		}
		if got := f.Metadata()["nested"]; !reflect.DeepEqual(got, []any{[]int16{1}, []int16{}}) {
			t.Errorf("got the nested array %#v", got)
		}
		_, err := f.Float32("absent")
		wantError(t, err, `no tensor is called "absent"`)
	}
}

func TestPlainTypes(t *testing.T) {
	for kind, value := range map[Type]any{I8: int8(-3), I16: int16(-3), I32: int32(-3), I64: int64(-3), F64: -3.0} {
		scalar := ggufbuild.Tensor{Name: "scalar", Type: uint32(kind), Data: ggufbuild.Append(nil, value)}
		f := open(t, write(t, t.TempDir(), "m.gguf", ggufbuild.File(nil, scalar, floats("empty"))))
		if got := must(f.Float32("scalar")); !slices.Equal(got, []float32{-3}) || len(must(f.Float32("empty"))) != 0 {
			t.Errorf("%s: got %v", kind, got)
		}
	}
}

func TestEveryTruncation(t *testing.T) {
	content := sample()
	for size := 1; size < len(content); size++ {
		if _, err := readHeader(bytes.NewReader(content), int64(size)); !errors.Is(err, ErrTruncated) {
			t.Fatalf("with %d of %d bytes, got the error %v", size, len(content), err)
		}
	}
}

func TestBadFiles(t *testing.T) {
	start := func(values ...any) []byte { return ggufbuild.Append([]byte("GGUF"), values...) }
	key := func(values ...any) []byte {
		return ggufbuild.Append(start(uint32(3), uint64(0), uint64(1), "key"), values...)
	}
	tensor := func(kind uint32, shape ...uint64) []byte {
		return ggufbuild.File(nil, ggufbuild.Tensor{Name: "w", Type: kind, Shape: shape})
	}
	two := func(offset uint64) []byte {
		header := start(uint32(3), uint64(2), uint64(0), "a", uint32(0), uint32(F32), uint64(0), "b", uint32(0), uint32(F32), offset)
		return append(header, make([]byte, 128)...)
	}
	for phrase, content := range map[string][]byte{
		"an empty file":                          nil,
		"Git LFS pointer":                        []byte("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"),
		"older GGML format":                      []byte("tjgg\x03\x00\x00\x00"),
		"not a GGUF file":                        []byte("hello"),
		"version 1 is not supported":             start(uint32(1)),
		"big-endian":                             start(uint32(3 << 24)),
		"65537 tensors, and the limit is 65536":  start(uint32(3), uint64(65537), uint64(0)),
		"65537 metadata keys":                    start(uint32(3), uint64(0), uint64(65537)),
		"value has the unknown type 13":          key(uint32(13)),
		"truncated":                              key(uint32(arrayValue), uint32(10), uint64(1<<61)),
		"nested more than 8":                     key(uint32(arrayValue), [][][][][][][][][]int8{{{{{{{{{1}}}}}}}}}),
		`"k" appears twice`:                      start(uint32(3), uint64(0), uint64(2), "k", uint32(0), uint8(0), "k", uint32(0), uint8(0)),
		`"w" has the unknown type 99`:            tensor(99, 32),
		"5 axes":                                 tensor(0, 1, 1, 1, 1, 1),
		"more values than the limit":             tensor(0, 1<<32, 0, 1<<32),
		"rows of 32 values, but a block of Q4_K": tensor(12, 8, 32),
		"general.alignment":                      ggufbuild.File(map[string]any{"general.alignment": uint32(0)}),
		`two tensors are called "a"`:             ggufbuild.File(nil, floats("a"), floats("a")),
		"overlap":                                two(0),
		"multiple of 32":                         two(4),
		"its tensors need":                       two(math.MaxUint64),
		"5000 parts, and the limit":              ggufbuild.File(map[string]any{"split.count": uint16(5000)}),
		"model-00001-of-00002.gguf":              ggufbuild.File(map[string]any{"split.count": uint16(2)}),
	} {
		_, err := Open(write(t, t.TempDir(), "m.gguf", content))
		wantError(t, err, phrase)
	}
	_, err := Open(t.TempDir())
	wantError(t, err, "not a regular file")
	long := append(key(uint32(stringValue), uint64(maxHeaderBytes)), make([]byte, 64)...)
	_, err = readHeader(bytes.NewReader(long), 1<<40)
	wantError(t, err, "limit of 100 MB")
}

func TestParts(t *testing.T) {
	folder := t.TempDir()
	writePart := func(position int, number uint16, tensors ...ggufbuild.Tensor) string {
		metadata := map[string]any{"split.no": number, "split.count": uint16(2), "split.tensors.count": int32(2)}
		return write(t, folder, fmt.Sprintf("m-%05d-of-00002.gguf", position), ggufbuild.File(metadata, tensors...))
	}
	first := writePart(1, 0, floats("a", float32(1)))
	refused := func(phrase string) {
		t.Helper()
		_, err := Open(first)
		wantError(t, err, phrase)
	}
	refused("the part m-00002-of-00002.gguf")
	writePart(2, 0, floats("b", float32(2)))
	refused("it is part 1 of 2")
	writePart(2, 1)
	refused("hold 1 tensors, but split.tensors.count is 2")
	writePart(2, 1, floats("b", float32(2)))
	if got := must(open(t, first).Float32("b")); !slices.Equal(got, []float32{2}) {
		t.Errorf("got %v from the second part", got)
	}
}

func TestChangedFile(t *testing.T) {
	folder := t.TempDir()
	f := open(t, write(t, folder, "m.gguf", ggufbuild.File(nil, floats("a", float32(1)))))
	write(t, folder, "m.gguf", ggufbuild.File(nil, floats("a", float32(2))))
	if values, err := f.Float32("a"); !errors.Is(err, ErrChanged) {
		t.Errorf("got %v and the error %v, want ErrChanged", values, err)
	}
}

func FuzzHeader(f *testing.F) {
	f.Add(sample())
	f.Fuzz(func(t *testing.T, content []byte) {
		h, err := readHeader(bytes.NewReader(content), int64(len(content)))
		if err != nil {
			return
		}
		for _, e := range h.tensors {
			l, values := layouts[e.Type], 1
			for _, size := range e.Shape {
				values *= size
			}
			if int64(values/l.length*l.bytes) != e.Bytes || e.Bytes > 0 && e.offset+e.Bytes > int64(len(content)) {
				t.Fatalf("accepted %+v in a file of %d bytes", e, len(content))
			} else if l.widen != nil && values > 0 {
				l.widen(make([]float32, values), content[e.offset:][:e.Bytes:e.Bytes])
			}
		}
	})
}
