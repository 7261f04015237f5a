// Ranks times a training step through package dist against the same step without it, and prints a line of JSON.
// The two take turns in the same processes, so without dist the ranks are separate programs that run at once.
//
//	mpirun -n 2 ranks -device cpu -threads 1 train-mnist
//	RANK=0 WORLD_SIZE=1 ranks -device cuda train-transformer
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/dist"
	"github.com/tenon/tenon/internal/workload"
	"github.com/tenon/tenon/nn"
)

var (
	device  = flag.String("device", "auto", "auto, cpu or cuda")
	threads = flag.Int("threads", 0, "threads of each rank on the CPU")
	length  = flag.Duration("time", 4*time.Second, "how long to measure")
	shard   = flag.Bool("shard", false, "shard the optimiser's state; the step is then not checked")
)

type result struct {
	Name          string  `json:"name"`
	Ranks         int     `json:"ranks"`
	Backend       string  `json:"backend"`
	Device        string  `json:"device"`
	GradientBytes int     `json:"gradient_bytes"`
	Collectives   int     `json:"collectives"` // in a step
	Seconds       float64 `json:"seconds"`
	SecondsAlone  float64 `json:"seconds_alone"`
	// Ratio is the median of the rounds' own. A round lasts until the slowest process has done its steps.
	Ratio float64 `json:"ratio"`
	// RatioToMean takes the mean of the separate processes' times instead. It is lower where the cores differ in speed.
	RatioToMean float64 `json:"ratio_to_mean"`
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func measure(s *tenon.Scope, w *dist.World, row workload.Workload) (result, error) {
	r := result{Name: row.Name, Ranks: w.Size(), Backend: w.Backend(), Device: w.Device().Description()}
	alone := row.Prepare(s)
	together := row.PrepareWrapped(s, func(model any, optimizer nn.Optimizer) nn.Optimizer {
		for _, p := range nn.Parameters(model) {
			r.GradientBytes += p.Len() * p.Type().Size()
		}
		return dist.NewDataParallel(s, w, model, optimizer, dist.ParallelOptions{Shard: *shard})
	})
	if r.GradientBytes == 0 {
		return r, fmt.Errorf("%s is not train-mnist or train-transformer", row.Name)
	}
	if !*shard { // All ranks have the same data, so the mean gradient is the reference's.
		if fault := together.Check(s).Fault; fault != nil {
			return r, fault
		}
	}
	for _, call := range together.Calls(s) {
		if call.Algorithm == "foreign" {
			r.Collectives++
		}
	}
	step := func(trial *workload.Trial, runs int) (slowest, mean float64) {
		w.Barrier(s)
		times := w.AllGather(s, s.Full(tenon.Float64, trial.Sample(s, runs).Seconds()/float64(runs)))
		return s.Item(s.Max(times)), s.Item(s.Mean(times))
	}
	const rounds, warmUp = 15, 3
	step(alone, warmUp)
	step(together, warmUp)
	first, _ := step(together, warmUp)
	runs := max(int(length.Seconds()/(2*rounds)/first), 1)
	var with, without, ratios, ratiosToMean [rounds]float64
	for i := range rounds {
		var mean float64
		with[i], _ = step(together, runs)
		without[i], mean = step(alone, runs)
		ratios[i], ratiosToMean[i] = without[i]/with[i], mean/with[i]
	}
	r.Seconds, r.SecondsAlone, r.Ratio, r.RatioToMean = median(with[:]), median(without[:]), median(ratios[:]), median(ratiosToMean[:])
	return r, nil
}

func run(ctx context.Context) (err error) {
	options := dist.Options{Device: *device}
	if *threads != 0 {
		options.DeviceOptions = []tenon.DeviceOption{tenon.WithThreads(*threads)}
	}
	w, err := dist.Init(ctx, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.Close()) }()
	rows, err := workload.Select(w.Device().Name(), flag.Args()...)
	if err != nil || len(rows) != 1 {
		return errors.Join(err, errors.New("name one workload: train-mnist or train-transformer"))
	}
	return w.Do(ctx, func(s *tenon.Scope) error {
		r, err := measure(s, w, rows[0])
		if err != nil || w.Rank() > 0 {
			return err
		}
		return json.NewEncoder(os.Stdout).Encode(r)
	})
}

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "ranks:", err)
		os.Exit(1)
	}
}
