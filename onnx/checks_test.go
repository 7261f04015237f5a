package onnx_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/need"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
	"github.com/tenon/tenon/onnx"
)

func saved(t testing.TB, data []byte) string {
	path := filepath.Join(t.TempDir(), "model.onnx")
	must(0, os.WriteFile(path, data, 0o600))(t)
	return path
}

func branch(nodes func(*graph) string) *graph {
	g := &graph{Prefix: "inner"}
	g.Output("result", nodes(g), f32)
	return g
}

func TestLoadNamesTheFaultyNode(t *testing.T) {
	dev := devicetest.Open(t, "cpu")
	for _, c := range []struct {
		op, inputs, outputs string
		stated              attributes
		kind                error
		phrase              string
	}{
		{"Relu", "x", "bad", attributes{"slope": 1.0}, onnx.ErrUnsupported, "the attribute slope"},
		{"Cast", "x", "bad", attributes{"to": 1, "saturate": 1}, onnx.ErrUnsupported, "saturate"},
		{"ReduceSum", "x", "bad", attributes{"axes": []int{0}}, onnx.ErrUnsupported, "unknown at opset 17"},
		{"Gelu", "x", "bad", nil, onnx.ErrUnsupported, "opsets 20 to 29"},
		{"LeakyRelu", "x", "bad", attributes{"alpha": 1}, onnx.ErrInvalid, "alpha has the type int, but must have float"},
		{"Softmax", "x", "bad", attributes{"axis": []int{0}}, onnx.ErrInvalid, "has the type ints"},
		{"Concat", "x,x", "bad", nil, onnx.ErrInvalid, "axis is missing"},
		{"Conv", "x,x", "bad", attributes{"group": 0}, onnx.ErrInvalid, "values of 1 or more"},
		{"Add", "x,x,x", "bad", nil, onnx.ErrInvalid, "3 inputs, but takes 2"},
		{"Add", "x", "bad", nil, onnx.ErrInvalid, "1 input, but takes 2"},
		{"Add", "x,", "bad", nil, onnx.ErrInvalid, "input B is missing"},
		{"Sum", "x,,x", "bad", nil, onnx.ErrInvalid, "is missing"},
		{"Relu", "x", "bad,more", nil, onnx.ErrInvalid, "2 outputs, but gives 1"},
		{"TopK", "x,i", "bad", nil, onnx.ErrInvalid, "1 output, but gives 2"},
		{"Add", "x,i", "bad", nil, onnx.ErrInvalid, "float32 and int64"},
		{"Gather", "x,x", "bad", nil, onnx.ErrInvalid, "must have int32 or int64"},
		{"Relu", "list", "bad", nil, onnx.ErrInvalid, "a sequence was given for a tensor"},
		{"SequenceLength", "x", "bad", nil, onnx.ErrInvalid, "a tensor was given for a sequence"},
		{"Constant", "", "bad", attributes{"value_int": 1, "value_float": 1.0}, onnx.ErrInvalid, "exactly one"},
		{"com.microsoft.QLinearSigmoid", "x", "bad", nil, onnx.ErrInvalid, "takes 4 to 5"},
	} {
		// The node is unused, and stands between sound ones.
		nodes := func(g *graph) string {
			g.Node("SequenceConstruct", nil, []string{"x"}, "list")
			g.Node(c.op, c.stated, strings.Split(c.inputs, ",")[:min(len(c.inputs), strings.Count(c.inputs, ",")+1)], strings.Split(c.outputs, ",")...)
			return g.Op("Neg", nil, "x")
		}
		var function graph
		definition := function.Function("mine", "F", []string{"x", "i"}, nodes(&function))
		for place, add := range map[string]func(*graph) string{
			"graph":    nodes,
			"function": func(g *graph) string { return g.Op("mine.F", nil, "x", "i") },
			"branch": func(g *graph) string {
				return g.Op("If", attributes{"then_branch": branch(func(*graph) string { return "x" }), "else_branch": branch(nodes)}, g.Input("c", tenon.Bool))
			},
		} {
			var g graph
			g.Input("x", f32, 2)
			g.Input("i", tenon.Int64, 1)
			g.Output("y", add(&g), f32, 2)
			_, err := onnx.Parse(dev, g.Model(17, definition))
			if devicetest.Mentions(t, err, c.op+` "bad"`, c.phrase); !errors.Is(err, c.kind) {
				t.Errorf("in a %s, %v is not %v", place, err, c.kind)
			}
		}
	}
}

func TestInspectListsWhatTheCheckFinds(t *testing.T) {
	var g graph
	x := g.Op("Relu", attributes{"novel": 1, "__note": "for a tool"}, g.Input("x", f32, 2))
	g.Output("y", g.Op("Gelu", nil, g.Op("Neg", nil, x, x)), f32, 2)
	info := must(onnx.Inspect(saved(t, g.Model(17))))(t)
	want := []string{
		`Gelu "v3" at opset 17, as the operator is known at opsets 20 to 29`,
		`the attribute novel of Relu "v1", which is unknown at opset 17`,
		`Neg "v2": it has 2 inputs, but takes 1 at opset 17`,
	}
	if !slices.Equal(info.Unsupported, want) || info.Operators[0].Name != "Gelu" || info.Operators[0].Supported {
		t.Errorf("got %q and %v", info.Unsupported, info.Operators)
	}
}

