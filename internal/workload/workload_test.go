package workload

import (
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
)

var smallGather = gather{Outer: 3, Length: 50, Block: 20, Count: 70}

// Each kind of problem, at a size that takes no time.
var smallRows = []Workload{
	{"product", product{M: 70, N: 300, K: 33, Type: f32}},
	{"integer product", product{M: 9, N: 20, K: 64, Type: i8, Constant: true}},
	{"linear", product{M: 16, N: 24, K: 32, Type: bf16, TransposeB: true, BiasGELU: true, Copies: 2}},
	{"mlp", mlpTraining{Rows: 32, Width: 16, Hidden: 32, Type: bf16, Copies: 2}},
	{"convolution", sameSize(f16, 2, 8, 16, 9, 3, 2)},
	{"gradients", convGradients(sameSize(f32, 2, 8, 8, 6, 3, 2))},
	{"transposed", transposedTraining{N: 2, In: 8, Out: 4, Size: 5, Filter: 4, Stride: 2, Padding: 1, Groups: 1, Type: f32}},
	{"requantised", quantizedConvolution{sameSize(f32, 1, 32, 16, 7, 3, 2), false}},
	{"sums", quantizedConvolution{sameSize(f32, 1, 32, 16, 7, 3, 0), true}},
	{"gate", gate{Len: 1001}},
	{"chain", chain{Len: 1001}},
	{"first call", firstCall{Len: 100}},
	{"attention", attention{Batch: 2, Heads: 2, Tokens: 70, Dim: 16, Type: bf16, Copies: 2}},
	{"transformer", transformerTraining{Layers: 2, Width: 32, Heads: 2, Batch: 4, Tokens: 16, Vocabulary: 24, Type: bf16}},
	{"dispatch", dispatch{Len: 256}},
	{"gather", smallGather},
	{"gather gradient", gatherGrad{gather: smallGather}},
	{"accumulated gather gradient", gatherGrad{smallGather, true}},
	{"digits", digitsTraining{Images: 40, Batch: 8, Side: 8}},
	{"residual network", resNet{3, 32, 8, [4]int{1, 2, 1, 1}, f32}},
	{"encoder", encoder{3, 10, 2, 32, 2, 50, f16}},
	{"fine-tuning", fineTuning{encoder{3, 10, 2, 32, 2, 50, f32}, 4}},
	{"fine-tuning in bfloat16", fineTuning{encoder{3, 10, 2, 32, 2, 50, bf16}, 4}},
}

func TestEveryKindOfWorkIsRightAndRuns(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, w := range smallRows {
			t.Run(w.Name, func(t *testing.T) {
				devicetest.Do(t, dev, func(s *tenon.Scope) {
					trial := w.Prepare(s)
					if fault := trial.Check(s).Fault; fault != nil {
						t.Error(fault)
					}
					if Algorithms(trial.Calls(s)) == "" {
						t.Error("a run used no algorithm")
					}
					if seconds := trial.Measure(s, time.Millisecond); !(seconds >= 0) {
						t.Errorf("a run took %v s", seconds)
					}
				})
			})
		}
	})
}

// These are large enough for plans to cut them in the ways that only many threads call for.
func TestWorkIsRightOnManyThreads(t *testing.T) {
	dev, err := tenon.Open("cpu", tenon.WithThreads(64))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = dev.Close() }()
	for _, problem := range []Problem{
		product{M: 130, N: 700, K: 390, Type: f32, TransposeB: true, Constant: true},
		product{M: 1, N: 1000, K: 300, Type: f32, Constant: true},
		product{M: 3, N: 600, K: 2100, Type: f32},
		sameSize(f32, 1, 128, 136, 13, 3, 0),
		convGradients(sameSize(f32, 6, 24, 40, 15, 3, 0)),
		attention{Batch: 1, Heads: 3, Tokens: 150, Dim: 32, Type: f32},
		gatherGrad{gather{Outer: 1, Length: 1001, Block: 40, Count: 5000, Skewed: true}, true},
		digitsTraining{Images: 40, Batch: 20, Side: 28},
		encoder{1, 100, 1, 192, 3, 50, f32},
	} {
		devicetest.Do(t, dev, func(s *tenon.Scope) {
			if fault := (Workload{Problem: problem}).Prepare(s).Check(s).Fault; fault != nil {
				t.Errorf("%v: %v", problem, fault)
			}
		})
	}
}

