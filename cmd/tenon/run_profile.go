package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/atomicfile"
	"github.com/tenon/tenon/internal/workload"
	"github.com/tenon/tenon/onnx"
)

type stepReport struct {
	Node      string   `json:"node"`
	Operator  string   `json:"operator"`
	Seconds   float64  `json:"seconds"`
	Algorithm string   `json:"algorithm"`
	Problem   string   `json:"problem"` // of its last call
	Notes     []string `json:"notes,omitempty"`
}

// takeProfile also writes the trace. It keeps each step's best time of a few runs, as one alone is noisy.
func (m *modelRun) takeProfile(ctx context.Context, model *onnx.Model, inputs map[string]tenon.Array) (reports []stepReport, err error) {
	const runs = 3
	for run := 0; run < runs && (m.profile || m.trace != ""); run++ {
		steps, err := model.Profile(ctx, inputs)
		if err != nil {
			return nil, err
		}
		earlier := reports
		reports = nil
		for i, s := range steps {
			reports = append(reports, stepReport{s.Node, s.Operator, s.Duration.Seconds(), workload.Algorithms(s.Calls), s.Calls[len(s.Calls)-1].Problem, s.Notes})
			if len(earlier) == len(steps) {
				reports[i].Seconds = min(reports[i].Seconds, earlier[i].Seconds)
			}
		}
	}
	if m.trace != "" {
		err = writeTrace(m.trace, reports)
	}
	if !m.profile {
		reports = nil
	}
	return reports, err
}

// writeTrace writes Chrome's trace events, whose times are in microseconds.
func writeTrace(path string, steps []stepReport) error {
	events, at := []map[string]any{}, 0.0
	for _, s := range steps {
		events = append(events, map[string]any{"name": s.Operator, "ph": "X", "pid": 1, "tid": 1, "ts": at, "dur": s.Seconds * 1e6, "args": s})
		at += s.Seconds * 1e6
	}
	return atomicfile.WriteJSON(path, map[string]any{"traceEvents": events})
}

func printProfile(out io.Writer, steps []stepReport) error {
	if len(steps) == 0 {
		return nil
	}
	table, total := newTable(out), 0.0
	for _, s := range steps {
		total += s.Seconds
	}
	fmt.Fprintln(table, "time\tshare\toperator\talgorithm\tnode")
	for _, s := range steps {
		fmt.Fprintf(table, "%s\t%.1f%%\t%s\t%s\t%s\n", formatSeconds(s.Seconds), 100*s.Seconds/total, s.Operator, s.Algorithm, s.Node)
	}
	fmt.Fprintf(table, "%s in %d steps, each with a wait\n\n", formatSeconds(total), len(steps))
	printNotes(table, steps)
	return table.Flush()
}

// printNotes lists each reason why a fusion or a kernel was not used, with the steps that it concerns, the slowest first.
func printNotes(table io.Writer, steps []stepReport) {
	type reason struct {
		text, first string
		steps       int
		seconds     float64
	}
	var reasons []reason
	for _, s := range steps {
		for _, note := range s.Notes {
			i := slices.IndexFunc(reasons, func(r reason) bool { return r.text == note })
			if i < 0 {
				i, reasons = len(reasons), append(reasons, reason{text: note, first: s.Node})
			}
			reasons[i].steps, reasons[i].seconds = reasons[i].steps+1, reasons[i].seconds+s.Seconds
		}
	}
	if len(reasons) == 0 {
		return
	}
	slices.SortStableFunc(reasons, func(a, b reason) int { return cmp.Compare(b.seconds, a.seconds) })
	fmt.Fprintln(table, "time\tsteps\twhat was not used, and why")
	for _, r := range reasons {
		fmt.Fprintf(table, "%s\t%d\t%s (first at %q)\n", formatSeconds(r.seconds), r.steps, r.text, r.first)
	}
	fmt.Fprintln(table)
}

// printDeclined lists the places where a rewrite at load found its pattern, but left the nodes.
func printDeclined(out io.Writer, rewrites []rewriteReport) {
	for _, rewrite := range rewrites {
		for _, refusal := range rewrite.Declined {
			fmt.Fprintf(out, "at load, %q declined %d times: %s (first at %q)\n", rewrite.Name, refusal.Count, refusal.Reason, refusal.First)
		}
	}
}
