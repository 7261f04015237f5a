package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"time"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/workload"
	"github.com/tenon/tenon/onnx"
)

// A pacedRun times a model whenever another program asks, so that the two can take turns.
type pacedRun struct {
	length   time.Duration
	onDevice bool
	callers  int
}

// serve answers each line of input with the median seconds of a run.
func (p pacedRun) serve(ctx context.Context, in io.Reader, out io.Writer, dev *tenon.Device, model *onnx.Model, inputs map[string]tenon.Array) error {
	answer := func(measure func() (float64, error)) error {
		for requests := bufio.NewScanner(in); requests.Scan(); {
			seconds, err := measure()
			if err != nil {
				return err
			}
			if err := json.NewEncoder(out).Encode(map[string]float64{"seconds": seconds}); err != nil {
				return err
			}
		}
		return nil
	}
	if p.onDevice {
		return dev.Do(ctx, func(s *tenon.Scope) error {
			trial := workload.Forward(s, model, inputs)
			return answer(func() (float64, error) { return trial.Measure(s, p.length), nil })
		})
	}
	return answer(func() (float64, error) {
		return workload.MeasureCalls(p.callers, p.length, func() error {
			_, err := model.Run(ctx, inputs)
			return err
		})
	})
}