func TestWrongResultsAreFound(t *testing.T) {
	want := slices.Repeat([]float64{1, -1}, 1<<15)
	cases := map[string]struct {
		spoil func(got []float64)
		fault string
	}{
		"rounding":    {func(got []float64) { got[3] += 1e-6 }, ""},
		"one element": {func(got []float64) { got[len(got)-1] += 1e-3 }, "an element of y"},
		"the tail":    {func(got []float64) { clear(got[len(got)-8:]) }, "the error of y"},
		"NaN":         {func(got []float64) { got[0] = math.NaN() }, "the error of y"},
	}
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		for name, c := range cases {
			got := slices.Clone(want)
			c.spoil(got)
			var onHost, onDevice Accuracy
			onHost.compare("y", got, want, 1e-5)
			onDevice.compareTensors(s, "y", tenon.FromSlice(s, got), tenon.FromSlice(s, want), 1e-5)
			for _, a := range []Accuracy{onHost, onDevice} {
				if c.fault != "" {
					devicetest.Mentions(t, a.Fault, c.fault)
				} else if a.Fault != nil {
					t.Errorf("%s: %v", name, a.Fault)
				}
			}
		}
	})
}

func TestMeasuringStopsAtAnError(t *testing.T) {
	calls, failure := 0, errors.New("the third call failed")
	_, err := MeasureCalls(1, time.Hour, func() error {
		if calls++; calls == 3 {
			return failure
		}
		return nil
	})
	if !errors.Is(err, failure) || calls != 3 {
		t.Errorf("got the error %v after %d calls", err, calls)
	}
}

func TestALongRunIsTimedOnce(t *testing.T) {
	samples := 0
	seconds := measure(time.Millisecond, 0, func(int) time.Duration {
		samples++
		return longRun
	})
	if samples != 1 || seconds != longRun.Seconds() {
		t.Errorf("got %v s from %d samples", seconds, samples)
	}
}

func TestSelect(t *testing.T) {
	for pattern, want := range map[string][]string{
		"conv-u4-a":     {"conv-u4-a"},
		"matmul-*-8192": {"matmul-bf16-8192", "matmul-i8-8192"},
		"gelu|^mlp":     {"linear-gelu", "mlp-train"},
	} {
		rows, err := Select("cuda:0", pattern)
		var got []string
		for _, w := range rows {
			got = append(got, w.Name)
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%s gave %v and the error %v, want %v", pattern, got, err, want)
		}
	}
	_, err := Select("cpu", "dispatch")
	devicetest.Mentions(t, err, `"dispatch"`, "matmul-f32-1024")
}

func TestASweepIsRepeatableAndVaried(t *testing.T) {
	for _, device := range []string{"cpu", "cuda"} {
		rows := Sweep(device, 300, 1)
		if !slices.Equal(Sweep(device, 10, 1), rows[:10]) || slices.Equal(Sweep(device, 10, 2), rows[:10]) {
			t.Errorf("%s: the seed alone must choose the shapes", device)
		}
		distinct := map[Workload]bool{}
		for _, w := range rows {
			distinct[w] = true
			if c, ok := w.Problem.(convolution); ok && (c.In%c.Groups != 0 || c.Out%c.Groups != 0) {
				t.Errorf("%s: the groups of %v do not divide its channels", device, c)
			}
		}
		if len(distinct) != len(rows) {
			t.Errorf("%s: %d shapes of %d are distinct", device, len(distinct), len(rows))
		}
	}
}
