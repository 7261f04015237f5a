package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/diskcache"
	"github.com/tenon/tenon/internal/hook"
	"github.com/tenon/tenon/internal/textfile"
)

type tuner struct {
	device  deviceFlags
	policy  policyFlags
	mode    *choice[tenon.Tuning]
	repeats int
	file    string
}

func tuneCommand() *cobra.Command {
	var t tuner
	command := &cobra.Command{
		Use:   "tune [WORKLOAD...]",
		Short: "Time the algorithms for some problems, and keep the winners on disk",
		Long: `Time the algorithms for some problems, and keep the winners on disk.

A program that later makes the same calls with TENON_TUNE=timed times nothing. It
needs the same device, threads, workspace cap and cache folder (TENON_CACHE).

A problem is one of the forms below, or a pattern for workloads of 'tenon bench'.
A file holds one a line, as it would follow 'tenon tune', and # starts a comment.`,
		Example: `  tenon tune matmul 128x1536x384 --transpose b --bias --constant
  tenon tune 'conv-*' train-mnist --mode exhaustive
  tenon tune --file problems.txt`,
		Args: cobra.ArbitraryArgs,
		RunE: func(command *cobra.Command, patterns []string) error {
			if len(patterns) == 0 && t.file == "" {
				return usagef("name a problem, such as 'matmul 1024x1024x1024', a workload ('*' for all), or a --file")
			}
			return t.run(command, nil, patterns)
		},
	}
	flags := command.PersistentFlags()
	t.device.register(flags)
	t.policy.register(flags)
	t.mode = choiceFlag(flags, "mode", "timed", "time the ten likeliest algorithms, or all", map[string]tenon.Tuning{
		"timed": tenon.Timed, "exhaustive": tenon.Exhaustive,
	})
	flags.IntVar(&t.repeats, "repeats", 5, "how often to time each algorithm")
	command.Flags().StringVar(&t.file, "file", "", "read problems from a file, or from the input for -")
	command.AddCommand(formCommands("tune", &t.policy, func(command *cobra.Command, p problem) error {
		return t.run(command, []problem{p}, nil)
	})...)
	return command
}

func (t *tuner) run(command *cobra.Command, problems []problem, patterns []string) error {
	if t.repeats < 1 {
		return usagef("--repeats must be at least 1, not %d", t.repeats)
	}
	t.device.tuning = t.mode.value().String()
	description, err := t.device.resolve()
	if err == nil && len(patterns) > 0 {
		problems, err = workloadProblems(&t.device, t.policy, patterns)
	}
	if err == nil && t.file != "" {
		var listed []problem
		listed, err = t.readProblems(command.InOrStdin())
		problems = append(problems, listed...)
	}
	if err != nil {
		return err
	}
	folder, err := writableCache()
	if err != nil {
		return fmt.Errorf("the cache cannot be written, so tuning would be lost: %w", err)
	}
	out := command.OutOrStdout()
	fmt.Fprintf(out, "%s: %s\ncache: %s\n", t.device.name, description, folder)
	var failures []error
	for _, p := range problems {
		err := t.device.do(command.Context(), func(s *tenon.Scope) error { return t.tune(s, out, p) })
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", p.name, err))
		}
		if command.Context().Err() != nil {
			break
		}
	}
	return errors.Join(failures...)
}

func (t *tuner) tune(s *tenon.Scope, out io.Writer, p problem) error {
	p.policy.apply(s, t.repeats)
	calls := distinct(p.calls(s))
	if hook.Timings(s.Device()) > 0 {
		fmt.Fprintf(out, "\n%s: timed\n", p.name)
	} else {
		fmt.Fprintf(out, "\n%s: nothing left to time\n", p.name)
	}
	table := newTable(out)
	for _, c := range calls {
		fmt.Fprintf(table, "  %s\t%s %s\n", c.Algorithm, c.Family, c.Problem)
	}
	return table.Flush()
}

// writableCache tries the folder of timings, as the tuner itself ignores a write that fails.
func writableCache() (folder string, err error) {
	if diskcache.Root() == "" {
		return "", diskcache.ErrOff
	}
	folder = filepath.Join(diskcache.Root(), "tuning")
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return "", err
	}
	probe, err := os.CreateTemp(folder, "probe")
	if err != nil {
		return "", err
	}
	_, err = probe.WriteString("A full disk still takes an empty file.")
	return folder, errors.Join(err, probe.Close(), os.Remove(probe.Name()))
}

// readProblems parses the whole file, so that a mistake in it is found before anything is timed.
func (t *tuner) readProblems(in io.Reader) (problems []problem, err error) {
	var content []byte
	if t.file == "-" {
		content, err = io.ReadAll(in)
	} else {
		content, err = os.ReadFile(t.file)
	}
	if err != nil {
		return nil, err
	}
	for i, line := range strings.Split(textfile.Decode(content), "\n") {
		line, _, _ = strings.Cut(line, "#")
		place := fmt.Sprintf("%s:%d", t.file, i+1)
		found, err := t.parseLine(line)
		if err != nil {
			return nil, usagef("%s: %w", place, err)
		}
		for _, p := range found {
			p.name = place + ": " + p.name
			problems = append(problems, p)
		}
	}
	if len(problems) == 0 {
		return nil, usagef("%s holds no problem", t.file)
	}
	return problems, nil
}

func (t *tuner) parseLine(line string) (problems []problem, err error) {
	words := strings.Fields(line)
	if len(words) == 0 {
		return nil, nil
	}
	for i, word := range words {
		words[i] = strings.Trim(word, `'"`) // as a shell would
	}
	policy := t.policy
	parser := &cobra.Command{
		Args: cobra.MinimumNArgs(1), SilenceErrors: true, SilenceUsage: true,
		RunE: func(_ *cobra.Command, patterns []string) (err error) {
			problems, err = workloadProblems(&t.device, policy, patterns)
			return err
		},
	}
	policy.register(parser.PersistentFlags())
	parser.AddCommand(formCommands("tune", &policy, func(_ *cobra.Command, p problem) error {
		problems = append(problems, p)
		return nil
	})...)
	parser.SetOut(io.Discard)
	parser.SetArgs(words)
	if err = parser.Execute(); err == nil && len(problems) == 0 {
		err = fmt.Errorf("%q is not a problem", strings.TrimSpace(line))
	}
	return problems, err
}
