package onnx_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/onnx/file"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
	"github.com/tenon/tenon/internal/stablefile"
	"github.com/tenon/tenon/onnx"
)

func external(name, location string, shape ...int) message {
	return onnxbuild.Header(name, f32, shape...).Bytes(13, message{}.Texts(1, "location").Texts(2, location)).Int(14, 1)
}

const weightsLength = 1 << 19

// weightsOf returns a model and its file of external data. Its outputs are weights that all equal v: stored, folded, and external.
func weightsOf(v float32) (model, data []byte) {
	var g graph
	g.Output("stored", g.Constant(filled(v, weightsLength)), f32, -1)
	g.Output("folded", g.Op("Abs", nil, g.Constant(filled(v, weightsLength))), f32, -1)
	g.Output("attribute", g.Op("Constant", attributes{"value": filled(v, 1<<12)}), f32, -1)
	g.Initializer(external("w", "data", weightsLength))
	g.Output("external", "w", f32, -1)
	return g.Model(17), filled(v, weightsLength).Data
}

func overwrite(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}

// The changes happen at a fixed point, after the files are mapped and before the weights are read.
func TestAFileThatChangesDuringALoadIsAnError(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not let an open file be replaced")
	}
	model, data := weightsOf(1)
	newModel, newData := weightsOf(2)
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for name, content := range map[string][]byte{"model.onnx": newModel, "data": newData} {
			for how, change := range map[string]func(path string) error{
				"truncated":   func(path string) error { return os.Truncate(path, 0) },
				"halved":      func(path string) error { return os.Truncate(path, int64(len(content)*2/3)) },
				"overwritten": func(path string) error { return overwrite(path, content) },
				"replaced": func(path string) error {
					return errors.Join(os.WriteFile(path+".new", content, 0o600), os.Rename(path+".new", path))
				},
			} {
				path := saved(t, model)
				must(0, os.WriteFile(filepath.Join(filepath.Dir(path), "data"), data, 0o600))(t)
				err := onnx.LoadAfter(dev, path, func(decoded *file.Model, files *file.Files) {
					must(files.External(decoded.Graph.Initializers[2]))(t)
					must(0, change(filepath.Join(filepath.Dir(path), name)))(t)
				})
				if !errors.Is(err, stablefile.ErrChanged) {
					t.Errorf("%s was %s, which gave %v", name, how, err)
				}
			}
		}
		if used := dev.Memory().InUse; used != 0 {
			t.Errorf("%d bytes are still in use", used)
		}
	})
}

func TestLoadingBesideAWriterGivesAWholeModelOrAnError(t *testing.T) {
	var versions [2][]byte
	for i := range versions {
		var g graph
		g.Output("y", g.Constant(filled(float32(i), weightsLength)), f32, -1)
		versions[i] = g.Model(17)
	}
	dev := devicetest.Open(t, "cpu")
	for round := range 10 {
		path, written := saved(t, versions[0]), make(chan error)
		must(onnx.Inspect(path))(t) // This waits until the file is old enough to be read at once.
		go func() {
			if round%2 == 0 {
				written <- overwrite(path, versions[1])
			} else {
				written <- os.WriteFile(path, versions[1], 0o600)
			}
		}()
		if model, err := onnx.Load(dev, path); err == nil {
			if y := tenon.Values[float32](must(model.Run(t.Context(), nil))(t)["y"]); slices.Min(y) != slices.Max(y) {
				t.Errorf("round %d gave a mix of two models", round)
			}
			must(0, model.Close())(t)
		}
		must(0, <-written)(t)
	}
}

func TestAFileForEachOfManyTensors(t *testing.T) {
	const count = 200
	var g graph
	var names []string
	folder := t.TempDir()
	for i := range count {
		names = append(names, fmt.Sprint("w", i))
		g.Initializer(external(names[i], names[i], 1))
		must(0, os.WriteFile(filepath.Join(folder, names[i]), filled(1, 1).Data, 0o600))(t)
	}
	g.Output("y", g.Op("Sum", nil, names...), f32, 1)
	must(0, os.WriteFile(filepath.Join(folder, "model.onnx"), g.Model(17), 0o600))(t)
	model := must(onnx.Load(devicetest.Open(t, "cpu"), filepath.Join(folder, "model.onnx")))(t)
	defer func() { _ = model.Close() }()
	gives(t, model, nil, "float32[1] [200]")
}

// The layout is that of huggingface_hub 2.8: a snapshot links into its repository's blobs, and a large blob links on into a shared store.
func TestExternalDataInAHuggingFaceCache(t *testing.T) {
	const repository, own, shared = "hub/models--a--b/", "hub/models--a--b/blobs/", "hub/blobs/"
	dev := devicetest.Open(t, "cpu")
	load := func(modelAt, dataAt string) error {
		root := t.TempDir()
		inRoot := func(path string) string {
			must(0, os.MkdirAll(filepath.Dir(filepath.Join(root, path)), 0o700))(t)
			return filepath.Join(root, path)
		}
		link := func(from, to string) {
			must(0, os.Symlink(must(filepath.Rel(filepath.Dir(inRoot(from)), inRoot(to)))(t), inRoot(from)))(t)
		}
		store := func(name, at string, content []byte) {
			must(0, os.WriteFile(inRoot(at), content, 0o600))(t)
			if link(repository+"snapshots/rev/onnx/"+name, own+name); at != own+name {
				link(own+name, at)
			}
		}
		store("m", modelAt, giving(f32, func(g *graph) { g.Initializer(external("w", "d", 2)) }))
		store("d", dataAt, filled(4, 2).Data)
		model, err := onnx.Load(dev, inRoot(repository+"snapshots/rev/onnx/m"))
		if err == nil {
			gives(t, model, nil, "float32[2] [4 4]")
			err = model.Close()
		}
		return err
	}
	for _, modelAt := range []string{own + "m", shared + "aa/aa01"} {
		for _, dataAt := range []string{own + "d", shared + "bb/bb02"} {
			must(0, load(modelAt, dataAt))(t)
		}
		for _, dataAt := range []string{"token", "hub/version.txt", "hub/blobs2/bb/bb02", "hub/models--c--d/blobs/d", repository + "refs/main"} {
			devicetest.Mentions(t, load(modelAt, dataAt), "outside")
		}
	}
}
