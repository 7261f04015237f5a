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

// isRandom reports whether a test draws random numbers. Its stored answer then comes from another generator.
func isRandom(folder string) bool {
	name := filepath.Base(folder)
	return strings.Contains(name, "bernoulli") || strings.Contains(name, "training_dropout") && !strings.Contains(name, "zero_ratio")
}

// withoutDraws returns an output of a random test as it would be if every draw had kept its element or given a 1.
func withoutDraws(inputs arrays, y tenon.Array) tenon.Array {
	values := tenon.Values[float64](y)
	for i, v := range values {
		if v == 0 && inputs["r"].Type != 0 && y.Type.IsFloat() {
			values[i] = tenon.Values[float64](inputs["x"])[i] / (1 - tenon.Values[float64](inputs["r"])[0])
		} else if v == 0 {
			values[i] = 1
		}
	}
	return arrayOf(y.Type, y.Shape, values...)
}

// hasPlainTypes reports whether a test's inputs and outputs are all tensors of NumPy's own number types.
func hasPlainTypes(t *testing.T, folder string) bool {
	g := must(file.Decode(must(os.ReadFile(filepath.Join(folder, "model.onnx")))(t)))(t).Graph
	return !slices.ContainsFunc(slices.Concat(g.Inputs, g.Outputs), func(p file.Port) bool {
		return p.Kind != "" || !slices.Contains(plainTypes, p.Type.String())
	})
}

var plainTypes = strings.Fields("bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128")

// leastShare is the share of the tests with plain types that must pass.
const leastShare = 0.95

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
			got := outputs[p.Name]
			if isRandom(folder) {
				got, want = withoutDraws(inputs, got), withoutDraws(inputs, want)
			}
			switch filepath.Base(folder) {
			case hangsOver:
				want = withoutOverhang(want)
			case "test_dft_inverse", "test_dft_inverse_opset19":
				absolute = 2e-7 // The stored answer has rounding noise of 1.9e-7 where 0 is right.
			}
			if err := difference(got, want, relative, absolute); err != nil {
				t.Fatalf("run %d, %s: %v", run+1, p.Name, err)
			}
		}
	}
	return nil
}

// refusedTests returns the reason for each test that is listed as refused.
func refusedTests(t *testing.T) map[string]string {
	listed := map[string]string{}
	for line := range strings.Lines(string(must(os.ReadFile(refusedPath))(t))) {
		name, reason, _ := strings.Cut(strings.TrimSpace(line), ": ")
		listed[name] = reason
	}
	return listed
}

// TestNodes makes sure that every test passes unless it is listed as refused, so this one counts from that list.
func TestEnoughTestsPass(t *testing.T) {
	root, refused := need.Path(t, need.ONNX, "TENON_ONNX_NODES", ""), refusedTests(t)
	plain, passing := 0, 0
	for _, entry := range must(os.ReadDir(root))(t) {
		if hasPlainTypes(t, filepath.Join(root, entry.Name())) {
			if plain++; refused[strings.TrimPrefix(entry.Name(), "test_")] == "" {
				passing++
			}
		}
	}
	t.Logf("%d of the %d tests with plain types pass", passing, plain)
	if plain == 0 || float64(passing) < leastShare*float64(plain) {
		t.Errorf("that is less than %v%%", 100*leastShare)
	}
}

// The cases come from testdata/cases/nodes.py.
func TestNodes(t *testing.T) {
	root, listed := need.Path(t, need.ONNX, "TENON_ONNX_NODES", ""), refusedTests(t)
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
