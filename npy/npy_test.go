package npy

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/need"
)

// What NumPy reads: the type, the shape, and the start of the SHA-256 of the little-endian elements in row-major order.
var asNumPyReads = map[string]string{
	"ndarray_bool_standard.npy":             "bool[2 3 4] 733ddceeb53b",
	"ndarray_f64_big_endian_fortran.npy":    "float64[2 3 4] 83e13c83f17c",
	"ndarray_f64_big_endian_standard.npy":   "float64[2 3 4] 83e13c83f17c",
	"ndarray_f64_little_endian_fortran.npy": "float64[2 3 4] 83e13c83f17c",
	"npyio_float32_2x3_corder.npy":          "float32[2 3] e2c0a71510b5",
	"npyio_float32_2x3_forder.npy":          "float32[2 3] 3439ba4cce23",
	"npyio_float64_2x3x4_corder.npy":        "float64[2 3 4] 83e13c83f17c",
	"npyio_float64_forder.npz:arr0":         "float64[2 3] e22d6e563d0c",
	"npyio_float64_forder.npz:arr1":         "float64[6 1] 84a6e8b7afdd",
	"npyio_float64_scalar_corder.npy":       "float64[] e726a50d216e",
	"npyio_int64_scalar_corder.npy":         "int64[] ed049108bc18",
	"npyio_int8_2x3_corder.npy":             "int8[2 3] 17e88db187af",
	"npyio_uint16_2x3_forder.npy":           "uint16[2 3] 4827bc2522c2",
	"npyz_c-order.npy":                      "int64[2 3 4] c0d8b855e883",
	"npyz_compressed.npz:ints":              "int64[4] 73e200e2b048",
	"npyz_compressed.npz:floats":            "float64[2 1] dc91ce9a50dd",
	"npyz_f-order.npy":                      "int64[2 3 4] c0d8b855e883",
	"npyz_uncompressed.npz:ints":            "int64[4] 73e200e2b048",
	"npyz_uncompressed.npz:floats":          "float64[2 1] dc91ce9a50dd",
	"numpy_python3.npy":                     "float64[2] 5f07eef034c5",
	"numpy_win64python2.npy":                "float64[2] 5f07eef034c5",
}

func TestFilesOfOthers(t *testing.T) {
	folder := need.DataPath(t, "npy")
	for key, want := range asNumPyReads {
		file, name, inArchive := strings.Cut(key, ":")
		a, err := Load(filepath.Join(folder, file))
		if inArchive {
			var all map[string]tenon.Array
			all, err = LoadArchive(filepath.Join(folder, file))
			a = all[name]
		}
		if got := fmt.Sprintf("%v %.6x", a, sha256.Sum256(a.Data)); err != nil || got != want {
			t.Errorf("%s: got %s and the error %v, want %s", key, got, err, want)
		}
	}
	for file, kind := range map[string]string{"ndarray_c64_big_endian_fortran.npy": "complex", "npyz_structured.npy": "structured"} {
		_, err := Load(filepath.Join(folder, file))
		devicetest.Mentions(t, err, kind)
	}
}

func content(version byte, header, data string) []byte {
	length := binary.LittleEndian.AppendUint32(nil, uint32(len(header)))
	if version == 1 {
		length = length[:2]
	}
	return []byte(magic + string([]byte{version, 0}) + string(length) + header + data)
}

func TestVersionsAndOrders(t *testing.T) {
	for version := range byte(3) {
		halves := "\x3c\x00\x40\x00\x42\x00\x44\x00\x45\x00\x46\x00"
		a, err := Read(bytes.NewReader(content(version+1, "{'descr': '>f2', 'fortran_order': True, 'shape': (2, 3), }\n", halves)))
		if got := fmt.Sprint(a, tenon.Values[int](a)); err != nil || got != "float16[2 3] [1 3 5 2 4 6]" {
			t.Errorf("version %d gave %s and the error %v", version+1, got, err)
		}
	}
}

