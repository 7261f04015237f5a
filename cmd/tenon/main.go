// Tenon runs models and benchmarks, inspects files and devices, and explains and tunes algorithms.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tenon/tenon"
)

const (
	exitFailure     = 1
	exitUsage       = 2
	exitInterrupted = 130
)

func main() {
	os.Exit(run(untilInterrupt(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// run carries out one command line, and returns its exit code.
func run(ctx context.Context, args []string, in io.Reader, out, errOut io.Writer) int {
	root := &cobra.Command{
		Use:   "tenon",
		Short: "Run models and benchmarks, inspect files and devices, and explain and tune algorithms",
		Long: `Run models and benchmarks, inspect files and devices, and explain and tune algorithms.

The exit code is 0 on success, 1 after a failure or a wrong result, and 2 for a
command line or a problem that makes no sense.`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(chatCommand(), generateCommand(), runCommand(), inspectCommand(), infoCommand(), benchCommand(), explainCommand(), tuneCommand())
	root.SetArgs(append([]string{}, args...)) // With nil, cobra would read os.Args.
	root.SetIn(in)
	root.SetOut(out)
	root.SetErr(errOut)
	parsed := false
	root.PersistentPreRun = func(*cobra.Command, []string) { parsed = true }

	command, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, context.Canceled):
		fmt.Fprintln(errOut, "tenon: interrupted")
		return exitInterrupted
	case !parsed || isUsage(err):
		fmt.Fprintf(errOut, "%s\nRun '%s --help' for usage.\n", message(err), command.CommandPath())
		return exitUsage
	}
	fmt.Fprintln(errOut, message(err))
	return exitFailure
}

// sourcePlace matches the line of this command's source that the library's errors give.
var sourcePlace = regexp.MustCompile(` \(at \w+\.go:\d+\)`)

// message names the command once, though the library's errors name it too.
func message(err error) string {
	return "tenon: " + sourcePlace.ReplaceAllString(strings.ReplaceAll(err.Error(), "tenon: ", ""), "")
}

// A usageError is a mistake in what the user asked for.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func isUsage(err error) bool {
	return errors.As(err, new(usageError)) || errors.Is(err, tenon.ErrArgument) ||
		errors.Is(err, tenon.ErrShape) || errors.Is(err, tenon.ErrType) || errors.Is(err, tenon.ErrGradient)
}
