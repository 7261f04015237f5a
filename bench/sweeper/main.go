// Sweeper is tenon's side of bench/sweep.py.
//
// It prints the shapes as one line of JSON, and then answers each line of input. A number
// prepares and checks the shape at that position, and an empty line measures it.
package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/workload"
)

var (
	device  = flag.String("device", "cpu", "cpu or cuda")
	count   = flag.Int("count", 300, "how many shapes to draw")
	seed    = flag.Uint64("seed", 1, "which shapes to draw")
	length  = flag.Duration("time", 20*time.Millisecond, "how long to measure")
	explain = flag.Bool("explain", false, "time every algorithm while preparing a shape")

	requests = bufio.NewScanner(os.Stdin)
	answers  = json.NewEncoder(os.Stdout)
)

type object = map[string]any

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	dev, err := tenon.Open(*device)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	shapes := workload.Sweep(*device, max(*count, 0), *seed)
	var listed []object
	for _, w := range shapes {
		listed = append(listed, object{"name": w.Name, "work": w.Problem.String(), "problem": w.Problem})
	}
	err = answers.Encode(object{"hardware": dev.Description(), "shapes": listed})
	for requests.Scan(); err == nil && requests.Text() != ""; {
		at, wrong := strconv.Atoi(requests.Text())
		if wrong != nil || at < 0 || at >= len(shapes) {
			return fmt.Errorf("%q is not the position of a shape", requests.Text())
		}
		err = dev.Do(context.Background(), func(s *tenon.Scope) error { return serve(s, shapes[at]) })
	}
	return err
}

// serve answers until the input ends, or names another shape.
func serve(s *tenon.Scope, w workload.Workload) error {
	trial := w.Prepare(s)
	defer trial.Free()
	accuracy := trial.Check(s)
	if accuracy.Fault != nil {
		return fmt.Errorf("%v: wrong result: %w", w.Problem, accuracy.Fault)
	}
	calls, times := trial.Calls(s), object{}
	if *explain {
		if err := measureEach(s, w, calls[0], times); err != nil {
			return err
		}
	}
	err := answers.Encode(object{"algorithm": workload.Algorithms(calls), "error": accuracy.Error, "algorithms": times})
	for err == nil && requests.Scan() && requests.Text() == "" {
		err = answers.Encode(object{"seconds": trial.Measure(s, *length)})
	}
	return err
}

// measureEach checks and times a shape with each algorithm that comes near the fastest.
func measureEach(s *tenon.Scope, w workload.Workload, call tenon.Call, times object) (err error) {
	const near, launch = 4, 20 * time.Microsecond
	candidates := slices.DeleteFunc(s.Explain(call, 3), func(c tenon.Candidate) bool { return c.Refusal != "" })
	fastest := slices.MinFunc(candidates, func(a, b tenon.Candidate) int { return cmp.Compare(a.Time, b.Time) })
	for _, c := range candidates {
		if times[c.Algorithm] = c.Time.Seconds(); c.Time > near*fastest.Time+launch {
			continue
		}
		s.Nested(func(s *tenon.Scope) {
			s.SetPolicy(tenon.Policy{Algorithms: map[string]string{call.Family: c.Algorithm}})
			trial := w.Prepare(s)
			defer trial.Free()
			if fault := trial.Check(s).Fault; fault != nil {
				err = errors.Join(err, fmt.Errorf("%v: wrong result from %s: %w", w.Problem, c.Algorithm, fault))
			}
			times[c.Algorithm] = trial.Measure(s, *length)
		})
	}
	return err
}
