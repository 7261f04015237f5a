package main

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
	"github.com/tenon/tenon/npy"
)

// inModelFolder moves to a folder with a model of relu(x·[[1 −1] [2 1]]) + shift, and its inputs.
func inModelFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	var g, odd onnxbuild.Graph
	y := g.Op("MatMul", nil, g.Input("x", tenon.Float32, -1, 2), g.Constant(tenon.NewArray([]float32{1, -1, 2, 1}, 2, 2)))
	g.Output("y", g.Op("Add", nil, g.Op("Relu", nil, y), g.Input("shift", tenon.Float32, -1, 1)), tenon.Float32, -1, 2)
	odd.Output("y", odd.Op("ImageDecoder", nil, odd.Op("NonZero", nil, odd.Input("x", tenon.Float32, 2))), tenon.Float32)
	x, shift := tenon.NewArray([]float32{3, 1}, 1, 2), tenon.NewArray([]float32{0.5}, 1, 1)
	if err := errors.Join(os.WriteFile("m.onnx", g.Model(17), 0o600), os.WriteFile("odd.onnx", odd.Model(17), 0o600),
		npy.SaveArchive("in.npz", map[string]tenon.Array{"x": x, "shift": shift}), npy.Save("x.npy", x), npy.Save("shift.npy", shift)); err != nil {
		t.Fatal(err)
	}
}

func TestRun(t *testing.T) {
	inModelFolder(t)
	for _, inputs := range []string{"--input in.npz", "--input x=x.npy --input shift=shift.npy --half"} {
		report := objects[runReport](t, succeed(t, "", "run m.onnx --output out.npz --repeats 3 --json "+inputs))[0]
		out, err := npy.LoadArchive("out.npz")
		if got := fmt.Sprint(out["y"], tenon.Values[float32](out["y"])); err != nil || got != "float32[1 2] [5.5 0.5]" || report.Outputs[0].Name != "y" {
			t.Errorf("%s gave %s, %+v and the error %v", inputs, got, report, err)
		}
	}
	has(t, succeed(t, "", "run m.onnx --shape x=7,2 --profile --trace trace.json"), "float32[7 2]", "MatMul+Relu")
	trace, _ := os.ReadFile("trace.json")
	has(t, string(trace), `"traceEvents"`, `"name":"MatMul+Relu"`)
}

func TestPacedRunAnswersEachLine(t *testing.T) {
	inModelFolder(t)
	for _, flags := range []string{"", "--on-device --half", "--callers 3"} {
		reports := objects[runReport](t, succeed(t, "\n\n", "run m.onnx --input in.npz --json --paced 1ms "+flags))
		if len(reports) != 3 || len(reports[0].Outputs) != 1 {
			t.Errorf("%q gave %+v, want the report and a time for each line", flags, reports)
		}
	}
}

func TestRunRefuses(t *testing.T) {
	inModelFolder(t)
	for line, want := range map[string]outcome{
		"m.onnx --input x=x.npy":                         {code: exitFailure, errOut: "shift float32[n 1] is missing"},
		"m.onnx --input x=shift.npy --input shift=x.npy": {code: exitFailure, errOut: "x float32[n 2], not float32[1 1]"},
		"m.onnx --input x.npy":                           {code: exitUsage, errOut: "NAME=x.npy"},
		"m.onnx --input in.npz --input x=x.npy":          {code: exitUsage, errOut: "twice"},
		"m.onnx --shape z=1":                             {code: exitUsage, errOut: "NAME=SIZES"},
		"m.onnx --repeats 0":                             {code: exitUsage, errOut: "at least 1"},
		"m.onnx --paced 1s":                              {code: exitUsage, errOut: "needs --json"},
		"m.onnx --on-device":                             {code: exitUsage, errOut: "needs --paced"},
		"m.onnx --callers 2":                             {code: exitUsage, errOut: "needs --paced"},
		"odd.onnx":                                       {code: exitFailure, errOut: "the operator ImageDecoder"},
	} {
		got := invoke(t.Context(), "", "run "+line)
		if has(t, got.errOut, want.errOut); got.code != want.code {
			t.Errorf("%s gave the code %d, want %d", line, got.code, want.code)
		}
	}
}

func TestInspect(t *testing.T) {
	inModelFolder(t)
	has(t, succeed(t, "", "inspect m.onnx"), "opset 17", "shift", "float32[n 1]", "MatMul")
	has(t, succeed(t, "", "inspect odd.onnx"), "not supported\n  the operator ImageDecoder", "on the host: always")
	var g onnxbuild.Graph
	g.Node("Softmax", nil, []string{g.Op("Mul", nil, g.Input("x", tenon.Float32, 2), g.Op("Sigmoid", nil, "x"))}, "classes")
	g.Output("y", "classes", tenon.Float32, 2)
	if err := os.WriteFile("gated.onnx", g.Model(17), 0o600); err != nil {
		t.Fatal(err)
	}
	has(t, succeed(t, "", "inspect gated.onnx --rewrites"), "fuse gated activation", `first at "classes": its input is not a MatMul`)
	has(t, succeed(t, "", "inspect in.npz --json"), `{"name":"x","type":"float32","shape":[1,2]}`)
}
