package integer

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

const cacheLine = 64

// reserver returns a function that adds room to a worker's memory, whose size is at total, and returns its offset.
func reserver(total *int) func(bytes int) int {
	return func(bytes int) (at int) {
		at = *total
		*total += op.RoundUp(bytes, cacheLine)
		return at
	}
}

// planTasks returns a plan that gives each worker so much memory. That starts with an int for isNewBand.
func planTasks(tasks, threads, scratchBytes int, task host.Task) *backend.Plan {
	return &backend.Plan{Workspace: threads * scratchBytes, Run: func(s backend.Stream, call *backend.Call) error {
		for worker := range threads {
			*(*int)(call.Workspace.Add(worker * scratchBytes).Host()) = -1
		}
		if threads > 1 {
			host.For(s, tasks, task, call, 0)
			return nil
		}
		for i := range tasks {
			task(call, 0, 0, i)
		}
		return nil
	}}
}

// isNewBand reports whether a worker's last task had another band, so that its memory must be prepared for this one.
func isNewBand(memory backend.Ptr, band int) bool {
	last := (*int)(memory.Host())
	isNew := *last != band
	*last = band
	return isNew
}
