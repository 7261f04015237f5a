package main

import (
	"errors"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
	"github.com/tenon/tenon/npy"
	"github.com/tenon/tenon/onnx"
)

type arrays = map[string]tenon.Array

func vectorOf[T tenon.Element](values ...T) tenon.Array { return tenon.NewArray(values) }

func TestConvertsEveryNumericType(t *testing.T) {
	sources := []tenon.Array{
		vectorOf(false, true), vectorOf[int8](0, 1), vectorOf[uint8](0, 1), vectorOf[int16](0, 1), vectorOf[uint16](0, 1), vectorOf[int32](0, 1), vectorOf[uint32](0, 1),
		vectorOf[int64](0, 1), vectorOf[uint64](0, 1), vectorOf[float32](0, 1), vectorOf[float64](0, 1), {Type: tenon.Float16, Shape: []int{2}, Data: []byte{0, 0, 0, 0x3c}},
	}
	for _, source := range sources {
		for _, target := range append(sources, tenon.Array{Type: tenon.BFloat16}) {
			inputs := arrays{"x": source}
			err := convertInputs(t.Context(), io.Discard, inputs, []onnx.Port{{Name: "x", Type: target.Type}})
			if got := inputs["x"]; err != nil || got.Type != target.Type || !slices.Equal(tenon.Values[float64](got), []float64{0, 1}) {
				t.Errorf("%v to %v gave %v and the error %v", source, target.Type, got, err)
			}
		}
	}
}

func TestConversionNamesWhatWouldNotSurvive(t *testing.T) {
	for _, c := range []struct {
		source        tenon.Array
		to            tenon.DType
		refusal, note string
	}{
		{source: vectorOf(0.1, math.NaN(), math.Inf(-1)), to: tenon.Float32},
		{source: vectorOf[int64](math.MaxInt64, 1<<53+1), to: tenon.Uint64},
		{source: vectorOf(-0x1p63), to: tenon.Int64},
		{source: vectorOf[float64](), to: tenon.Int64},
		{source: vectorOf(1, 1e-60), to: tenon.Float32, note: "1e-60 at [1] is too small"},
		{source: vectorOf(0, 1e-60), to: tenon.Float32, refusal: "all would become 0"},
		{source: tenon.NewArray([]float64{0, 0, 1e39, 0}, 2, 2), to: tenon.Float32, refusal: "1e+39 at [1 0] is beyond the range"},
		{source: vectorOf[float32](7e4), to: tenon.Float16, refusal: "beyond the range"},
		{source: vectorOf(1.5), to: tenon.Int64, refusal: "1.5 at [0] is not a whole number"},
		{source: vectorOf(math.NaN()), to: tenon.Int32, refusal: "not a whole number"},
		{source: vectorOf(math.Inf(1)), to: tenon.Int64, refusal: "beyond the range"},
		{source: vectorOf(0x1p63), to: tenon.Int64, refusal: "beyond the range"},
		{source: vectorOf[int64](1 << 32), to: tenon.Int32, refusal: "4294967296 at [0] is beyond the range"},
		{source: vectorOf[int64](-1), to: tenon.Uint64, refusal: "-1 at [0] is beyond the range"},
		{source: vectorOf[uint64](1 << 63), to: tenon.Int64, refusal: "9223372036854775808 at [0] is beyond the range"},
		{source: vectorOf[int32](1<<24 + 1), to: tenon.Float32, refusal: "16777217 at [0] has more digits"},
		{source: vectorOf[int64](1<<53 + 1), to: tenon.Float64, refusal: "9007199254740993 at [0] has more digits"},
		{source: vectorOf[int64](2), to: tenon.Bool, refusal: "neither 0 nor 1"},
	} {
		var notes strings.Builder
		err := convertInputs(t.Context(), &notes, arrays{"x": c.source}, []onnx.Port{{Name: "x", Type: c.to}})
		if (err != nil) != (c.refusal != "") || (notes.Len() > 0) != (c.note != "") {
			t.Errorf("%v to %v gave the error %v and the note %q", c.source, c.to, err, &notes)
		} else if has(t, notes.String(), c.note); err != nil {
			has(t, err.Error(), c.refusal)
		}
	}
}

func TestRunFeedsInputsWithDefaults(t *testing.T) {
	t.Chdir(t.TempDir())
	var g onnxbuild.Graph
	gain := g.Input(g.Constant(vectorOf[float32](10)), tenon.Float32, 1)
	g.Output("y", g.Op("Mul", nil, g.Input("x", tenon.Float32, 1), gain), tenon.Float32, 1)
	if err := errors.Join(os.WriteFile("m.onnx", g.Model(17), 0o600), npy.Save("x.npy", vectorOf(3.5)), npy.Save("gain.npy", vectorOf[int64](7)),
		npy.SaveArchive("both.npz", arrays{"arr_0": vectorOf(3.5), gain: vectorOf[int64](7)})); err != nil {
		t.Fatal(err)
	}
	for inputs, want := range map[string]string{"x.npy": " 35\n", "x.npy --input " + gain + "=gain.npy": " 24.5\n", "both.npz": " 24.5\n"} {
		has(t, succeed(t, "", "run m.onnx --input "+inputs), want)
	}
}

func TestRunTakesWhatNumPySaves(t *testing.T) {
	inModelFolder(t)
	var g onnxbuild.Graph
	g.Output("y", g.Op("Neg", nil, g.Input("x", tenon.Float32, 2)), tenon.Float32, 2)
	x, shift := tenon.NewArray([]float64{3, 1}, 1, 2), tenon.NewArray([]int32{2}, 1, 1)
	if err := errors.Join(os.WriteFile("neg.onnx", g.Model(17), 0o600), npy.SaveArchive("one.npz", arrays{"arr_0": vectorOf(1.5, -2)}),
		npy.SaveArchive("two.npz", arrays{"arr_0": x, "arr_1": shift}), npy.SaveArchive("x.npz", arrays{"arr_0": x}), npy.Save("shift.npy", shift)); err != nil {
		t.Fatal(err)
	}
	has(t, succeed(t, "", "run neg.onnx --input one.npz"), "-1.5 2")
	has(t, succeed(t, "", "run m.onnx --input x=x.npz --input shift=shift.npy"), "7 2")
	for line, want := range map[string]string{
		"neg.onnx --input two.npz":   "np.savez(file, NAME=array)",
		"m.onnx --input two.npz":     "np.savez(file, NAME=array)",
		"m.onnx --input x.npz":       "NAME=x.npz",
		"m.onnx --input x=two.npz":   "2 arrays",
		"neg.onnx --output out.json": "index of a model's shards",
	} {
		has(t, invoke(t.Context(), "", "run "+line).errOut, want)
	}
}
