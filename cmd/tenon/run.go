package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/npy"
	"github.com/tenon/tenon/onnx"
)

type modelRun struct {
	device              deviceFlags
	inputs, shapes      []string
	output, trace       string
	repeats             int
	json, half, profile bool
	paced               pacedRun
}

func runCommand() *cobra.Command {
	var m modelRun
	command := &cobra.Command{
		Use:   "run MODEL",
		Short: "Run an ONNX model",
		Long: `Run an ONNX model. Arrays are named after its inputs and outputs; for
a model with one input, the array needs no name. An input that has a stored default
may be left out. An array of another numeric type is converted. Floats are rounded,
and any other change of a value is an error.

With no --input, the inputs are random, and a size that may vary is 1 unless
--shape gives it. The time is the median of the warm runs, which follow two
that compile, pack and record.`,
		Example: `  tenon run model.onnx --input in.npz --output out.npz
  tenon run model.onnx --input pixels=x.npy --device cuda --half
  tenon run model.onnx --shape input_ids=1,128 --repeats 100 --json
  tenon run model.onnx --profile --trace trace.json`,
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			switch {
			case m.repeats < 1:
				return usagef("--repeats must be at least 1, not %d", m.repeats)
			case len(m.inputs) > 0 && len(m.shapes) > 0:
				return usagef("--shape is for random inputs, and cannot go with --input")
			case m.paced.length < 0:
				return usagef("--paced must be positive, not %v", m.paced.length)
			case m.paced.length > 0 && !m.json:
				return usagef("--paced needs --json")
			case m.paced.onDevice && m.paced.length == 0:
				return usagef("--on-device needs --paced")
			case m.paced.callers < 1:
				return usagef("--callers must be at least 1, not %d", m.paced.callers)
			case m.paced.callers > 1 && (m.paced.length == 0 || m.paced.onDevice):
				return usagef("--callers needs --paced, and cannot go with --on-device")
			}
			return m.device.with(func(dev *tenon.Device) error {
				return m.run(command.Context(), command.InOrStdin(), command.OutOrStdout(), command.ErrOrStderr(), dev, args[0])
			})
		},
	}
	flags := command.Flags()
	m.device.register(flags)
	m.device.registerTuning(flags)
	flags.StringArrayVar(&m.inputs, "input", nil, "a .npz `file`, or NAME=FILE.npy; may be repeated")
	flags.StringArrayVar(&m.shapes, "shape", nil, "the sizes of a random input, as `NAME=1,3,224,224`; may be repeated")
	flags.StringVar(&m.output, "output", "", "write the outputs to a .npz `file`, or the only one to a .npy file")
	flags.IntVar(&m.repeats, "repeats", 1, "how many warm runs to time")
	flags.BoolVar(&m.half, "half", false, "run a float32 model in float16")
	flags.BoolVar(&m.json, "json", false, "print one JSON object")
	flags.BoolVar(&m.profile, "profile", false, "show the time and the algorithm of each operator, and why a fusion was not used")
	flags.StringVar(&m.trace, "trace", "", "write the profile to a `file` that Perfetto opens")
	flags.DurationVar(&m.paced.length, "paced", 0, "then measure for this `time` at each line of input, to take turns with another program")
	flags.BoolVar(&m.paced.onDevice, "on-device", false, "with --paced, leave the inputs and outputs on the device")
	flags.IntVar(&m.paced.callers, "callers", 1, "with --paced, how many goroutines run the model at once; the time is still that of one run")
	return command
}

type runReport struct {
	Seconds      float64         `json:"seconds"`
	LoadSeconds  float64         `json:"load_seconds"`
	FirstSeconds float64         `json:"first_seconds"`
	Device       string          `json:"device"`
	Outputs      []arrayReport   `json:"outputs"`
	Profile      []stepReport    `json:"profile,omitempty"`
	Rewrites     []rewriteReport `json:"rewrites,omitempty"` // with a profile
}

