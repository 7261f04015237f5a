package main

import (
	"context"
	"os"
	"os/signal"
	"sync/atomic"
)

// stopTask, while it is set, is all that an interrupt does.
var stopTask atomic.Pointer[context.CancelFunc]

// interruptible returns the context of a task that an interrupt ends in place of the whole command. Call end when the task is over.
func interruptible(ctx context.Context) (task context.Context, end func()) {
	task, cancel := context.WithCancel(ctx)
	stopTask.Store(&cancel)
	return task, func() {
		stopTask.Store(nil)
		cancel()
	}
}

// interruptTask cancels the interruptible task, and reports whether there was one.
func interruptTask() bool {
	cancel := stopTask.Swap(nil)
	if cancel != nil {
		(*cancel)()
	}
	return cancel != nil
}

// untilInterrupt returns a context that an interrupt cancels, unless a task takes it. One more then ends the process at once.
func untilInterrupt() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	go func() {
		defer cancel()
		defer signal.Stop(interrupts)
		for range interrupts {
			if !interruptTask() {
				return
			}
		}
	}()
	return ctx
}