func TestWritesAsNumPyDoes(t *testing.T) {
	var got bytes.Buffer
	header := fmt.Sprintf("%-117s\n", "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }")
	if err := Write(&got, tenon.NewArray([]int16{1, -2})); err != nil || !bytes.Equal(got.Bytes(), content(1, header, "\x01\x00\xfe\xff")) {
		t.Errorf("got %q and the error %v", got.Bytes(), err)
	}
}

func TestRoundTrip(t *testing.T) {
	path, want := filepath.Join(t.TempDir(), "all.npz"), map[string]tenon.Array{}
	for dtype := tenon.Bool; dtype <= tenon.Float64; dtype++ {
		for _, shape := range [][]int{{}, {3}, {2, 0}, {2, 1, 3}} {
			a := tenon.Array{Type: dtype, Shape: shape}
			if a.Data = bytes.Repeat([]byte{1}, a.Len()*dtype.Size()); dtype != tenon.BFloat16 {
				want["layer/"+a.String()+":0"] = a
			}
		}
	}
	if err := SaveArchive(path, want); err != nil {
		t.Fatal(err)
	}
	devicetest.Mentions(t, SaveArchive(path, map[string]tenon.Array{"x": {Type: tenon.BFloat16, Data: []byte{0, 0}}}), "bfloat16")
	got, err := LoadArchive(path) // The failed save has left the file as it was.
	for name, a := range want {
		if err != nil || len(got) != len(want) || got[name].String() != a.String() || !bytes.Equal(got[name].Data, a.Data) {
			t.Fatalf("%s came back as %v, with the error %v", name, got[name], err)
		}
	}
}

func TestBadFilesSayWhatTheyAre(t *testing.T) {
	header := func(descr, shape string) []byte {
		return content(1, "{'descr': '"+descr+"', 'fortran_order': False, 'shape': ("+shape+"), }", "")
	}
	for phrase, data := range map[string][]byte{
		"Git LFS":   []byte("version https://git-lfs.github.com/spec/v1\n"),
		"HTML":      []byte("<!DOCTYPE html><html>"),
		"pickle":    []byte("\x80\x04\x95\x10"),
		"objects":   header("|O", "1,"),
		"limit":     header("<f8", "4294967296, 4294967296"),
		"truncated": header("<f8", "1073741824,"),
		"version 4": content(4, "", ""),
	} {
		_, err := Read(bytes.NewReader(data))
		devicetest.Mentions(t, err, phrase)
	}
}

func TestEveryTruncationIsNamed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "x.npz")
	var single bytes.Buffer
	a := tenon.NewArray([]float32{1, 2, 3})
	err := errors.Join(Write(&single, a), SaveArchive(path, map[string]tenon.Array{"x": a}))
	archive, readErr := os.ReadFile(path)
	if err := errors.Join(err, readErr); err != nil {
		t.Fatal(err)
	}
	for n := len(magic); n < single.Len(); n++ {
		if _, err := Read(bytes.NewReader(single.Bytes()[:n])); !errors.Is(err, ErrTruncated) {
			t.Errorf("an array cut at %d gave %v", n, err)
		}
	}
	for n := 2; n < len(archive); n++ {
		if _, err := readArchive(bytes.NewReader(archive[:n]), int64(n)); !errors.Is(err, ErrTruncated) {
			t.Errorf("an archive cut at %d gave %v", n, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(content(1, "{'descr': '>i2', 'fortran_order': True, 'shape': (2L, 2L), }", "abcdefgh"))
	f.Add(content(3, "{'shape': (), 'descr': '|b1', 'fortran_order': False}", "\x01"))
	f.Add([]byte("PK\x05\x06" + strings.Repeat("\x00", 18)))
	f.Fuzz(func(t *testing.T, data []byte) {
		arrays, _ := readArchive(bytes.NewReader(data), int64(len(data)))
		if a, err := Read(bytes.NewReader(data)); err == nil {
			arrays = map[string]tenon.Array{"": a}
		}
		for _, a := range arrays {
			var written bytes.Buffer
			err := Write(&written, a)
			if again, readErr := Read(&written); err != nil || readErr != nil || !reflect.DeepEqual(again, a) {
				t.Fatalf("%v came back as %v, with the errors %v and %v", a, again, err, readErr)
			}
		}
	})
}
