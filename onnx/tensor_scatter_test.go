package onnx_test

import (
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
)

func TestTensorScatterCopiesTheCacheOnce(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		var g graph
		g.Node("TensorScatter", nil, []string{g.Input("cache", f32, 1, 7, 1), g.Input("new", f32, 1, 1, 1), g.Input("at", tenon.Int64, 1)}, "written")
		undeclaredOutput(&g, "y", "written")
		undeclaredOutput(&g, "twin", "written")
		model := parse(t, dev, g.Model(24))
		devicetest.Do(t, dev, func(s *tenon.Scope) {
			inputs := tensors{"cache": s.Zeros(f32, 1, 7, 1), "new": s.Full(f32, 5, 1, 1, 1), "at": s.Full(tenon.Int64, 2, 1)}
			var outputs tensors
			copies := 0
			for _, call := range s.Trace(func() { outputs = model.Forward(s, inputs) }) {
				if call.Family == "elementwise" && strings.Contains(call.Problem, "float32[7]") {
					copies++
				}
			}
			if copies != 2 {
				t.Errorf("two outputs took %d copies of the cache", copies)
			}
			devicetest.Equal(t, s, outputs["y"], 0, 0, 5, 0, 0, 0, 0)
			s.Copy(outputs["y"], s.Full(f32, 9))
			devicetest.Equal(t, s, outputs["twin"], 0, 0, 5, 0, 0, 0, 0)
			devicetest.Equal(t, s, inputs["cache"], 0, 0, 0, 0, 0, 0, 0)
		})
	})
}
