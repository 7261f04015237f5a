package onnx_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/need"
	"github.com/tenon/tenon/internal/onnx/file"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
	"github.com/tenon/tenon/npy"
	"github.com/tenon/tenon/onnx"
)

const (
	savedWidth = 80       // It makes a matrix too large for Save to keep a copy of it.
	smallLimit = 10 << 10 // It is less than one matrix.
	unknown    = 1000     // a field that ONNX does not define
)

// A storage returns the fields that give a tensor's elements.
type storage func(a tenon.Array) message

func inRawBytes(a tenon.Array) message { return message{}.Bytes(9, a.Data) }

func asListedNumbers(a tenon.Array) message { return message{}.Bytes(4, a.Data) }

// inDataFile appends each tensor to the file "weights" in a folder.
func inDataFile(t *testing.T, folder string) storage {
	var content []byte
	return func(a tenon.Array) (m message) {
		for _, pair := range [][2]string{{"location", "weights"}, {"offset", fmt.Sprint(len(content))}, {"length", fmt.Sprint(len(a.Data))}} {
			m = m.Bytes(13, message{}.Texts(1, pair[0]).Texts(2, pair[1]))
		}
		content = append(content, a.Data...)
		must(0, os.WriteFile(filepath.Join(folder, "weights"), content, 0o600))(t)
		return m.Int(14, 1)
	}
}

func scaledNoise(factor float32, shape ...int) tenon.Array {
	values := tenon.Values[float32](noise(shape...))
	for i := range values {
		values[i] *= factor
	}
	return tenon.NewArray(values, shape...)
}

// savable returns a model whose parameters, w and b, are multiplied by a factor. It also has tensors in a Constant node,
// a subgraph and a function, one that nothing uses, metadata, and unknown fields. All its tensors are stored in one way.
func savable(factor float32, store storage) []byte {
	const n = savedWidth
	tensor := func(name string, a tenon.Array) message {
		return append(onnxbuild.Header(name, a.Type, a.Shape...), store(a)...).Texts(12, "a note").Int(unknown, 7)
	}
	constant := func(name string, a tenon.Array) message {
		value := message{}.Texts(1, "value").Bytes(5, tensor("", a)).Int(20, 4)
		return message{}.Texts(2, name).Texts(4, "Constant").Bytes(5, value).Int(unknown, 8)
	}
	g, then, otherwise := graph{}, graph{Prefix: "then"}, graph{Prefix: "else"}
	g.Initializer(tensor("w", scaledNoise(factor, n, n)))
	g.Initializer(tensor("unused", scaledNoise(3, 500)))
	g.Message = g.Bytes(1, constant("c", scaledNoise(5, n, n))).Int(unknown, 9)
	g.Initializer(tensor("b", scaledNoise(factor, n)))
	h := g.Op("MatMul", nil, g.Op("Gemm", nil, g.Input("x", f32, 2, n), "w", "b"), "c")
	then.Initializer(tensor("inner", scaledNoise(7, n, n)))
	then.Output("chosen", then.Op("MatMul", nil, h, "inner"), f32, 2, n)
	otherwise.Output("other", h, f32, 2, n)
	then.Message, otherwise.Message = then.Texts(2, "then"), otherwise.Texts(2, "else")
	g.Output("y", g.Op("own.Shift", nil, g.Op("If", attributes{"then_branch": &then, "else_branch": &otherwise}, g.Input("flag", tenon.Bool))), f32, 2, n)
	opset := message{}.Int(2, 17)
	shift := message{}.Texts(1, "Shift").Texts(4, "a").Texts(5, "sum").Bytes(7, constant("k", scaledNoise(2, n))).
		Bytes(7, message{}.Texts(1, "a", "k").Texts(2, "sum").Texts(4, "Add")).Bytes(9, opset).Texts(10, "own")
	return message(g.Model(17, shift)).Bytes(8, message{}.Texts(1, "own").Int(2, 1)).
		Bytes(14, message{}.Texts(1, "licence").Texts(2, "MIT")).Texts(unknown, "more")
}

