package onnx_test

import (
	"fmt"
	"math"
	"runtime"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
	"github.com/tenon/tenon/onnx"
)

// loopBody returns a body whose inputs are trip, going and state. The state has no declared type.
func loopBody() *graph {
	body := &graph{Prefix: "body"}
	body.Input("trip", tenon.Int64)
	body.Input("going", tenon.Bool)
	body.Message = body.Bytes(11, message{}.Texts(1, "state"))
	return body
}

func tripCount(n int) arrays { return arrays{"n": onnxbuild.Scalar(n)} }

func TestLoopOfNoTripsShapesItsScanOutputs(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, c := range []struct {
			name string
			row  func(body *graph)
			want string
		}{
			{"declared", func(b *graph) { b.Output("row", "state", f32, 2, 3) }, "float32[0 2 3] []"},
			{"symbolic", func(b *graph) { b.Output("row", "state", f32, -1, 3) }, "float32[0 2 3] []"},
			{"undeclared", func(b *graph) { undeclaredOutput(b, "row", b.Op("Transpose", nil, "state")) }, "float32[0 3 2] []"},
			{"of another type", func(b *graph) { undeclaredOutput(b, "row", b.Op("ArgMax", nil, "x")) }, "int64[0 1 3] []"},
			{"the trip", func(b *graph) { undeclaredOutput(b, "row", "trip") }, "int64[0] []"},
			{"picked from an empty input", func(b *graph) { undeclaredOutput(b, "row", b.Op("Gather", nil, "rows", "trip")) }, "float32[0 5] []"},
			{"empty itself", func(b *graph) {
				undeclaredOutput(b, "row", b.Op("Add", nil, "rows", b.Op("Gather", nil, "rows", "trip")))
			}, "float32[0 0 5] []"},
			{"sized by values", func(b *graph) { b.Output("row", b.Op("NonZero", nil, "state"), tenon.Int64, 2, -1) }, "int64[0 2 0] []"},
		} {
			t.Run(c.name, func(t *testing.T) {
				g, body := graph{}, loopBody()
				undeclaredOutput(body, "more", "going")
				undeclaredOutput(body, "next", "state")
				c.row(body)
				g.Input("rows", f32, -1, 5)
				g.Node("Loop", attributes{"body": body}, []string{g.Input("n", tenon.Int64), "", g.Input("x", f32, -1, 3)}, "last", "all")
				undeclaredOutput(&g, "y", "all")
				gives(t, parse(t, dev, g.Model(17)), arrays{"n": onnxbuild.Scalar(0), "x": noise(2, 3), "rows": zerosOf(f32, 0, 5)}, c.want)
			})
		}
	})
}

func TestScanOfNoTripsShapesItsOutputs(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		g, body := graph{}, graph{Prefix: "body"}
		sum := body.Op("Add", nil, body.Input("old", f32, -1, -1), body.Input("row", f32, -1))
		undeclaredOutput(&body, "new", sum)
		undeclaredOutput(&body, "step", sum)
		settings := attributes{"body": &body, "num_scan_inputs": 1, "scan_input_axes": []int{1}, "scan_output_axes": []int{-1}}
		g.Node("Scan", settings, []string{g.Constant(filled(1, 2, 1)), g.Input("x", f32, 3, -1)}, "last", "steps")
		undeclaredOutput(&g, "y", "steps")
		model := parse(t, dev, g.Model(17))
		gives(t, model, arrays{"x": zerosOf(f32, 3, 0)}, "float32[2 3 0] []")
		gives(t, model, arrays{"x": filled(2, 3, 1)}, "float32[2 3 1] [3 3 3 3 3 3]")
	})
}

