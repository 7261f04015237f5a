package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/backend"
)

type explainer struct {
	device  deviceFlags
	policy  policyFlags
	repeats int
	json    bool
}

func explainCommand() *cobra.Command {
	var e explainer
	command := &cobra.Command{
		Use:   "explain WORKLOAD...",
		Short: "Show each algorithm's time and workspace for a problem, or why it refuses",
		Long: `Show each algorithm's time and workspace for a problem, or why it refuses.

The problem is one of the forms below, or a workload of 'tenon bench'. A star
marks the algorithm that a program would get with the same tuning mode.`,
		Example: `  tenon explain matmul 1024x1024x1024 --type bfloat16 --transpose b --bias --activation gelu-tanh --save
  tenon explain conv 8x64x56x56 --out 64 --filter 3 --padding 1 --backward --max-workspace 1MiB
  tenon explain train-mnist --json`,
		Args: cobra.ArbitraryArgs,
		RunE: e.explainWorkloads,
	}
	flags := command.PersistentFlags()
	e.device.register(flags)
	e.device.registerTuning(flags)
	e.policy.register(flags)
	flags.IntVar(&e.repeats, "repeats", 5, "how often to time each algorithm; 0 times none")
	flags.BoolVar(&e.json, "json", false, "print one JSON object a line, for each call")
	command.AddCommand(formCommands("explain", &e.policy, func(command *cobra.Command, p problem) error {
		if err := e.start(command); err != nil {
			return err
		}
		return e.explain(command.Context(), command.OutOrStdout(), p)
	})...)
	return command
}

func (e *explainer) start(command *cobra.Command) error {
	if e.repeats < 0 {
		return usagef("--repeats must not be negative, but is %d", e.repeats)
	}
	description, err := e.device.resolve()
	if err == nil && !e.json {
		fmt.Fprintf(command.OutOrStdout(), "%s: %s\n", e.device.name, description)
	}
	return err
}

func (e *explainer) explainWorkloads(command *cobra.Command, patterns []string) error {
	if len(patterns) == 0 {
		return usagef("name a problem, such as 'matmul 1024x1024x1024', or a workload, such as 'train-mnist'")
	}
	if err := e.start(command); err != nil {
		return err
	}
	problems, err := workloadProblems(&e.device, e.policy, patterns)
	for i := 0; err == nil && i < len(problems); i++ {
		err = e.explain(command.Context(), command.OutOrStdout(), problems[i])
	}
	return err
}

func (e *explainer) explain(ctx context.Context, out io.Writer, p problem) error {
	return e.device.with(func(dev *tenon.Device) error {
		var calls []tenon.Call
		trace := func(policy policyFlags) error {
			return dev.Do(ctx, func(s *tenon.Scope) error {
				policy.apply(s, e.repeats)
				calls = distinct(p.calls(s))
				return nil
			})
		}
		err := trace(p.policy)
		nothingFits := errors.Is(err, tenon.ErrAlgorithm) && p.policy.maxWorkspace != 0
		if err != nil && !nothingFits {
			return err
		}
		if nothingFits { // The refusals are still worth seeing, and a run without the cap finds the calls.
			uncapped := p.policy
			uncapped.maxWorkspace = 0
			if err := trace(uncapped); err != nil {
				return err
			}
		}
		return errors.Join(err, dev.Do(ctx, func(s *tenon.Scope) error {
			p.policy.apply(s, e.repeats)
			for _, c := range calls {
				report := newExplanation(p.name, c, s.Explain(c, e.repeats))
				if nothingFits {
					report.Chosen = ""
				}
				if err := e.print(out, report); err != nil {
					return err
				}
			}
			return nil
		}))
	})
}

type explanation struct {
	Name       string      `json:"name"`
	Op         string      `json:"op"`
	Family     string      `json:"family"`
	Problem    string      `json:"problem"`
	Chosen     string      `json:"chosen"`
	Algorithms []candidate `json:"algorithms"`
}

type candidate struct {
	Name      string  `json:"name"`
	Seconds   float64 `json:"seconds,omitempty"`
	Workspace int     `json:"workspace"`
	Refusal   string  `json:"refusal,omitempty"`
}

func newExplanation(name string, c tenon.Call, candidates []tenon.Candidate) explanation {
	report := explanation{Name: name, Op: c.Op, Family: c.Family, Problem: c.Problem, Chosen: c.Algorithm}
	for _, found := range candidates {
		if found.Time == math.MaxInt64 {
			found.Time, found.Refusal = 0, "its workspace does not fit in memory"
		}
		report.Algorithms = append(report.Algorithms, candidate{found.Algorithm, found.Time.Seconds(), found.Workspace, found.Refusal})
	}
	return report
}

func (e *explainer) print(out io.Writer, report explanation) error {
	if e.json {
		return json.NewEncoder(out).Encode(report)
	}
	fmt.Fprintf(out, "\n%s: %s %s\n", report.Op, report.Family, report.Problem)
	table := newTable(out)
	fmt.Fprintln(table, "  algorithm\ttime\tworkspace")
	accepting := slices.DeleteFunc(slices.Clone(report.Algorithms), func(c candidate) bool { return c.Refusal != "" })
	for _, c := range accepting {
		mark, took := " ", "-"
		if c.Name == report.Chosen {
			mark = "*"
		}
		if c.Seconds > 0 {
			took = formatSeconds(c.Seconds)
		}
		fmt.Fprintf(table, "%s %s\t%s\t%s\n", mark, c.Name, took, backend.FormatBytes(c.Workspace))
	}
	for _, c := range report.Algorithms {
		if c.Refusal != "" {
			fmt.Fprintf(table, "  %s\trefuses: %s\n", c.Name, c.Refusal)
		}
	}
	return table.Flush()
}
