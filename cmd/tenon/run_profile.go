package main

import (
	"context"
	"fmt"
	"io"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/atomicfile"
	"github.com/tenon/tenon/internal/workload"
	"github.com/tenon/tenon/onnx"
)

type stepReport struct {
	Node      string  `json:"node"`
	Operator  string  `json:"operator"`
	Seconds   float64 `json:"seconds"`
	Algorithm string  `json:"algorithm"`
	Problem   string  `json:"problem"` // of its last call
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
			reports = append(reports, stepReport{s.Node, s.Operator, s.Duration.Seconds(), workload.Algorithms(s.Calls), s.Calls[len(s.Calls)-1].Problem})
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
	return table.Flush()
}
