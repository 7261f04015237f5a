package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tenon/tenon"
)

// A problem is work to explain or to tune.
type problem struct {
	name   string
	policy policyFlags
	// calls does the work once, and returns the plans that ran.
	calls func(*tenon.Scope) []tenon.Call
}

// policyFlags holds the parts of a policy that change a problem, or the plans that can serve it.
type policyFlags struct {
	tf32, nondeterministic bool
	maxWorkspace           workspaceCap
}

// register keeps the present values as the defaults.
func (f *policyFlags) register(flags *pflag.FlagSet) {
	flags.BoolVar(&f.tf32, "tf32", f.tf32, "let a GPU round float32 inputs to TF32")
	flags.BoolVar(&f.nondeterministic, "nondeterministic", f.nondeterministic, "allow sums whose order changes from run to run")
	flags.Var(&f.maxWorkspace, "max-workspace", "cap an operator's scratch memory, as in 0 or 64MiB (default: no cap)")
}

func (f policyFlags) apply(s *tenon.Scope, repeats int) {
	p := s.Policy()
	p.TF32, p.Nondeterministic, p.MaxWorkspace, p.Repeats = f.tf32, f.nondeterministic, int(f.maxWorkspace), repeats
	s.SetPolicy(p)
}

// distinct drops the calls that repeat an earlier one.
func distinct(calls []tenon.Call) (first []tenon.Call) {
	for _, c := range calls {
		if !slices.Contains(first, c) {
			first = append(first, c)
		}
	}
	return first
}

// A form is a way to spell the problems of one operator.
type form struct {
	name, shape, short string
	examples           []string
	// ranks lists how many sizes the shape may have. Empty allows any number.
	ranks []int
	// define adds the form's flags, and returns what builds a call from their values.
	define func(*pflag.FlagSet) builder
}

// A builder makes the operands for a shape, and returns the call.
type builder func(o operands, shape []int) (call func() *tenon.Tensor)

// operands makes a problem's tensors. They hold zeros, as timing has scratch memory of its own.
type operands struct {
	*tenon.Scope
	backward bool
}

// trainable returns x as a parameter, if gradients are wanted.
func (o operands) trainable(x *tenon.Tensor) *tenon.Tensor {
	if o.backward {
		return o.Parameter(x)
	}
	return x
}

func (o operands) input(t tenon.DType, shape ...int) *tenon.Tensor {
	return o.trainable(o.Zeros(t, shape...))
}

// weight returns w as a constant, which is packed once and gets no gradient, or else as trainable.
func (o operands) weight(w *tenon.Tensor, constant bool) *tenon.Tensor {
	if constant {
		return o.Keep(w)
	}
	return o.trainable(w)
}

// formCommands returns a subcommand for each form, which hands its problem to take.
func formCommands(parent string, policy *policyFlags, take func(*cobra.Command, problem) error) (commands []*cobra.Command) {
	for _, f := range forms {
		prefix := "  tenon " + parent + " " + f.name + " "
		command := &cobra.Command{
			Use: f.name + " " + f.shape, Short: f.short,
			Example: prefix + strings.Join(f.examples, "\n"+prefix),
		}
		build := f.define(command.Flags())
		backward := command.Flags().Bool("backward", false, "include the problems of the gradients, as in training")
		command.RunE = func(command *cobra.Command, args []string) error {
			var shape sizes
			if len(args) != 1 || shape.Set(args[0]) != nil || len(f.ranks) > 0 && !slices.Contains(f.ranks, len(shape)) {
				return usagef("%s takes one shape, %s, not %q; for example: %[1]s %[4]s", f.name, f.shape, strings.Join(args, " "), f.examples[0])
			}
			if slices.Min(shape) < 1 {
				return usagef("the sizes must be positive, not %s", args[0])
			}
			return take(command, problem{name: f.name + " " + args[0], policy: *policy, calls: func(s *tenon.Scope) []tenon.Call {
				call := build(operands{s, *backward}, shape)
				return s.Trace(func() {
					if y := call(); *backward {
						s.BackwardFrom(y, s.Detach(y))
					}
				})
			}})
		}
		commands = append(commands, command)
	}
	return commands
}

// workloadProblems returns the workloads of a resolved device that match the patterns.
func workloadProblems(device *deviceFlags, policy policyFlags, patterns []string) (problems []problem, err error) {
	rows, err := device.workloads(patterns)
	for _, w := range rows {
		problems = append(problems, problem{name: w.Name, policy: policy, calls: func(s *tenon.Scope) []tenon.Call {
			trial := w.Prepare(s)
			trial.Calls(s) // A gradient that accumulates overwrites the first time.
			return trial.Calls(s)
		}})
	}
	return problems, err
}
