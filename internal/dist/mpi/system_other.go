//go:build !linux

package mpi

import "time"

// MPI is loaded on Linux only.

func keepSignalHandlers() (restore func()) { return func() {} }

func rest(length time.Duration) { time.Sleep(length) }
