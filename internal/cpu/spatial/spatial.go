// Package spatial runs op.Pad, op.Resample, op.GridSample and op.Scatter on the CPU.
package spatial

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// Register adds the algorithms of the four families.
func Register(m *host.Machine) {
	m.Register(op.FamilyPad, algorithm(m, "rows", planPad))
	m.Register(op.FamilyResample, algorithm(m, "separable", planResample))
	m.Register(op.FamilyGridSample, algorithm(m, "direct", planGridSample))
	m.Register(op.FamilyScatter, algorithm(m, "in-order", planScatter))
}

func algorithm[D op.Desc](m *host.Machine, name string, plan func(*host.Machine, D) *backend.Plan) backend.Algorithm {
	return backend.For(name, func(d D) (*backend.Plan, error) { return plan(m, d), nil })
}

const (
	// tileElements is some microseconds of work. Tiles shrink to leastTileElements to give every thread one.
	tileElements, leastTileElements = 32 << 10, 8 << 10
	cacheLine                       = 64
)

// tiled returns a plan that shares tiles among the workers.
func tiled(tiles, workspace int, task host.Task) *backend.Plan {
	return &backend.Plan{Workspace: workspace, Run: func(s backend.Stream, call *backend.Call) error {
		host.For(s, tiles, task, call, 0)
		return nil
	}}
}

// bySize picks the version of a function for elements of 1, 2, 4 or 8 bytes.
func bySize[F any](t op.DType, one, two, four, eight F) F {
	return map[int]F{1: one, 2: two, 4: four, 8: eight}[t.Size()]
}

type float interface{ float32 | float64 }

func pointerTo[T any](s []T, i int) unsafe.Pointer { return unsafe.Pointer(&s[i]) }
