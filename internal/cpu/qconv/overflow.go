package qconv

import (
	"sync/atomic"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// An overflowFlag is where, in a call's workspace, any worker notes that a total did not fit in int32.
type overflowFlag int

func (f overflowFlag) in(call *backend.Call) *atomic.Bool {
	return (*atomic.Bool)(call.Workspace.Add(int(f)).Host())
}

// check notes a total that does not fit.
func (f overflowFlag) check(call *backend.Call, total int) {
	if total != int(int32(total)) {
		f.in(call).Store(true)
	}
}

// add returns a + b, and checks it.
func (f overflowFlag) add(call *backend.Call, a, b int32) int32 {
	f.check(call, int(a)+int(b))
	return a + b
}

func (f overflowFlag) err(call *backend.Call) error {
	if f.in(call).Load() {
		return op.ErrSumOverflow
	}
	return nil
}
