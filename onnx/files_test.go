package onnx_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
	"github.com/tenon/tenon/onnx"
)

type (
	graph      = onnxbuild.Graph
	message    = onnxbuild.Message
	attributes = onnxbuild.Attributes
	arrays     = map[string]tenon.Array
)

const f32 = tenon.Float32

func parse(t testing.TB, dev *tenon.Device, data []byte, options ...onnx.Option) *onnx.Model {
	t.Helper()
	model := must(onnx.Parse(dev, data, options...))(t)
	t.Cleanup(func() { must(0, model.Close())(t) })
	return model
}

// gives checks the output y, of a direct run and of replays.
func gives(t *testing.T, model *onnx.Model, inputs arrays, want string) {
	t.Helper()
	for range 3 {
		y := must(model.Run(t.Context(), inputs))(t)["y"]
		if got := fmt.Sprint(y, tenon.Values[float64](y)); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
}

// giving returns a model whose output is the tensor w, which add stores.
func giving(t tenon.DType, add func(*graph)) []byte {
	var g graph
	add(&g)
	g.Output("y", "w", t, 2)
	return g.Model(17)
}

func stored(t tenon.DType, tensor message) []byte {
	return giving(t, func(g *graph) { g.Initializer(append(onnxbuild.Header("w", t, 2), tensor...)) })
}

func TestEveryWayToStoreATensor(t *testing.T) {
	dev, none := devicetest.Open(t, "cpu"), message{}
	sparse := none.Bytes(1, onnxbuild.Header("w", f32, 1).Float(4, 7)).Bytes(2, onnxbuild.Header("", tenon.Int64, 1).Int(7, 1)).Int(3, 2)
	for want, data := range map[string][]byte{
		"float32[2] [1 2]":     stored(f32, none.Float(4, 1).Float(4, 2)),
		"float32[2] [3 4]":     stored(f32, none.Bytes(4, tenon.NewArray([]float32{3, 4}).Data)),
		"float64[2] [5 6]":     stored(tenon.Float64, none.Bytes(10, tenon.NewArray([]float64{5, 6}).Data)),
		"float16[2] [1 -2]":    stored(tenon.Float16, none.Int(5, 0x3c00).Int(5, 0xc000)),
		"int8[2] [-1 2]":       stored(tenon.Int8, none.Int(5, -1).Int(5, 2)),
		"bool[2] [1 0]":        stored(tenon.Bool, none.Bytes(5, []byte{1, 0})),
		"int64[2] [-3 300]":    stored(tenon.Int64, none.Int(7, -3).Int(7, 300)),
		"uint32[2] [4e+09 1]":  stored(tenon.Uint32, none.Int(11, 4e9).Int(11, 1)),
		"uint16[2] [513 1027]": stored(tenon.Uint16, none.Bytes(9, []byte{1, 2, 3, 4})),
		"float32[2] [0 7]":     giving(f32, func(g *graph) { g.Message = g.Bytes(15, sparse) }),
		"float32[2] [8 9]": giving(f32, func(g *graph) { // as old exporters list them
			g.Initializer(onnxbuild.Header(g.Input("w", f32, 2), f32, 2).Float(4, 8).Float(4, 9))
		}),
	} {
		gives(t, parse(t, dev, data), nil, want)
	}
}

func TestExternalData(t *testing.T) {
	dev, outer := devicetest.Open(t, "cpu"), t.TempDir()
	folder, data := filepath.Join(outer, "model"), append([]byte{0}, tenon.NewArray([]float32{1, 2}).Data...)
	must(0, errors.Join(os.Mkdir(folder, 0o700), os.WriteFile(filepath.Join(outer, "other"), data, 0o600), os.WriteFile(filepath.Join(folder, "w"), data, 0o600),
		os.WriteFile(filepath.Join(folder, "short"), data[:5], 0o600), os.Symlink("../other", filepath.Join(folder, "link"))))(t)
	load := func(location string) (*onnx.Model, error) {
		place := message{}.Bytes(13, message{}.Texts(1, "location").Texts(2, location)).Bytes(13, message{}.Texts(1, "offset").Texts(2, "1")).Int(14, 1)
		must(0, os.WriteFile(filepath.Join(folder, "m.onnx"), stored(f32, place), 0o600))(t)
		return onnx.Load(dev, filepath.Join(folder, "m.onnx"))
	}
	model := must(load("w"))(t)
	defer func() { _ = model.Close() }()
	must(0, os.Truncate(filepath.Join(folder, "w"), 0))(t) // A loaded model needs its files no more.
	gives(t, model, nil, "float32[2] [1 2]")
	for location, phrase := range map[string]string{
		"../other": "outside", filepath.Join(outer, "other"): "outside", "link": "outside", "short": "truncated", "absent": "absent",
	} {
		_, err := load(location)
		devicetest.Mentions(t, err, `"w"`, phrase)
	}
}

func TestFunctions(t *testing.T) {
	var g, leaky, twice, endless graph
	leaky.Node("LeakyRelu", attributes{"alpha": onnxbuild.Reference("slope")}, []string{"a"}, "b")
	twice.Node("mine.Leaky", attributes{"slope": 0.25}, []string{twice.Op("mine.Leaky", attributes{"slope": onnxbuild.Reference("first")}, "a")}, "b")
	g.Output("y", g.Op("mine.Twice", attributes{"first": 0.5}, g.Input("x", f32, 2)), f32, 2)
	dev, a := devicetest.Open(t, "cpu"), []string{"a"}
	model := parse(t, dev, g.Model(17, leaky.Function("mine", "Leaky", a, "b"), twice.Function("mine", "Twice", a, "b")))
	gives(t, model, arrays{"x": tenon.NewArray([]float32{-16, 3})}, "float32[2] [-2 3]")

	endless.Node("mine.Twice", nil, a, "b")
	_, err := onnx.Parse(dev, g.Model(17, endless.Function("mine", "Twice", a, "b")))
	devicetest.Mentions(t, err, "nest more than 32")
}

func TestLoadListsAllThatItLacks(t *testing.T) {
	var g, branch graph
	branch.Output("z", branch.Op("ImageDecoder", nil, "x"), f32)
	x := g.Op("Cast", attributes{"to": 17}, g.Op("mine.Odd", nil, g.Input("x", f32, 2)))
	g.Output("y", g.Op("If", attributes{"then_branch": &branch, "else_branch": &branch}, x), f32)
	_, err := onnx.Parse(devicetest.Open(t, "cpu"), g.Model(99))
	if devicetest.Mentions(t, err, "mine.Odd", "ImageDecoder", "float8e4m3fn", "opset 99"); !errors.Is(err, onnx.ErrUnsupported) {
		t.Errorf("%v is no ErrUnsupported", err)
	}
}

func TestBadFilesSayWhatTheyAre(t *testing.T) {
	dev, whole := devicetest.Open(t, "cpu"), mlp(4)
	for phrase, data := range map[string][]byte{
		"Git LFS":           []byte("version https://git-lfs.github.com/spec/v1\noid sha256:00\n"),
		"HTML":              []byte("<!DOCTYPE html>\n<html>"),
		"pickle":            []byte("\x80\x02}q\x00"),
		"empty":             {},
		"not an ONNX model": []byte("hello, world"),
		"takes 8 bytes":     stored(f32, message{}.Float(4, 1)),
		"too large":         giving(f32, func(g *graph) { g.Initializer(onnxbuild.Header("w", f32, 1<<40, 1<<40)) }),
		"nothing before it": giving(f32, func(g *graph) { g.Node("Relu", nil, []string{"w"}, "w") }),
	} {
		_, err := onnx.Parse(dev, data)
		devicetest.Mentions(t, err, phrase)
	}
	for n := 1; n < len(whole); n++ {
		if _, err := onnx.Parse(dev, whole[:n]); !errors.Is(err, onnx.ErrTruncated) {
			t.Errorf("a model cut at %d of %d gave %v", n, len(whole), err)
		}
	}
}

// Any file gives an error or a model, and any model an error or its outputs.
func FuzzParse(f *testing.F) {
	for _, seed := range [][]byte{mlp(4), counter(), vision(), stored(tenon.Int64, message{}.Int(7, -3).Int(7, 300))} {
		f.Add(seed)
	}
	dev := devicetest.Open(f, "cpu", tenon.WithMemoryLimit(64<<20), tenon.WithThreads(1))
	f.Fuzz(func(t *testing.T, data []byte) {
		model, err := onnx.Parse(dev, data)
		if err != nil {
			return
		}
		defer func() { _ = model.Close() }()
		inputs := arrays{}
		for _, p := range model.Info().Inputs {
			a := tenon.Array{Type: p.Type}
			for _, size := range p.Shape[:min(len(p.Shape), 4)] {
				a.Shape = append(a.Shape, min(max(size, 1), 16))
			}
			a.Data = make([]byte, a.Len()*max(a.Type.Size(), 1))
			inputs[p.Name] = a
		}
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		for range 2 {
			outputs, _ := model.Run(ctx, inputs)
			for _, y := range outputs {
				must(0, y.Check())(t)
			}
		}
	})
}
