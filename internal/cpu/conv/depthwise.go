package conv

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/sweep"
	"github.com/tenon/tenon/internal/op"
)

// slidePixels is how many pixels the kernel holds in registers.
const slidePixels = 8

var errNotDepthwise = backend.Refusal("needs several groups, each with one input and one output channel")

func isDepthwise(d *op.Conv) bool {
	return d.Groups > 1 && d.Groups == d.InChannels && d.Groups == d.OutChannels
}

// planDepthwisePatches takes every depthwise problem, through patches.
func planDepthwisePatches(m *machine, d op.Conv) (*backend.Plan, error) {
	if !isDepthwise(&d) {
		return nil, errNotDepthwise
	}
	return planDirect(newProblem(m, d, true)), nil
}

// A depthwisePass is a depthwise forward pass or input gradient that reads its
// source in place. There is so little arithmetic that a copy would double the time.
type depthwisePass struct {
	*writer
	all    panel
	filter *packedFilter // a row of all channels for each tap
}

func newDepthwisePass(m *machine, d op.Conv) (*depthwisePass, error) {
	if !isDepthwise(&d) {
		return nil, errNotDepthwise
	}
	p := newProblem(m, d, true)
	if half := chooseKernels(m.ISA, d.Type.Wide(), 1); d.Groups%p.lanes != 0 && d.Groups*p.sumSize%half.vectorBytes == 0 || d.Groups < p.lanes {
		p.kernels, p.lanes = half, half.vectorBytes/p.sumSize // These never straddle cache lines.
	}
	p.pitch = d.Groups * p.sumSize
	dp := &depthwisePass{writer: p.newWriter(), all: panel{channels: d.Groups}}
	switch {
	case d.Pass == op.ConvFilterGrad || d.Type.IsHalf() || p.kernels.slide == nil:
		return nil, backend.Refuse("has no kernel for this pass in %v on %v", d.Type, m.ISA)
	case d.Groups < p.lanes:
		return nil, backend.Refuse("needs at least %d channels", p.lanes)
	case d.Accumulate && (d.Groups%p.lanes != 0 || !dp.fusable):
		return nil, backend.Refuse("accumulates only whole vectors, with no residual or activation")
	}
	var moves []move
	for tap := range p.Taps() {
		moves = append(moves, move{tap * p.pitch, p.tapOffset(tap/p.Size[1], tap%p.Size[1])})
	}
	dp.filter = p.newPackedFilter("depthwise", p.Taps()*p.pitch, 1, func(int) filterPart {
		return filterPart{problem: p, panel: &dp.all, moves: moves}
	})
	return dp, nil
}

// A slidingPass takes any window, in strips of pixels that meet the same taps.
type slidingPass struct {
	*depthwisePass
	sweep *sweep.Sweep
}

func planDepthwise(m *machine, d op.Conv) (*backend.Plan, error) {
	dp, err := newDepthwisePass(m, d)
	if err != nil {
		return nil, err
	}
	sp, p := &slidingPass{depthwisePass: dp}, dp.problem
	rows, cols := sweep.Forward(&p.Window, 0, nil), sweep.Forward(&p.Window, 1, nil)
	if d.Pass == op.ConvInputGrad {
		rows, cols = sweep.Backward(&p.Window, 0, 0), sweep.Backward(&p.Window, 1, 0)
	}
	sp.sweep = sweep.New(m.Machine, p.N, rows, cols, p.slideWork*p.lanes/d.Groups, slidePixels)
	return sp.filter.plan(sp.sweep.Tasks(), sp.run), nil
}

func (sp *slidingPass) run(call *backend.Call, _, _, task int) {
	rows, cols, pixel := &sp.sweep.Rows, &sp.sweep.Cols, sp.pitch
	s := strip{
		lastVector: pixel - sp.kernels.vectorBytes, srcStep: cols.SrcStep * pixel, dstStep: cols.DstStep * pixel,
		cols: taps{srcStep: cols.TapSrcStep * pixel, filterStep: cols.TapStep * pixel},
	}
	sp.sweep.Each(task, func(from, to int, row, col *sweep.Run) {
		s.pixels, s.rows.count, s.cols.count = col.Count, 0, col.Taps
		if row.Taps > 0 && col.Taps > 0 {
			s.src = unsafe.Add(call.Args[sp.source.operand].Host(), from*pixel)
			s.filter = sp.filter.at(call, (row.FirstTap*sp.Size[1]+col.FirstTap)*pixel)
			s.rows = taps{
				count:      row.Taps,
				srcStep:    rows.TapSrcStep*cols.SrcSize*pixel - col.Taps*s.cols.srcStep,
				filterStep: rows.TapStep*sp.Size[1]*pixel - col.Taps*s.cols.filterStep,
			}
		}
		s.dst, s.finish = sp.fused(call, &sp.all, to*pixel)
		if sp.kernels.slide(s); !sp.fusable {
			sp.finishInPlace(call, &sp.all, s.pixels, to*pixel, s.dstStep)
		}
	})
}
