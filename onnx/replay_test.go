package onnx_test

import (
	"errors"
	"runtime"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/onnx"
)

func goHeapBytes() int {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// holdBallast returns a model that has given a large output, and so holds the ballast that all models share.
func holdBallast(t *testing.T) *onnx.Model {
	var g graph
	g.Output("y", g.Op("Relu", nil, g.Input("x", f32, -1)), f32, -1)
	model := parse(t, devicetest.Open(t, "cpu"), g.Model(17))
	must(model.Run(t.Context(), arrays{"x": filled(1, 1<<16)}))(t)
	return model
}

func TestModelsShareOneBallastUntilTheyClose(t *testing.T) {
	const ballast, slack = 16 << 20, 1 << 20
	before := goHeapBytes()
	first, second := holdBallast(t), holdBallast(t)
	if grown := goHeapBytes() - before; grown > ballast+slack {
		t.Errorf("two models hold %d bytes of the heap", grown)
	}
	must(0, errors.Join(first.Close(), second.Close()))(t)
	if left := goHeapBytes() - before; left > slack {
		t.Errorf("two closed models hold %d bytes of the heap", left)
	}
}

func TestRecordingsStayWithinTheirLimit(t *testing.T) {
	const hidden, limit = 4, 4 << 20
	var g graph
	weights := g.Constant(filled(0.1, 1, 4*hidden, hidden))
	g.Output("y", g.Op("LSTM", attributes{"hidden_size": hidden}, g.Input("x", f32, -1, 1, hidden), weights, weights), f32, -1, 1, 1, hidden)
	holdBallast(t)
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		model := parse(t, dev, g.Model(17), onnx.WithReplayLimit(limit))
		must(model.Run(t.Context(), arrays{"x": filled(1, 1, 1, hidden)}))(t)
		before := goHeapBytes()
		for _, steps := range []int{10_000, 500, 501, 502, 503, 504, 505, 506, 507} {
			x := arrays{"x": filled(1, steps, 1, hidden)}
			want := must(model.Run(t.Context(), x))(t)["y"]
			must(0, difference(must(model.Run(t.Context(), x))(t)["y"], want, 0, 0))(t)
			if grown := goHeapBytes() - before; grown > limit {
				t.Fatalf("after %d steps, the heap has grown by %d bytes", steps, grown)
			}
		}
		must(0, model.Close())(t)
		if left := dev.Memory(); left.Reserved != 0 {
			t.Errorf("Close leaves %+v", left)
		}
	})
}
