package main

import (
	"context"

	"github.com/spf13/pflag"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/workload"
)

// deviceFlags says which device to open, and how.
type deviceFlags struct {
	name    string
	threads int
	tuning  string // empty for TENON_TUNE's
}

func (f *deviceFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.name, "device", "auto", "auto, cpu, cuda or cuda:N")
	flags.IntVar(&f.threads, "threads", 0, "CPU threads for each operator (default: every core that the process may use)")
}

func (f *deviceFlags) registerTuning(flags *pflag.FlagSet) {
	flags.StringVar(&f.tuning, "tune", "", "choose algorithms by `mode`: heuristic, timed or exhaustive (default: TENON_TUNE, or heuristic)")
}

// with opens the device for the length of fn.
func (f *deviceFlags) with(fn func(*tenon.Device) error) error {
	options := []tenon.DeviceOption{tenon.WithThreads(f.threads)}
	if f.tuning != "" {
		var policy tenon.Policy
		if err := policy.Tuning.UnmarshalText([]byte(f.tuning)); err != nil {
			return usageError{err}
		}
		options = append(options, tenon.WithPolicy(policy))
	}
	dev, err := tenon.Open(f.name, options...)
	if err != nil {
		return err
	}
	defer func() { _ = dev.Close() }() // Every scope has ended, and reported its own errors.
	return fn(dev)
}

// do runs fn on a device of its own, so that all that it keeps is freed afterwards.
func (f *deviceFlags) do(ctx context.Context, fn func(*tenon.Scope) error) error {
	return f.with(func(dev *tenon.Device) error { return dev.Do(ctx, fn) })
}

// resolve replaces the device's name by that of the one that opens, and describes it.
func (f *deviceFlags) resolve() (description string, err error) {
	err = f.with(func(dev *tenon.Device) error {
		f.name, description = dev.Name(), dev.Description()
		return nil
	})
	return description, err
}

// workloads returns the rows of a resolved device that match the patterns.
func (f *deviceFlags) workloads(patterns []string) ([]workload.Workload, error) {
	rows, err := workload.Select(f.name, patterns...)
	if err != nil {
		return nil, usageError{err}
	}
	return rows, nil
}
