// Package dist trains a model on many GPUs or hosts, with one process, called a rank, for each device.
//
// [Init] reads the rank's place from the variables of torchrun, Slurm, Open MPI or MPICH. GPUs then communicate
// through NCCL, and CPUs through MPI; both are loaded at run time. With no launcher the world has one rank and loads
// nothing, so the same program runs everywhere.
//
// All ranks must call the same collectives in the same order, each from one Do at a time. Every call is compared
// among the ranks, in a replay too, so one that differs is an error and not a wrong sum. No wait lasts longer than
// [Options.Timeout]. Like an operator, a collective panics with a [*tenon.Error], which the Do returns.
package dist

import (
	"fmt"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/dist/collective"
)

// The ways in which other ranks can make a call fail, for [errors.Is].
var (
	// ErrMismatch says that the ranks made different calls, or that one left early. Every later collective fails too.
	ErrMismatch = collective.ErrMismatch
	// ErrLost says that a rank did not answer in time, or that its connection broke. Every later collective fails too.
	ErrLost = collective.ErrLost
	// ErrPeer passes on another rank's own error. [World.Err] says whether the ranks can go on.
	ErrPeer = collective.ErrPeer
)

// fail ends the Do, as a misused operator does.
func fail(name string, kind error, format string, args ...any) {
	panic(&tenon.Error{Op: "dist." + name, Kind: kind, Err: fmt.Errorf(format, args...)})
}