func TestAFunctionsAttributeIsCheckedWhereItIsUsed(t *testing.T) {
	var g, leaky graph
	leaky.Node("LeakyRelu", attributes{"alpha": onnxbuild.Reference("slope")}, []string{"a"}, "b")
	g.Output("y", g.Op("mine.Leaky", attributes{"slope": "steep"}, g.Input("x", f32, 2)), f32, 2)
	_, err := onnx.Parse(devicetest.Open(t, "cpu"), g.Model(17, leaky.Function("mine", "Leaky", []string{"a"}, "b")))
	devicetest.Mentions(t, err, `LeakyRelu "b"`, "alpha has the type string")
}

func TestAWrongRankNamesItsNode(t *testing.T) {
	var g graph
	g.Node("DepthToSpace", attributes{"blocksize": 2}, []string{g.Op("Relu", nil, g.Input("x", f32, 4))}, "bad")
	g.Output("y", g.Op("Neg", nil, "bad"), f32)
	_, err := parse(t, devicetest.Open(t, "cpu"), g.Model(17)).Run(t.Context(), arrays{"x": noise(4)})
	devicetest.Mentions(t, err, `DepthToSpace "bad"`, "shape [4], but its rank must be 4")
}

func TestExportedModelsLoad(t *testing.T) {
	dev := devicetest.Open(t, "cpu")
	for _, path := range must(filepath.Glob(filepath.Join(need.DataPath(t, "onnx"), "*.onnx")))(t) {
		must(0, must(onnx.Load(dev, path))(t).Close())(t)
	}
}

func TestASubgraphsNameMayBeUsedAgainAfterIt(t *testing.T) {
	negated := func(from string) func(*graph) string {
		return func(g *graph) string {
			g.Node("Neg", nil, []string{from}, "t")
			return "t"
		}
	}
	for op, add := range map[string]func(*graph){
		"If": func(g *graph) {
			g.Node("If", attributes{"then_branch": branch(negated("x")), "else_branch": branch(negated("x"))}, []string{g.Constant(onnxbuild.Scalar(true))}, "r")
		},
		"Loop": func(g *graph) {
			var body graph
			body.Input("trip", tenon.Int64)
			body.Output("more", body.Input("going", tenon.Bool), tenon.Bool)
			body.Output("y", negated(body.Input("r", f32, 2))(&body), f32, 2)
			g.Node("Loop", attributes{"body": &body}, []string{g.Constant(onnxbuild.Scalar(3)), "", "x"}, "r")
		},
		"Scan": func(g *graph) {
			var body graph
			body.Output("y", negated(body.Input("r", f32))(&body), f32)
			g.Node("Scan", attributes{"body": &body, "num_scan_inputs": 1}, []string{"x"}, "r")
		},
	} {
		t.Run(op, func(t *testing.T) {
			var g graph
			g.Input("x", f32, 2)
			add(&g)
			g.Node("Add", nil, []string{"r", "r"}, "t")
			g.Output("y", "t", f32, 2)
			devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
				gives(t, parse(t, dev, g.Model(17)), arrays{"x": tenon.NewArray([]float32{1, 2})}, "float32[2] [-2 -4]")
			})
		})
	}
}

func TestNodesMayComeInAnyOrder(t *testing.T) {
	var g graph
	g.Output("y", "r", f32, 1)
	captured := branch(func(g *graph) string { return g.Op("Neg", nil, "late") })
	g.Node("If", attributes{"then_branch": captured, "else_branch": captured}, []string{g.Constant(onnxbuild.Scalar(true))}, "r")
	g.Node("Add", nil, []string{g.Input("x", f32, 1), "x"}, "late")
	dev := devicetest.Open(t, "cpu")
	gives(t, parse(t, dev, g.Model(17)), arrays{"x": filled(3, 1)}, "float32[1] [-6]")

	g.Node("Neg", nil, []string{"x"}, "late")
	_, err := onnx.Parse(dev, g.Model(17))
	devicetest.Mentions(t, err, `"late"`, "another value of its graph has that name")
}

// A function that calls the next one twice would have 2³⁰ nodes when written out.
func TestFunctionsCannotGrowWithoutBound(t *testing.T) {
	var functions []message
	wide := slices.Repeat([]string{""}, 1<<14)
	for level := range 30 {
		var f graph
		next := fmt.Sprint("mine.F", level+1)
		f.Node("Sum", nil, append(wide, f.Op(next, nil, f.Op(next, nil, "a"))), "b")
		functions = append(functions, f.Function("mine", fmt.Sprint("F", level), []string{"a"}, "b"))
	}
	var g graph
	g.Output("y", g.Op("mine.F0", nil, g.Input("x", f32, 1)), f32, 1)
	info := must(onnx.Inspect(saved(t, g.Model(17, functions...))))(t)
	if !strings.Contains(fmt.Sprint(info.Unsupported), "more than 8388608 inputs") {
		t.Errorf("got %q", info.Unsupported)
	}
}
