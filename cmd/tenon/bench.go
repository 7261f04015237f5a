package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/workload"
)

type benchmark struct {
	device            deviceFlags
	length            time.Duration
	json, list, paced bool
	model             modelBenchmark
}

func benchCommand() *cobra.Command {
	var b benchmark
	command := &cobra.Command{
		Use:   "bench [PATTERN...]",
		Short: "Check and time the standard workloads, or time a language model",
		Long: `Check and time the standard workloads: all of the device's, or those that match.

A pattern is a name, a shell pattern, or a regular expression that matches a part
of a name. Each workload is first checked against float64, at its own size; the
error is relative L2, and a wrong result gives the exit code 1. The time is the
median of about ten samples, each of which is many runs and then one wait.

With --model, it times a language model on random tokens, as llama-bench does: a
prompt that is taken in at once, and then a text that is generated a token at a
time, without sampling. Each rate is the mean of the repeats, after a warm-up.`,
		Example: `  tenon bench --list
  tenon bench 'matmul-f32-*' --device cpu --threads 2
  tenon bench train-mnist --device cuda --time 5s --json
  tenon bench --model model.gguf --json
  tenon bench --model model.gguf --prompt 0 --depth 1024 --streams 8`,
		RunE: b.run,
	}
	flags := command.Flags()
	b.device.register(flags)
	b.device.registerTuning(flags)
	flags.DurationVar(&b.length, "time", time.Second, "how long to measure each workload, after a quarter as long of warm-up")
	flags.BoolVar(&b.json, "json", false, "print one JSON object a line")
	flags.BoolVar(&b.list, "list", false, "list the workloads, and run none")
	flags.BoolVar(&b.paced, "paced", false, "measure one workload at once, and again for each line of input, to take turns with another program")
	b.model.register(flags)
	return command
}

type benchResult struct {
	Name      string  `json:"name"`
	Seconds   float64 `json:"seconds"`
	Algorithm string  `json:"algorithm"`
	Error     float64 `json:"error"`
	Correct   bool    `json:"correct"`
	Device    string  `json:"device"`
}

const benchColumns = "%-20s %11s %9s  %s\n"

func (b *benchmark) run(command *cobra.Command, patterns []string) (err error) {
	if b.model.givenFlag() != "" {
		if err := b.model.check(command, patterns); err != nil {
			return err
		}
		return b.model.run(command, &b.device, b.json)
	}
	if b.length <= 0 {
		return usagef("--time must be positive, not %v", b.length)
	}
	var description string
	if !b.list || b.device.name != "cuda" { // A GPU's workloads can be listed without one.
		if description, err = b.device.resolve(); err != nil {
			return err
		}
	}
	rows, err := b.device.workloads(patterns)
	switch {
	case err != nil:
		return err
	case b.list:
		return b.printList(command.OutOrStdout(), rows)
	case b.paced && len(rows) != 1:
		return usagef("--paced takes one workload, not %d", len(rows))
	case !b.json:
		fmt.Fprintf(command.OutOrStdout(), "%s: %s\n"+benchColumns, b.device.name, description, "workload", "time", "error", "algorithm")
	}
	var failures []error
	for _, w := range rows {
		err := b.device.do(command.Context(), func(s *tenon.Scope) error { return b.measure(command, s, w) })
		if interrupted := command.Context().Err(); interrupted != nil {
			return interrupted
		}
		if err != nil { // It is not wrapped: whatever its kind, it is no mistake of the user's.
			failures = append(failures, errors.New(w.Name+": "+err.Error()))
		}
	}
	return errors.Join(failures...)
}

func (b *benchmark) measure(command *cobra.Command, s *tenon.Scope, w workload.Workload) error {
	trial := w.Prepare(s)
	accuracy := trial.Check(s)
	result := benchResult{
		Name: w.Name, Algorithm: workload.Algorithms(trial.Calls(s)),
		Error: accuracy.Error, Correct: accuracy.Fault == nil, Device: s.Device().Name(),
	}
	requests := bufio.NewScanner(command.InOrStdin())
	for more := true; more; more = b.paced && requests.Scan() {
		result.Seconds = trial.Measure(s, b.length)
		if err := b.print(command.OutOrStdout(), result); err != nil {
			return err
		}
	}
	if accuracy.Fault != nil {
		return fmt.Errorf("wrong result: %w", accuracy.Fault)
	}
	return nil
}

func (b *benchmark) print(out io.Writer, r benchResult) error {
	if b.json {
		return json.NewEncoder(out).Encode(r)
	}
	if !r.Correct {
		r.Algorithm = strings.TrimSpace(r.Algorithm + "  WRONG")
	}
	_, err := fmt.Fprintf(out, benchColumns, r.Name, formatSeconds(r.Seconds), fmt.Sprintf("%.2g", r.Error), r.Algorithm)
	return err
}

func (b *benchmark) printList(out io.Writer, rows []workload.Workload) error {
	table := newTable(out)
	for _, w := range rows {
		if !b.json {
			fmt.Fprintf(table, "%s\t%v\n", w.Name, w.Problem)
		} else if err := json.NewEncoder(out).Encode(map[string]any{"name": w.Name, "work": w.Problem.String(), "problem": w.Problem}); err != nil {
			return err
		}
	}
	return table.Flush()
}
