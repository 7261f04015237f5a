package blocks

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/op"
)

// gatherTileValues is about how many values a task widens.
const gatherTileValues = 4096

type gather struct {
	op.BlockGather
	panels
	parts    []storedPart
	tileRows int
	// For a half type, each worker widens a row in its own area, and narrow converts it.
	narrow               rowwise.Kernel
	threads, workerSpace int
}

func newGather(m *host.Machine, width int, d op.BlockGather) *gather {
	g := &gather{BlockGather: d, panels: panels{width}, tileRows: op.CeilDiv(gatherTileValues, d.W.Columns), threads: m.Threads}
	g.parts = g.panels.parts(d.W)
	if d.Type != op.Float32 {
		var worker space
		worker.take(4 * d.W.Columns)
		g.narrow, g.workerSpace = rowwise.Copy(m.ISA, op.Float32, 1, d.Type), int(worker)
	}
	return g
}

func (g *gather) plan() *backend.Plan {
	task, rows := host.Task(g.widenRows), int64(g.W.Rows())
	return &backend.Plan{
		Workspace: g.threads * g.workerSpace,
		Packing:   backend.BlockPacking(g.panels, g.W, op.GatherData),
		Run: func(s backend.Stream, call *backend.Call) error {
			for i := range g.Count {
				if index := g.index(call, i); index < 0 || index >= rows {
					return &op.IndexError{Family: op.FamilyGather, Index: index, Length: rows}
				}
			}
			host.For(s, op.CeilDiv(g.Count, g.tileRows), task, call, 0)
			return nil
		},
	}
}

func (g *gather) index(call *backend.Call, i int) int64 {
	if g.IndexType == op.Int32 {
		return int64(backend.Slice[int32](call.Args[op.GatherIndex], g.Count)[i])
	}
	return backend.Slice[int64](call.Args[op.GatherIndex], g.Count)[i]
}

func (g *gather) widenRows(call *backend.Call, _, worker, tile int) {
	columns := g.W.Columns
	for i := tile * g.tileRows; i < min((tile+1)*g.tileRows, g.Count); i++ {
		row, out := int(g.index(call, i)), call.Args[op.GatherOut].Add(i*columns*g.Type.Size())
		if g.Type == op.Float32 {
			g.widenRow(backend.Slice[float32](out, columns), call, row)
			continue
		}
		values := backend.Slice[float32](call.Workspace.Add(worker*g.workerSpace), columns)
		g.widenRow(values, call, row)
		g.narrow.Run(1, columns, rowwise.Of(values, 0), rowwise.Rows{First: out.Host()})
	}
}

func (g *gather) widenRow(values []float32, call *backend.Call, row int) {
	for i := range g.parts {
		if p := &g.parts[i]; row < p.firstRow+p.Rows {
			row -= p.firstRow
			start := call.Args[op.GatherData].Add(p.offset + row/g.width*p.panelBytes)
			p.layout.WidenRow(values, backend.Slice[byte](start, p.panelBytes), row%g.width)
			return
		}
	}
}
