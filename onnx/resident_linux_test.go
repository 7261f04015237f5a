//go:build !race

package onnx_test

import (
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"

	"github.com/tenon/tenon/internal/devicetest"
)

func residentBytes(t *testing.T) int {
	debug.FreeOSMemory()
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