func savableInputs() arrays { return arrays{"x": noise(2, savedWidth), "flag": onnxbuild.Scalar(true)} }

func loadForTraining(t *testing.T, dev *tenon.Device, path string, options ...onnx.Option) *onnx.Model {
	t.Helper()
	model := must(onnx.Load(dev, path, append(options, onnx.WithTraining())...))(t)
	t.Cleanup(func() { must(0, model.Close())(t) })
	return model
}

// scaleAndSave multiplies the parameters by a factor, and saves the model with a limit for one file.
func scaleAndSave(t *testing.T, dev *tenon.Device, model *onnx.Model, factor float64, path string, limit int) error {
	return dev.Infer(t.Context(), func(s *tenon.Scope) error {
		for _, p := range model.Parameters() {
			s.Copy(p, s.Scale(p, factor))
		}
		return model.SaveWithin(s, path, limit)
	})
}

// holdsSavable checks that the model at path, once it is one file, is savable(factor) byte for byte.
func holdsSavable(t *testing.T, dev *tenon.Device, path string, factor float32) {
	t.Helper()
	joined := filepath.Join(t.TempDir(), "joined.onnx")
	must(0, scaleAndSave(t, dev, loadForTraining(t, dev, path), 1, joined, file.MaxFileBytes))(t)
	if !bytes.Equal(must(os.ReadFile(joined))(t), savable(factor, inRawBytes)) {
		t.Errorf("%s is not the model with weights scaled by %v", path, factor)
	}
}

func namesIn(t *testing.T, folder string) (names []string) {
	for _, entry := range must(os.ReadDir(folder))(t) {
		names = append(names, entry.Name())
	}
	return names
}

func TestSaveChangesOnlyTheParameters(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		folder, content := t.TempDir(), savable(1, inRawBytes)
		source := filepath.Join(folder, "model.onnx")
		must(0, os.WriteFile(source, savable(1, inDataFile(t, folder)), 0o600))(t)
		models := map[string]*onnx.Model{
			"parsed":        parse(t, dev, content, onnx.WithTraining()),
			"external data": loadForTraining(t, dev, source),
			"in bfloat16":   loadForTraining(t, dev, source, onnx.WithBFloat16()),
		}
		clear(content)
		must(0, errors.Join(os.WriteFile(filepath.Join(folder, "weights"), nil, 0o600), os.Remove(source)))(t)
		for name, model := range models {
			for range 3 { // This packs the weights, and records a replay.
				must(model.Run(t.Context(), savableInputs()))(t)
			}
			must(0, scaleAndSave(t, dev, model, 2, source, file.MaxFileBytes))(t)
			if !bytes.Equal(must(os.ReadFile(source))(t), savable(2, inRawBytes)) {
				t.Errorf("%s: more than the parameters has changed, or less", name)
			}
		}
	})
}

func TestSaveReplacesListedNumbers(t *testing.T) {
	dev, path := devicetest.Open(t, "cpu"), filepath.Join(t.TempDir(), "model.onnx")
	must(0, scaleAndSave(t, dev, parse(t, dev, savable(1, asListedNumbers), onnx.WithTraining()), 2, path, file.MaxFileBytes))(t)
	count := 0
	want := savable(2, func(a tenon.Array) message {
		if count++; count == 1 || count == 4 { // These are w and b.
			return inRawBytes(a)
		}
		return asListedNumbers(a)
	})
	if !bytes.Equal(must(os.ReadFile(path))(t), want) {
		t.Error("more than the parameters has changed, or less")
	}
}

func TestSaveMakesASparseParameterDense(t *testing.T) {
	dev, path := devicetest.Open(t, "cpu"), filepath.Join(t.TempDir(), "model.onnx")
	sparse := message{}.Bytes(1, onnxbuild.Header("w", f32, 1).Float(4, 7)).Bytes(2, onnxbuild.Header("", tenon.Int64, 1).Int(7, 1)).Int(3, 2)
	model := parse(t, dev, giving(f32, func(g *graph) { g.Message = g.Bytes(15, sparse) }), onnx.WithTraining())
	must(0, scaleAndSave(t, dev, model, 2, path, file.MaxFileBytes))(t)
	if !bytes.Equal(must(os.ReadFile(path))(t), stored(f32, inRawBytes(floatsOf(0, 14)))) {
		t.Error("the saved model differs")
	}
}