func (m *modelRun) run(ctx context.Context, in io.Reader, out, notes io.Writer, dev *tenon.Device, path string) error {
	var options []onnx.Option
	if m.half {
		options = append(options, onnx.WithHalf())
	}
	start := time.Now()
	model, err := onnx.Load(dev, path, options...)
	if err != nil {
		return err
	}
	defer func() { _ = model.Close() }()
	report := runReport{LoadSeconds: time.Since(start).Seconds(), Device: dev.Name()}
	if count := len(model.Info().Outputs); isSingleArray(m.output) && count != 1 {
		return usagef("the model has %d outputs, so --output needs a .npz file", count)
	}
	inputs, err := m.gatherInputs(ctx, model.Info())
	if err != nil {
		return err
	}
	if err := convertInputs(ctx, notes, inputs, slices.Concat(model.Info().Inputs, model.Info().Defaults)); err != nil {
		return err
	}
	const warmUp = 2
	var outputs map[string]tenon.Array
	var times []float64
	for len(times)-warmUp < m.repeats {
		start = time.Now()
		if outputs, err = model.Run(ctx, inputs); err != nil {
			return err
		}
		times = append(times, time.Since(start).Seconds())
	}
	warm := slices.Sorted(slices.Values(times[warmUp:]))
	report.Seconds, report.FirstSeconds, report.Outputs = (warm[(len(warm)-1)/2]+warm[len(warm)/2])/2, times[0], reportArrays(outputs)
	if err := saveArrays(m.output, outputs); err != nil {
		return err
	}
	if m.profile {
		report.Rewrites = rewritesOf(model)
	}
	if report.Profile, err = m.takeProfile(ctx, model, inputs); err != nil {
		return err
	} else if !m.json {
		return report.print(out, outputs)
	}
	if err := json.NewEncoder(out).Encode(report); err != nil || m.paced.length == 0 {
		return err
	}
	return m.paced.serve(ctx, in, out, dev, model, inputs)
}

func isSingleArray(path string) bool { return strings.EqualFold(filepath.Ext(path), ".npy") }

func saveArrays(path string, arrays map[string]tenon.Array) error {
	if path == "" {
		return nil
	}
	for name, a := range arrays {
		if a.Type == tenon.BFloat16 { // NumPy lacks it, and float32 holds it exactly.
			a.Type, a.Data = tenon.Float32, tenon.NewArray(tenon.Values[float32](a)).Data
			arrays[name] = a
		}
		if isSingleArray(path) {
			return npy.Save(path, a)
		}
	}
	return npy.SaveArchive(path, arrays)
}

// formatValues spells an array's elements: integers in full, and floats by a verb of package fmt.
func formatValues(a tenon.Array, floatVerb string) string {
	var text string
	switch {
	case a.Type.IsFloat():
		text = fmt.Sprintf(floatVerb, tenon.Values[float64](a))
	case a.Type == tenon.Uint64:
		text = fmt.Sprint(tenon.Values[uint64](a))
	default:
		text = fmt.Sprint(tenon.Values[int64](a))
	}
	return strings.Trim(text, "[]")
}

func (r runReport) print(out io.Writer, outputs map[string]tenon.Array) error {
	const shown = 6
	if err := printProfile(out, r.Profile); err != nil {
		return err
	}
	printDeclined(out, r.Rewrites)
	table := newTable(out)
	for _, report := range r.Outputs {
		a, more := outputs[report.Name], ""
		if a.Len() > shown {
			a.Data, a.Shape, more = a.Data[:shown*a.Type.Size()], []int{shown}, " ..."
		}
		fmt.Fprintf(table, "%s\t%s\t%s%s\n", report.Name, report.text, formatValues(a, "%.4g"), more)
	}
	fmt.Fprintf(table, "%s on %s; loading took %s, and the first run %s\n", formatSeconds(r.Seconds), r.Device, formatSeconds(r.LoadSeconds), formatSeconds(r.FirstSeconds))
	return table.Flush()
}
