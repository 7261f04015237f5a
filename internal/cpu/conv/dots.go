package conv

import (
	"fmt"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A dotPass serves a target with too few channels to fill a vector. Its lanes
// hold channels of the source, and are added together at the end.
type dotPass struct {
	*imagePass
	rowBytes int // in the packed filter, of a target channel's tap
	laneSums region
	laneRows []int
}

func planDots(m *machine, d op.Conv) (*backend.Plan, error) {
	const mostChannels = 8
	p := newProblem(m, d, false)
	p.kernels = chooseKernels(m.ISA, d.Type.Wide(), p.depth)
	p.lanes, p.pitch = p.kernels.vectorBytes/p.sumSize, p.target.channels*p.sumSize
	switch {
	case d.Pass == op.ConvFilterGrad || d.Groups != 1:
		return nil, backend.Refuse("needs one group, and has no filter gradient")
	case p.target.channels > mostChannels || p.depth < p.lanes:
		return nil, backend.Refuse("needs to make at most %d channels, from at least %d", mostChannels, p.lanes)
	}
	p.panels = []panel{{channels: p.target.channels, vectors: p.target.channels, sources: p.depth}}
	dp := &dotPass{imagePass: newImagePass(p), rowBytes: op.RoundUp(p.depth, p.lanes) * p.sumSize}
	dp.layOutFilter()
	dp.cut(dp.rowBytes, p.kernels.vectorBytes, p.depth%p.lanes == 0)
	points := dp.tile.points()
	dp.sums = p.reserve(p.threads, points*p.pitch)
	dp.laneSums, dp.laneRows = p.reserve(p.threads, points*p.kernels.vectorBytes), multiples(points, p.kernels.vectorBytes)

	// A step loads twice as much as planIndirect's, and adding a vector's lanes takes about three steps for each.
	plan, terms := dp.filter.plan(dp.tasks(), dp.run), p.Taps()*p.depth/len(dp.phases)
	plan.Reluctant = p.target.channels*(3*terms/(2*p.lanes)+3*p.lanes) > terms
	return plan, nil
}

// layOutFilter gives a row of source channels to each phase, target channel and tap, in that order.
func (dp *dotPass) layOutFilter() {
	var rows []move
	var taps []int
	for i := range dp.phases {
		ph := &dp.phases[i]
		ph.firstRow = len(rows)
		for channel := range dp.target.channels {
			for _, row := range ph.rows.taps {
				for _, col := range ph.cols.taps {
					taps = append(taps, row*dp.Size[1]+col)
					rows = append(rows, move{len(rows) * dp.rowBytes, dp.tapOffset(row, col) + channel*dp.targetStride})
				}
			}
		}
	}
	across, all := *dp.problem, &panel{channels: dp.depth}
	across.pitch, across.targetStride = dp.rowBytes, dp.depthStride
	format := fmt.Sprint("dots of ", dp.rowBytes, " bytes, taps ", taps)
	dp.filter = dp.newPackedFilter(format, max(len(rows), 1)*dp.rowBytes, op.CeilDiv(len(rows), packRows), func(task int) filterPart {
		return filterPart{problem: &across, panel: all, moves: block(rows, task)}
	})
	dp.filter.lacksTaps = len(rows) < dp.target.channels*dp.Taps()
}

func (dp *dotPass) run(call *backend.Call, _, worker, task int) {
	t := dp.at(task)
	patch, sums := dp.patch.load(call, worker, &t, 0, dp.depth), dp.sums.at(call, worker)
	for i := range dp.phases {
		ph := &dp.phases[i]
		points, step := ph.clip(&t).points(), dp.kernels.vectorBytes
		for channel := 0; channel < dp.target.channels && points > 0; channel++ {
			pr := product{
				rows: points, vectors: 1, depth: len(ph.depth), a: patch, aRows: &ph.patchPoints[0], aDepth: unsafe.SliceData(ph.depth),
				b: patch, bStep: step, c: dp.laneSums.at(call, worker), cRows: &dp.laneRows[0],
			}
			if pr.depth > 0 {
				pr.b = dp.filter.at(call, ph.firstRow*dp.rowBytes+channel*pr.depth*step)
			}
			dp.multiply(dp.kernels.lanewise, &pr)
			if to := unsafe.Add(sums, channel*dp.sumSize); dp.Type == op.Float64 {
				addLanes[float64](to, pr.c, points, dp.lanes, dp.target.channels)
			} else {
				addLanes[float32](to, pr.c, points, dp.lanes, dp.target.channels)
			}
		}
		dp.flushPhase(call, &t, ph, &dp.panels[0], sums)
	}
}

// addLanes writes the sum of each vector, step elements after the one before. The lanes are even in number.
func addLanes[T float](to, vectors unsafe.Pointer, count, lanes, step int) {
	for i := range count {
		var even, odd T
		for lane := i * lanes; lane < (i+1)*lanes; lane += 2 {
			even, odd = even+*element[T](vectors, lane), odd+*element[T](vectors, lane+1)
		}
		*element[T](to, i*step) = even + odd
	}
}