func TestSaveReplacesALargeModelWithItsData(t *testing.T) {
	dev, folder := devicetest.Open(t, "cpu"), t.TempDir()
	path, best := filepath.Join(folder, "model.onnx"), filepath.Join(folder, "best")
	must(0, os.WriteFile(path, savable(1, inDataFile(t, folder)), 0o600))(t)
	model, factor := loadForTraining(t, dev, path), float32(1)
	save := func(limit, files int) {
		t.Helper()
		must(0, scaleAndSave(t, dev, model, 2, path, limit))(t)
		factor *= 2
		holdsSavable(t, dev, path, factor)
		names := namesIn(t, folder)
		if len(names) != files || !slices.Contains(names, "weights") || len(must(os.ReadFile(path))(t)) > limit {
			t.Fatalf("the folder has %q, want %d files and a model of up to %d bytes", names, files, limit)
		}
		for _, name := range names {
			if mode := must(os.Stat(filepath.Join(folder, name)))(t).Mode(); mode != 0o600 && runtime.GOOS != "windows" {
				t.Errorf("%s has the mode %v", name, mode)
			}
		}
	}
	save(smallLimit, 3)
	save(smallLimit, 3)
	must(0, os.WriteFile(best, must(os.ReadFile(path))(t), 0o600))(t)
	save(smallLimit, 5)
	save(file.MaxFileBytes, 4)
	holdsSavable(t, dev, best, 4)
}

func TestSaveLeavesADownloadCacheWhole(t *testing.T) {
	dev, repository := devicetest.Open(t, "cpu"), t.TempDir()
	blobs, snapshot := filepath.Join(repository, "blobs"), filepath.Join(repository, "snapshots", "main")
	must(0, errors.Join(os.Mkdir(blobs, 0o700), os.MkdirAll(snapshot, 0o700)))(t)
	must(0, os.WriteFile(filepath.Join(blobs, "model.onnx"), savable(1, inDataFile(t, blobs)), 0o400))(t)
	for _, name := range namesIn(t, blobs) {
		if err := os.Symlink(filepath.Join("..", "..", "blobs", name), filepath.Join(snapshot, name)); err != nil {
			t.Skip(err)
		}
	}
	path := filepath.Join(snapshot, "model.onnx")
	must(0, scaleAndSave(t, dev, loadForTraining(t, dev, path), 2, path, smallLimit))(t)
	holdsSavable(t, dev, path, 2)
	holdsSavable(t, dev, filepath.Join(blobs, "model.onnx"), 1)
}

func TestAFailedSaveLosesNothing(t *testing.T) {
	dev, folder := devicetest.Open(t, "cpu"), t.TempDir()
	path, content := filepath.Join(folder, "model.onnx"), savable(1, inRawBytes)
	trainable := func() *onnx.Model { return parse(t, dev, content, onnx.WithTraining()) }
	must(0, scaleAndSave(t, dev, trainable(), 2, path, smallLimit))(t)
	before, closed, freed := namesIn(t, folder), trainable(), trainable()
	must(0, closed.Close())(t)
	freed.Parameters()["b"].Free() // It is small, so the failure comes after the data file is written.
	for want, save := range map[string]func(s *tenon.Scope) error{
		"onnx.WithTraining": func(s *tenon.Scope) error { return parse(t, dev, content).Save(s, path) },
		"the model was":     func(s *tenon.Scope) error { return closed.Save(s, path) },
		"freed":             func(s *tenon.Scope) error { return freed.SaveWithin(s, path, smallLimit) },
		"more than 9 bytes": func(s *tenon.Scope) error { return trainable().SaveWithin(s, path, 9) },
		"missing":           func(s *tenon.Scope) error { return trainable().Save(s, filepath.Join(folder, "missing", "model.onnx")) },
		"another device": func(s *tenon.Scope) error {
			return parse(t, devicetest.Open(t, "cpu", tenon.WithThreads(1)), content, onnx.WithTraining()).Save(s, path)
		},
	} {
		if err := dev.Do(t.Context(), save); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want one with %q", err, want)
		}
		if after := namesIn(t, folder); !slices.Equal(after, before) {
			t.Errorf("%s: the folder has %q, want %q", want, after, before)
		}
	}
	holdsSavable(t, dev, path, 2)
}

