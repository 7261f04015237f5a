//go:build !race

package onnx_test

import (
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"

	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/onnx"
)

func residentBytes(t *testing.T) int {
	debug.FreeOSMemory()
	return residentNow(t)
}

func residentNow(t *testing.T) int {
	return must(strconv.Atoi(strings.Fields(string(must(os.ReadFile("/proc/self/statm"))(t)))[1]))(t) * os.Getpagesize()
}

func TestPackedWeightsAreResidentOnce(t *testing.T) {
	const width, weights = 6144, 4 * 6144 * 6144
	dev, before := devicetest.Open(t, "cpu"), residentBytes(t)
	model := parse(t, dev, mlp(width))
	for _, rows := range []int{1, 1, 32, 32, 2, 128} {
		y := must(model.Run(t.Context(), arrays{"x": filled(1, rows, width)}))(t)["y"]
		must(0, difference(y, filled(width+1, 1, width), 0, 0))(t)
	}
	if grown := residentBytes(t) - before; grown > weights*3/2 {
		t.Errorf("%d MiB of weights keep %d MiB resident", weights>>20, grown>>20)
	}
}

// Each weight is just over a huge page, and its batch norm is folded into a copy in Go's heap.
func TestLoadedModelKeepsNoSpareMemory(t *testing.T) {
	const width, layers, weights = 736, 48, 4 * 736 * 736 * 48
	var g graph
	x, ones := g.Input("x", f32, 1, width, 1, 1), g.Constant(filled(1, width))
	for range layers {
		x = g.Op("BatchNormalization", nil, g.Op("Conv", nil, x, g.Constant(filled(1.0/width, width, width, 1, 1))), ones, ones, ones, ones)
	}
	g.Output("y", x, f32, 1, width, 1, 1)
	path := filepath.Join(t.TempDir(), "model.onnx")
	must(0, os.WriteFile(path, g.Model(17), 0o600))(t)
	g = graph{}

	dev, before := devicetest.Open(t, "cpu"), residentBytes(t)
	model := must(onnx.Load(dev, path))(t)
	defer func() { must(0, model.Close())(t) }()
	for range 3 {
		y := must(model.Run(t.Context(), arrays{"x": filled(1, 1, width, 1, 1)}))(t)["y"]
		must(0, difference(y, filled(1, 1, width, 1, 1), 1e-3, 0))(t)
	}
	if grown := residentNow(t) - before; grown > weights*3/2 {
		t.Errorf("%d MiB of weights keep %d MiB resident", weights>>20, grown>>20)
	}
}
