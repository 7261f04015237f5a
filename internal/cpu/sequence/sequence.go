// Package sequence runs scans, sorts, rotary embeddings and multinomial draws on the CPU.
package sequence

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// Register adds the algorithms for op.Scan, op.Sort, op.Rotary and op.Multinomial.
func Register(m *host.Machine) {
	register(m, "serial", planScan)
	register(m, "radix", planSort)
	register(m, "rows", planRotary)
	register(m, "bisection", planMultinomial)
}

func register[D op.Desc](m *host.Machine, name string, plan func(*host.Machine, D) *backend.Plan) {
	var zero D
	m.Register(zero.Family(), backend.For(name, func(d D) (*backend.Plan, error) { return plan(m, d), nil }))
}

// tileElements is some microseconds of work.
const tileElements = 16 << 10

// planTiles returns a plan that runs tiles in parallel, each with scratch memory of so many bytes to itself.
func planTiles(m *host.Machine, tiles, scratchBytes int, run func(call *backend.Call, scratch backend.Ptr, tile int)) *backend.Plan {
	const cacheLine = 64
	scratchBytes = op.RoundUp(scratchBytes, cacheLine)
	task := func(call *backend.Call, _, worker, tile int) {
		run(call, call.Workspace.Add(worker*scratchBytes), tile)
	}
	return &backend.Plan{Workspace: min(tiles, m.Threads) * scratchBytes, Run: func(s backend.Stream, call *backend.Call) error {
		host.For(s, tiles, task, call, 0)
		return nil
	}}
}