func TestSavingKeepsNoSecondCopyOfTheWeights(t *testing.T) {
	const width, weightBytes = 1200, 1200 * 1200 * 4 // That is more than one part for Save.
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	build := func() []byte {
		var g graph
		h := g.Op("MatMul", nil, g.Input("x", f32, 1, width), g.Constant(noise(width, width)))
		g.Output("y", g.Op("MatMul", nil, h, g.Op("Constant", attributes{"value": noise(width, width)})), f32, 1, width)
		return g.Model(17)
	}
	dev, path, before := devicetest.Open(t, "cpu"), filepath.Join(t.TempDir(), "model.onnx"), heap()
	model := parse(t, dev, build(), onnx.WithTraining())
	must(0, scaleAndSave(t, dev, model, 1, path, file.MaxFileBytes))(t)
	if grown := heap() - before; grown > weightBytes/2 {
		t.Errorf("the heap has grown by %d bytes, and a weight has %d", grown, weightBytes)
	}
	if !bytes.Equal(must(os.ReadFile(path))(t), build()) {
		t.Error("the saved model differs")
	}
}

// Each model is saved as one file, and also with a data file if that makes it smaller.
func TestONNXRuntimeRunsSavedModels(t *testing.T) {
	python, cases := need.Path(t, need.ONNX, "TENON_ONNX_PYTHON", ""), need.Path(t, need.ONNX, "TENON_ONNX_CASES", "")
	dev, root, wanted := devicetest.Open(t, "cpu"), t.TempDir(), map[string]arrays{}
	add := func(name string, model *onnx.Model, inputs arrays, limit int) (size int) {
		folder := filepath.Join(root, fmt.Sprint(name, "-", limit))
		path := filepath.Join(folder, "model.onnx")
		must(0, errors.Join(os.Mkdir(folder, 0o700), npy.SaveArchive(filepath.Join(folder, "in.npz"), inputs)))(t)
		must(0, scaleAndSave(t, dev, model, 0.75, path, limit))(t)
		wanted[folder] = must(model.Run(t.Context(), inputs))(t)
		return int(must(os.Stat(path))(t).Size())
	}
	addBoth := func(name string, model *onnx.Model, inputs arrays) {
		size := add(name, model, inputs, file.MaxFileBytes)
		if slices.ContainsFunc(slices.Collect(maps.Values(model.Parameters())), func(p *tenon.Tensor) bool { return p.Len() >= 512 }) {
			add(name, model, inputs, size-1)
		}
	}
	addBoth("savable", parse(t, dev, savable(1, inRawBytes), onnx.WithTraining()), savableInputs())
	for _, name := range namesIn(t, cases) {
		if regexp.MustCompile(`^graphs-(convolution|product|recurrent)-\d$`).MatchString(name) {
			folder := filepath.Join(cases, name)
			addBoth(name, loadForTraining(t, dev, filepath.Join(folder, "model.onnx")), must(npy.LoadArchive(filepath.Join(folder, "in0.npz")))(t))
		}
	}
	command := exec.CommandContext(t.Context(), python, slices.AppendSeq([]string{"testdata/cases/saved.py"}, maps.Keys(wanted))...)
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	for folder, ours := range wanted {
		theirs := must(npy.LoadArchive(filepath.Join(folder, "out.npz")))(t)
		for name, a := range ours {
			if err := difference(a, theirs[name], 0, 1e-4*largest(theirs[name])); err != nil {
				t.Errorf("%s, %s: %v", filepath.Base(folder), name, err)
			}
		}
	}
}
