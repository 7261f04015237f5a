package mpi

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// keepSignalHandlers notes the handlers of the standard signals, and returns a function that puts them back. MPI and
// the libraries that it loads install their own, which would turn Go's panics into crashes and hide signals from os/signal.
func keepSignalHandlers() (restore func()) {
	const maskBytes = 8
	var actions [32][8]uint64 // The kernel's struct sigaction is smaller than each.
	for signal := 1; signal < len(actions); signal++ {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), 0, uintptr(unsafe.Pointer(&actions[signal])), maskBytes, 0, 0)
	}
	return func() {
		for signal := 1; signal < len(actions); signal++ { // It fails for the two signals that have no handler.
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&actions[signal])), 0, maskBytes, 0, 0)
		}
	}
}

// rest gives up the processor for some time, or only to threads that are waiting if that is 0. Go's timers are too coarse for this.
func rest(length time.Duration) {
	if length == 0 {
		_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		return
	}
	spec := unix.NsecToTimespec(length.Nanoseconds())
	_ = unix.Nanosleep(&spec, nil)
}
