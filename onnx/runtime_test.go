package onnx_test

import (
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/need"
	"github.com/tenon/tenon/npy"
	"github.com/tenon/tenon/onnx"
)

func largest(a tenon.Array) (most float64) {
	for _, v := range tenon.Values[float64](a) {
		if !math.IsInf(v, 0) && math.Abs(v) > most {
			most = math.Abs(v)
		}
	}
	return most
}

// The cases come from testdata/cases/make.py.
func TestAgainstONNXRuntime(t *testing.T) {
	root := need.Path(t, need.ONNX, "TENON_ONNX_CASES", "")
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, entry := range must(os.ReadDir(root))(t) {
			t.Run(entry.Name(), func(t *testing.T) {
				t.Parallel()
				folder := filepath.Join(root, entry.Name())
				tolerance := must(strconv.ParseFloat(string(must(os.ReadFile(filepath.Join(folder, "tolerance")))(t)), 64))(t)
				model := must(onnx.Load(dev, filepath.Join(folder, "model.onnx")))(t)
				defer func() { _ = model.Close() }()
				sets := must(filepath.Glob(filepath.Join(folder, "in*.npz")))(t)
				if len(sets) == 0 {
					t.Fatal("the case has no inputs")
				}
				for run := range 3 * len(sets) { // Each set is run directly, recorded and replayed.
					set := sets[run%len(sets)]
					got := must(model.Run(t.Context(), must(npy.LoadArchive(set))(t)))(t)
					for name, want := range must(npy.LoadArchive(filepath.Join(folder, strings.Replace(filepath.Base(set), "in", "out", 1))))(t) {
						if err := difference(got[name], want, 0, tolerance*largest(want)); err != nil {
							t.Fatalf("run %d, %s: %v", run+1, name, err)
						}
					}
				}
			})
		}
	})
}
