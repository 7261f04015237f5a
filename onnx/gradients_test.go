package onnx_test

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/need"
	"github.com/tenon/tenon/npy"
	"github.com/tenon/tenon/onnx"
)

func rootMeanSquare(values []float64) (sum float64) {
	for _, v := range values {
		sum += v * v / float64(len(values))
	}
	return math.Sqrt(sum)
}

// relativeError is the L2 error over the size of want, or over least if that is larger.
func relativeError(got, want tenon.Array, least float64) float64 {
	if !slices.Equal(got.Shape, want.Shape) {
		return math.Inf(1)
	}
	errs, exact := tenon.Values[float64](got), tenon.Values[float64](want)
	for i := range errs {
		errs[i] -= exact[i]
	}
	return rootMeanSquare(errs) / max(rootMeanSquare(exact), least)
}

// withPrefix returns the arrays whose names start with a prefix, without it.
func withPrefix(arrays map[string]tenon.Array, prefix string) map[string]tenon.Array {
	found := map[string]tenon.Array{}
	for name, a := range arrays {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			found[rest] = a
		}
	}
	return found
}

// asInputs puts arrays on the device. Those of floats become parameters, which the caller frees.
func asInputs(s *tenon.Scope, arrays map[string]tenon.Array) (inputs map[string]*tenon.Tensor, free func()) {
	inputs = map[string]*tenon.Tensor{}
	for name, a := range arrays {
		if inputs[name] = tenon.FromArray(s, a); a.Type.IsFloat() {
			inputs[name] = s.Parameter(inputs[name])
		}
	}
	return inputs, func() {
		for _, x := range inputs {
			x.Free()
		}
	}
}

// differentiate returns a case's output and gradients, under the names that its file has for them.
func differentiate(s *tenon.Scope, model *onnx.Model, saved map[string]tenon.Array) map[string]tenon.Array {
	inputs, free := asInputs(s, withPrefix(saved, "in:"))
	defer free()
	y := model.Forward(s, inputs)["y"]
	results := map[string]tenon.Array{"y": tenon.ToArray(s, y)}
	s.BackwardFrom(y, tenon.FromArray(s, saved["dy"]))
	for prefix, tensors := range map[string]map[string]*tenon.Tensor{"dx:": inputs, "dw:": model.Parameters()} {
		for name, x := range tensors {
			if x.IsParameter() && s.Grad(x) != nil {
				results[prefix+name] = tenon.ToArray(s, s.Grad(x))
			}
		}
	}
	return results
}

// compareGradients also fails if the model has a parameter that is none in PyTorch.
func compareGradients(got, saved map[string]tenon.Array, withWeights bool, tolerance float64) (worst float64, err error) {
	var sizes []float64
	for name, want := range saved {
		if strings.HasPrefix(name, "dw:") || strings.HasPrefix(name, "dx:") {
			if _, ok := got[name]; !ok && (withWeights || name[1] == 'x') {
				return 0, fmt.Errorf("there is no %s", name)
			}
			sizes = append(sizes, rootMeanSquare(tenon.Values[float64](want)))
		}
	}
	// Some gradients are 0 but for rounding, such as that of the keys' bias. They are held to a share of the median size.
	slices.Sort(sizes)
	for _, name := range slices.Sorted(maps.Keys(got)) {
		least := sizes[len(sizes)/2] / 100
		if name == "y" {
			least = 0
		}
		if _, ok := saved[name]; !ok {
			return 0, fmt.Errorf("PyTorch has no %s", name)
		} else if worst = max(worst, relativeError(got[name], saved[name], least)); !(worst <= tolerance) {
			return 0, fmt.Errorf("%s has an error of %.3g", name, worst)
		}
	}
	return worst, nil
}

// The cases come from testdata/cases/gradients.py.
func TestGradientsAgainstPyTorch(t *testing.T) {
	root := need.Path(t, need.PyTorch, "TENON_ONNX_GRADIENTS", "")
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, entry := range must(os.ReadDir(root))(t) {
			t.Run(entry.Name(), func(t *testing.T) {
				saved := must(npy.LoadArchive(filepath.Join(root, entry.Name(), "case.npz")))(t)
				check := func(options ...onnx.Option) {
					model := must(onnx.Load(dev, filepath.Join(root, entry.Name(), "model.onnx"), options...))(t)
					defer func() { _ = model.Close() }()
					devicetest.Do(t, dev, func(s *tenon.Scope) {
						worst := must(compareGradients(differentiate(s, model, saved), saved, len(options) > 0, 1e-3))(t)
						t.Logf("with %d parameters, the largest error is %.2g", len(model.Parameters()), worst)
					})
				}
				if check(onnx.WithTraining()); len(withPrefix(saved, "dx:")) > 0 {
					check()
				}
			})
		}
	})
}

// Files from other frameworks, with quantised weights, control flow and so on, must run as before, and train or say why not.
func TestStoredCasesLoadForTraining(t *testing.T) {
	root := need.Path(t, need.ONNX, "TENON_ONNX_CASES", "")
	dev := devicetest.Open(t, "cpu")
	for _, entry := range must(os.ReadDir(root))(t) {
		t.Run(entry.Name(), func(t *testing.T) {
			folder := filepath.Join(root, entry.Name())
			tolerance := must(strconv.ParseFloat(string(must(os.ReadFile(filepath.Join(folder, "tolerance")))(t)), 64))(t)
			model := must(onnx.Load(dev, filepath.Join(folder, "model.onnx"), onnx.WithTraining()))(t)
			defer func() { _ = model.Close() }()
			err := devicetest.Try(t, dev, func(s *tenon.Scope) {
				inputs, sum := tensors{}, s.Zeros(f32)
				for name, a := range must(npy.LoadArchive(filepath.Join(folder, "in0.npz")))(t) {
					inputs[name] = tenon.FromArray(s, a)
				}
				outputs := model.Forward(s, inputs)
				for name, want := range must(npy.LoadArchive(filepath.Join(folder, "out0.npz")))(t) {
					if err := difference(tenon.ToArray(s, outputs[name]), want, 0, tolerance*largest(want)); err != nil {
						t.Errorf("%s: %v", name, err)
					}
					sum = s.Add(sum, s.Sum(s.Cast(outputs[name], f32)))
				}
				if s.Tracks(sum) {
					s.Backward(sum)
				}
			})
			if err != nil && (!errors.Is(err, tenon.ErrGradient) || !strings.Contains(err.Error(), ` "`)) {
				t.Error(err)
			}
		})
	}
}