// countingLoop calls visit in each trip, and takes its condition from more. With "n" for trips, that input is the trip count.
func countingLoop(t *testing.T, dev *tenon.Device, trips string, more func(body *graph) string, visit func(), options ...onnx.Option) *onnx.Model {
	g, body := graph{}, loopBody()
	undeclaredOutput(body, "more", more(body))
	undeclaredOutput(body, "next", body.Op("mine.Visit", nil, "state"))
	undeclaredOutput(body, "unused", "next")
	g.Input("n", tenon.Int64)
	g.Node("Loop", attributes{"body": body}, []string{trips, g.Constant(onnxbuild.Scalar(true)), g.Constant(filled(0, 256))}, "last", "all")
	undeclaredOutput(&g, "y", "last")
	return parse(t, dev, g.Model(17), append(options, onnx.WithOperator("mine", "Visit", func(s *tenon.Scope, _ onnx.Attributes, in []*tenon.Tensor) []*tenon.Tensor {
		visit()
		return []*tenon.Tensor{s.AddScalar(in[0], 1)}
	}))...)
}

func TestEndlessLoopsAreRefused(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for name, more := range map[string]func(*graph) string{
			"passed through": func(*graph) string { return "going" },
			"constant":       func(b *graph) string { return b.Constant(onnxbuild.Scalar(true)) },
			"from outside":   func(b *graph) string { return b.Op("And", nil, "going", b.Op("Equal", nil, "n", "n")) },
		} {
			for _, trips := range []string{"", "n"} {
				visits := 0
				_, err := countingLoop(t, dev, trips, more, func() { visits++ }).Run(t.Context(), tripCount(math.MaxInt))
				if devicetest.Mentions(t, err, "Loop", "its condition stays true"); visits > 2 {
					t.Errorf("a condition that is %s was refused after %d trips", name, visits)
				}
			}
		}
		visits, until := 0, func(b *graph) string { return b.Op("Less", nil, "trip", "n") }
		model := countingLoop(t, dev, "", until, func() { visits++ }, onnx.WithTripLimit(100), onnx.WithReplayLimit(0))
		must(model.Run(t.Context(), tripCount(99)))(t)
		_, err := model.Run(t.Context(), tripCount(math.MaxInt))
		if devicetest.Mentions(t, err, "limit of 100 trips", "WithTripLimit"); visits != 200 {
			t.Errorf("two runs made %d trips, want 200", visits)
		}
	})
}

func TestLoopMemoryIsFlat(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		const early, late = 1000, 11000
		visits, heap, device := 0, map[int]int{}, map[int]int{}
		model := countingLoop(t, dev, "n", func(*graph) string { return "going" }, func() {
			if visits++; visits == early || visits == late {
				var stats runtime.MemStats
				runtime.GC()
				runtime.ReadMemStats(&stats)
				heap[visits], device[visits] = int(stats.HeapAlloc), dev.Memory().InUse
			}
		})
		must(model.Run(t.Context(), tripCount(late)))(t)
		if grown := heap[late] - heap[early]; grown > 16*(late-early) || device[late] > device[early] {
			t.Errorf("the heap grew by %d bytes, and the device's memory went from %d to %d", grown, device[early], device[late])
		}
	})
}

func TestGrowingASequenceIsNotQuadratic(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, atFront := range []bool{false, true} {
			g, body, position := graph{}, loopBody(), ""
			if atFront {
				position = body.Constant(onnxbuild.Scalar(0))
			}
			undeclaredOutput(body, "more", "going")
			undeclaredOutput(body, "next", body.Op("SequenceInsert", nil, "state", "trip", position))
			all := g.Op("Loop", attributes{"body": body}, g.Input("n", tenon.Int64), "", g.Op("SequenceEmpty", attributes{"dtype": onnxbuild.Code(tenon.Int64)}))
			undeclaredOutput(&g, "y", g.Op("ConcatFromSequence", attributes{"axis": 0, "new_axis": 1}, all))
			model := parse(t, dev, g.Model(17))
			gives(t, model, tripCount(3), fmt.Sprint("int64[3] ", map[bool][]int{false: {0, 1, 2}, true: {2, 1, 0}}[atFront]))
			cost := func(n int) uint64 { return heapBytesTakenBy(func() { must(model.Run(t.Context(), tripCount(n)))(t) }) }
			if few, many := cost(1000), cost(8000); many > 12*few {
				t.Errorf("1,000 insertions allocate %d bytes, and 8,000 allocate %d", few, many)
			}
		}
	})
}
