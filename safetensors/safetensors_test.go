package safetensors_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/safetensors"
)

const fromPyTorch = "testdata/pytorch.safetensors"

var types = []tenon.DType{
	tenon.Bool, tenon.Int8, tenon.Uint8, tenon.Int16, tenon.Uint16, tenon.Int32, tenon.Uint32,
	tenon.Int64, tenon.Uint64, tenon.Float16, tenon.BFloat16, tenon.Float32, tenon.Float64,
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func content(header, data string) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+data...)
}

func fileOf(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.safetensors")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestRaw(t *testing.T) {
	path := filepath.Join(t.TempDir(), "raw.safetensors")
	devicetest.Do(t, devicetest.Open(t, "cpu"), func(s *tenon.Scope) {
		tensors := map[string]*tenon.Tensor{"a": tenon.FromSlice(s, []uint8{1, 2}), "b": tenon.FromSlice(s, []uint8{3, 4, 5})}
		if err := safetensors.Save(s, path, tensors, nil); err != nil {
			t.Fatal(err)
		}
	})
	f, err := safetensors.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = f.Close() }()
	raw, err := f.Raw("b")
	if err != nil {
		t.Fatal(err)
	}
	if data, err := io.ReadAll(raw); err != nil || string(data) != "\x03\x04\x05" || f.TypeName("b") != "U8" {
		t.Errorf("got %v of the type %s, and %v", data, f.TypeName("b"), err)
	}
	if err := os.Truncate(path, 10); err != nil {
		t.Fatal(err)
	}
	if _, err := raw.ReadAt(make([]byte, 1), 0); !errors.Is(err, safetensors.ErrChanged) {
		t.Errorf("after a change it gave %v", err)
	}
	_, err = f.Raw("c")
	devicetest.Mentions(t, err, `"c"`)
}

func TestReadsWhatPyTorchWrote(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		f := must(safetensors.Open(fromPyTorch))
		defer func() { _ = f.Close() }()
		for _, dtype := range types {
			x, want := must(f.Load(s, dtype.String())), []float64{0, 1, 2, 3, 4, 96}
			if dtype == tenon.Bool {
				want = []float64{0, 1, 1, 1, 1, 1}
			}
			if x.String() != dtype.String()+"[2 3]" {
				t.Errorf("%v came as %v", dtype, x)
			}
			devicetest.Equal(t, s, x, want...)
		}
		empty, scalar := must(f.Load(s, "empty")), must(f.Load(s, "scalar"))
		if empty.String() != "float32[0 3]" || scalar.Rank() != 0 || s.Item(scalar) != 2.5 || f.Metadata()["format"] != "pt" {
			t.Errorf("got %v, %v and %v", empty, scalar, f.Metadata())
		}
		_, err := f.Load(s, "float8_e4m3fn")
		devicetest.Mentions(t, err, "F8_E4M3", "not supported")
		_, err = f.Load(s, "absent")
		devicetest.Mentions(t, err, fromPyTorch, `"absent"`)
	})
}

func TestRoundTrip(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		x := s.Scale(s.Abs(devicetest.Random(s, 1, 3, 5)), 100)
		tensors := map[string]*tenon.Tensor{
			"a view": s.Transpose(x, 0, 1), "": s.Zeros(tenon.Int8, 2, 0), `naïve "<name>"`: s.Full(tenon.Float16, 3),
			"repeated": s.Broadcast(s.Full(tenon.Int16, 7), 3),
		}
		for _, dtype := range types {
			tensors[dtype.String()] = s.Cast(x, dtype)
		}
		path, metadata := filepath.Join(t.TempDir(), "all"), map[string]string{"note": "two\nlines"}
		if err := safetensors.Save(s, path, tensors, metadata); err != nil {
			t.Fatal(err)
		}
		loaded := must(safetensors.Load(s, path))
		if !maps.EqualFunc(loaded, tensors, func(a, b *tenon.Tensor) bool {
			return a.String() == b.String() && bytes.Equal(tenon.ToArray(s, a).Data, tenon.ToArray(s, b).Data)
		}) {
			t.Errorf("saved %v, and loaded other values in %v", tensors, loaded)
		}
		f := must(safetensors.Open(path))
		defer func() { _ = f.Close() }()
		if !maps.Equal(f.Metadata(), metadata) || !slices.IsSorted(f.Names()) {
			t.Errorf("got the metadata %v and the names %q", f.Metadata(), f.Names())
		}
	})
}

func TestWritesTheFormatExactly(t *testing.T) {
	devicetest.Do(t, devicetest.Open(t, "cpu"), func(s *tenon.Scope) {
		path := filepath.Join(t.TempDir(), "two")
		tensors := map[string]*tenon.Tensor{"a": tenon.FromSlice(s, []uint8{1, 2, 3}), "b": s.Full(tenon.Float32, 1)}
		if err := safetensors.Save(s, path, tensors, nil); err != nil {
			t.Fatal(err)
		}
		want := content(`{"a":{"dtype":"U8","shape":[3],"data_offsets":[4,7]},"b":{"dtype":"F32","shape":[],"data_offsets":[0,4]}}       `,
			"\x00\x00\x80\x3f\x01\x02\x03")
		if got := must(os.ReadFile(path)); !bytes.Equal(got, want) {
			t.Errorf("got\n%q, want\n%q", got, want)
		}
	})
}

