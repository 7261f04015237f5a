package conv

import (
	"sort"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/sweep"
	"github.com/tenon/tenon/internal/op"
)

// A clippedPass is a forward pass that skips the taps which meet padding. With a wide dilation, those are most of them.
// It cuts the result into zones, and reads the source in place.
type clippedPass struct {
	*imagePass
	zones    []zone
	channels []int // the offset of each in a pixel
}

// A zone is a rectangle of each image of the result, whose pixels all meet the same taps.
type zone struct {
	schedule
	rows, cols                 sweep.Run
	firstTask                  int
	sourcePoints, targetPoints []int // the offsets of a tile's points
}

func planClipped(m *machine, d op.Conv) (*backend.Plan, error) {
	const mostZones, leastPoints = 1024, 24
	if d.Pass != op.ConvForward || d.Type.IsHalf() || d.Groups > 1 {
		return nil, backend.Refuse("needs a forward pass in float32 or float64, with one group")
	}
	rows, cols := sweep.Forward(&d.Window, 0, nil), sweep.Forward(&d.Window, 1, nil)
	zones, share := len(rows.Runs)*len(cols.Runs), usedShare(rows, d.Size[0])*usedShare(cols, d.Size[1])
	if share > 0.9 || zones > mostZones {
		return nil, backend.Refuse("needs a tenth of the taps to meet padding, in at most %d ways", mostZones)
	}
	p := newProblem(m, d, false)
	cp := &clippedPass{imagePass: newImagePass(p), channels: multiples(p.depth, p.size)}
	cp.layOutFilter()
	// A tile's sums and the pixels of one tap stay in the cache while the filter streams past.
	points := min(max(p.patchBytes/((d.InChannels+d.OutChannels)*p.size)/kernelRows, 8)*kernelRows, p.tilePoints)
	tasks, from := 0, p.source.steps(p.size)
	for _, row := range rows.Runs {
		for _, col := range cols.Runs {
			z := zone{rows: row, cols: col, firstTask: tasks}
			z.schedule = p.newSchedule(extent{d.N, row.Count, col.Count}, points, costModel{perPanel: 4, perPoint: 1})
			z.sourcePoints, z.targetPoints = offsets(z.tile, extent{from[0], from[1] * d.Stride[0], from[2] * d.Stride[1]}), offsets(z.tile, cp.steps)
			cp.zones, tasks = append(cp.zones, z), tasks+z.tasks()
		}
	}
	cp.sumRows = multiples(points, len(p.panels)*p.pitch)
	cp.sums = p.reserve(p.threads, points*len(p.panels)*p.pitch)
	plan := cp.filter.plan(tasks, cp.run)
	plan.Reluctant = d.InChannels < 32 || d.N*d.Out[0]*d.Out[1] < leastPoints*zones
	return plan, nil
}

// usedShare is the part of an axis's taps that lie within the source.
func usedShare(a sweep.Axis, taps int) float64 {
	used := 0
	for _, r := range a.Runs {
		used += r.Count * r.Taps
	}
	return float64(used) / float64(a.DstSize*taps)
}

func (cp *clippedPass) run(call *backend.Call, _, worker, task int) {
	z := &cp.zones[sort.Search(len(cp.zones), func(i int) bool { return cp.zones[i].firstTask > task })-1]
	t, first, end := z.task(task-z.firstTask, len(cp.panels))
	from, sums := cp.source.steps(cp.size), cp.sums.at(call, worker)
	corner := extent{t.origin[0], z.rows.Source + t.origin[1]*cp.Stride[0], z.cols.Source + t.origin[2]*cp.Stride[1]}.dot(from)
	points, sumStep := t.size.points(), len(cp.panels)*cp.pitch
	clear(bytesAt(sums, 0, points*sumStep))
	for row := range z.rows.Taps {
		for col := range z.cols.Taps {
			tap := (z.rows.FirstTap+row)*cp.Size[1] + z.cols.FirstTap + col
			pixels := unsafe.Add(call.Args[op.ConvX].Host(), corner+row*cp.Dilation[0]*from[1]+col*cp.Dilation[1]*from[2])
			for index := first; index < end; index++ {
				pr := product{
					rows: points, vectors: cp.panels[index].vectors, a: pixels, aRows: &z.sourcePoints[0], bStep: cp.pitch,
					c: unsafe.Add(sums, index*cp.pitch), cRows: &cp.sumRows[0], inRuns: cp.depth%termRun == 0,
				}
				pr.finish.addend = pr.c
				cp.sumBlocks(&pr, cp.channels, cp.filter.at(call, index*cp.panelBytes+tap*cp.depth*cp.pitch), cp.panelBytes)
			}
		}
	}
	last := &cp.panels[end-1]
	channels := panel{first: cp.panels[first].first, channels: last.first + last.channels - cp.panels[first].first}
	corner = extent{t.origin[0], z.rows.First + t.origin[1], z.cols.First + t.origin[2]}.dot(cp.steps)
	for point := 0; point < points; point += t.size[2] {
		cp.flush(call, &channels, unsafe.Add(sums, point*sumStep+first*cp.pitch), sumStep, t.size[2], corner+z.targetPoints[point], cp.steps[2])
	}
}
