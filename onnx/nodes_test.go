package onnx_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/need"
	"github.com/tenon/tenon/internal/onnx/file"
	"github.com/tenon/tenon/onnx"
)

var update = flag.Bool("update", false, "rewrite the list of refused tests and the table of operators")

const refusedPath = "testdata/refused.txt"

// hangsOver is a test whose stored answer is off. Its last window along each axis has one of its five taps beyond the input, where
// there is no padding either. The stored answer counts that tap. ONNX Runtime, PyTorch and this test in onnx 1.21 do not.
const hangsOver = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"

func withoutOverhang(stored tenon.Array) tenon.Array {
	const side = 9
	values := tenon.Values[float32](stored)
	for i := range values {
		for _, position := range []int{i / side / side, i / side % side, i % side} {
			if position == side-1 {
				values[i] *= 5.0 / 4
			}
		}
	}
	return tenon.NewArray(values, stored.Shape...)
}

func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

// difference says where got is further from want than absolute + relative·|want|. Integers must be equal.
func difference(got, want tenon.Array, relative, absolute float64) error {
	if got.Type != want.Type || !slices.Equal(got.Shape, want.Shape) {
		return fmt.Errorf("got %v, want %v", got, want)
	}
	if bytes.Equal(got.Data, want.Data) {
		return nil
	}
	values := tenon.Values[float64](got)
	for i, w := range tenon.Values[float64](want) {
		g := values[i]
		near := want.Type.IsFloat() && !math.IsInf(w, 0) && math.Abs(g-w) <= absolute+relative*math.Abs(w)
		if g != w && !near && (!math.IsNaN(g) || !math.IsNaN(w)) {
			return fmt.Errorf("element %d of %v is %v, want %v", i, want, g, w)
		}
	}
	if !want.Type.IsFloat() {
		return fmt.Errorf("got %v, want %v", tenon.Values[int](got), tenon.Values[int](want))
	}
	return nil
}

func readTensor(t *testing.T, folder, kind string, i int) tenon.Array {
	data := must(os.ReadFile(filepath.Join(folder, "test_data_set_0", fmt.Sprintf("%s_%d.pb", kind, i))))(t)
	return must(must(file.DecodeTensor(data))(t).Array(nil))(t)
}

// runNodeTest runs a case three times: directly, as it is recorded, and as a replay. It returns any refusal.
func runNodeTest(t *testing.T, dev *tenon.Device, folder string) error {
	model, err := onnx.Parse(dev, must(os.ReadFile(filepath.Join(folder, "model.onnx")))(t))
	if err != nil {
		return err
	}
	defer func() { _ = model.Close() }()
	inputs, info := map[string]tenon.Array{}, model.Info()
	for i, p := range info.Inputs {
		inputs[p.Name] = readTensor(t, folder, "input", i)
	}
	random := slices.ContainsFunc(info.Operators, func(o onnx.OperatorUse) bool { return strings.HasPrefix(o.Name, "Random") })
	for run := range 3 {
		outputs, err := model.Run(t.Context(), inputs)
		if err != nil {
			return err
		}
		for i, p := range info.Outputs {
			want, relative, absolute := readTensor(t, folder, "output", i), 0.0, 0.0
			must(fmt.Sscan(string(must(os.ReadFile(filepath.Join(folder, "tolerance")))(t)), &relative, &absolute))(t)
			if want.Type == tenon.BFloat16 {
				relative = max(relative, 1.0/64) // as in ONNX's own runner
			}
			if random {
				absolute = 1 // Its draws are 0 or 1, from another generator.
			}
			switch filepath.Base(folder) {
			case hangsOver:
				want = withoutOverhang(want)
			case "test_dft_inverse", "test_dft_inverse_opset19":
				absolute = 2e-7 // The stored answer has rounding noise of 1.9e-7 where 0 is right.
			}
			if err := difference(outputs[p.Name], want, relative, absolute); err != nil {
				t.Fatalf("run %d, %s: %v", run+1, p.Name, err)
			}
		}
	}
	return nil
}

// The cases come from testdata/cases/nodes.py.
func TestNodes(t *testing.T) {
	root := need.Path(t, need.ONNX, "TENON_ONNX_NODES", "")
	listed := map[string]string{}
	for line := range strings.Lines(string(must(os.ReadFile(refusedPath))(t))) {
		name, reason, _ := strings.Cut(strings.TrimSpace(line), ": ")
		listed[name] = reason
	}
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		var mu sync.Mutex
		refused := map[string]string{}
		t.Cleanup(func() {
			if used := dev.Memory().InUse; used != 0 {
				t.Errorf("%d bytes are still in use", used)
			}
			if *update {
				var text strings.Builder
				for _, name := range slices.Sorted(maps.Keys(refused)) {
					fmt.Fprintf(&text, "%s: %s\n", name, refused[name])
				}
				must(0, os.WriteFile(refusedPath, []byte(text.String()), 0o644))(t)
			}
		})
		for _, entry := range must(os.ReadDir(root))(t) {
			name := strings.TrimPrefix(entry.Name(), "test_")
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				err, reason := runNodeTest(t, dev, filepath.Join(root, entry.Name())), ""
				if errors.Is(err, onnx.ErrUnsupported) {
					reason, _, _ = strings.Cut(err.Error()[strings.LastIndex(err.Error(), ": ")+2:], " is not supported")
					mu.Lock()
					defer mu.Unlock()
					refused[name] = reason
				} else if err != nil {
					t.Fatal(err)
				}
				if reason != listed[name] && !*update {
					t.Errorf("it is refused for %q, but %s says %q", reason, refusedPath, listed[name])
				}
			})
		}
	})
}