func TestReadsUnalignedData(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		for spaces := range 8 {
			header := `{"b":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},"none":{"dtype":"F64","shape":[0],"data_offsets":[1,1]},` +
				`"x":{"dtype":"F32","shape":[2],"data_offsets":[1,9]}}` + strings.Repeat(" ", spaces)
			tensors := must(safetensors.Load(s, fileOf(t, content(header, "\x07\x00\x00\x80\x3f\x00\x00\x00\xc0"))))
			devicetest.Equal(t, s, tensors["x"], 1, -2)
			devicetest.Equal(t, s, tensors["none"])
		}
	})
}

func TestEveryTruncationIsNamed(t *testing.T) {
	whole := must(os.ReadFile(fromPyTorch))
	path := fileOf(t, whole)
	for size := len(whole) - 1; size > 0; size-- {
		if err := os.Truncate(path, int64(size)); err != nil {
			t.Fatal(err)
		}
		if _, err := safetensors.Open(path); !errors.Is(err, safetensors.ErrTruncated) {
			t.Fatalf("%d of %d bytes gave the error %v", size, len(whole), err)
		}
	}
}

var badFiles = map[string][]byte{
	"an empty file":     nil,
	"a Git LFS pointer": []byte("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"),
	"an HTML page":      []byte("\n<!DOCTYPE html>\n<html></html>"),
	"PyTorch":           []byte("PK\x03\x04\x00\x00\x08\x08 archive"),
	"a Python pickle":   []byte("\x80\x04\x95\x10\x00\x00\x00\x00\x00\x00\x00}."),
	"the limit is":      []byte("just some text"),
	"not a JSON object": content(`[]`, ""),
	"appears twice":     content(`{"x":{"dtype":"U8","shape":[],"data_offsets":[0,1]},"x":{"dtype":"U8","shape":[],"data_offsets":[1,2]}}`, "ab"),
	"overlap":           content(`{"x":{"dtype":"U8","shape":[2],"data_offsets":[0,2]},"y":{"dtype":"U8","shape":[],"data_offsets":[1,2]}}`, "ab"),
	"takes 8 bytes":     content(`{"x":{"dtype":"F32","shape":[2],"data_offsets":[0,2]}}`, "ab"),
	"out of order":      content(`{"x":{"dtype":"U8","shape":[1],"data_offsets":[1,0]}}`, "ab"),
	"is impossible":     content(`{"x":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]}}`, ""),
	"needs a dtype":     content(`{"x":{"shape":[1],"data_offsets":[0,1]}}`, "a"),
}

func TestBadFilesSayWhatIsWrong(t *testing.T) {
	for phrase, bad := range badFiles {
		path := fileOf(t, bad)
		_, err := safetensors.Open(path)
		devicetest.Mentions(t, err, path, phrase)
	}
	_, err := safetensors.Open(t.TempDir())
	devicetest.Mentions(t, err, "not a regular file")
	if _, err := safetensors.Open("absent"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing file gave the error %v", err)
	}
}

func TestFailedSaveLeavesTheOldFile(t *testing.T) {
	dev, path := devicetest.Open(t, "cpu"), fileOf(t, []byte("old"))
	devicetest.Fails(t, dev, tenon.ErrFreed, func(s *tenon.Scope) {
		x := s.Zeros(tenon.Float32, 4)
		devicetest.Mentions(t, safetensors.Save(s, path, map[string]*tenon.Tensor{"x": nil}, nil), `"x" is nil`)
		devicetest.Mentions(t, safetensors.Save(s, path, map[string]*tenon.Tensor{"\xff": x}, nil), "UTF-8")
		devicetest.Mentions(t, safetensors.Save(s, path, map[string]*tenon.Tensor{"__metadata__": x}, nil), "reserves")
		x.Free()
		_ = safetensors.Save(s, path, map[string]*tenon.Tensor{"first": s.Zeros(tenon.Float64, 1<<15), "x": x}, nil)
	})
	if files := must(os.ReadDir(filepath.Dir(path))); len(files) != 1 || string(must(os.ReadFile(path))) != "old" {
		t.Errorf("the folder holds %v, and the file has changed", files)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(must(os.ReadFile(fromPyTorch)))
	for _, bad := range badFiles {
		f.Add(bad)
	}
	dev := devicetest.Open(f, "cpu")
	f.Fuzz(func(t *testing.T, content []byte) {
		devicetest.Do(t, dev, func(s *tenon.Scope) {
			tensors, _ := safetensors.Load(s, fileOf(t, content))
			total := 0
			for _, x := range tensors {
				total += x.Len() * x.Type().Size()
			}
			if total > len(content) {
				t.Errorf("%d bytes gave %d bytes of tensors", len(content), total)
			}
		})
	})
}
