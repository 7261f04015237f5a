package conv

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

const cacheLine = 64

// An images is a channels-last operand.
type images struct {
	operand  int
	size     [2]int
	channels int
}

// A panel is the run of channels that one kernel call computes.
type panel struct {
	first, channels int
	vectors         int // that hold those channels
	source          int // the first channel that it reads
	filter          int // the element of the filter where its first channel starts
}

// A problem is a descriptor as all algorithms see it. Kernels read channels of
// the source one by one, and hold channels of the target in vectors. The source
// is X and the target Y, but for the input gradient.
type problem struct {
	op.Conv
	blocking
	isa     host.ISA
	threads int // 1 for small work

	source, target images
	depth          int // source channels that each target channel meets
	// The filter's strides along the source's and the target's channels.
	depthStride, targetStride int

	lanewise       bool // vectors span groups, and lanes meet different source channels
	groupStarts    []int32
	kernels        *kernelSet
	kernel         func(product)
	size, sumSize  int // bytes in an element of an operand, and in a sum
	lanes          int
	panels         []panel
	pitch          int // bytes in a row of the widest panel
	workspaceBytes int
}

func newProblem(m *machine, d op.Conv, lanewise bool) *problem {
	if d.Taps() == 1 && d.Stride == [2]int{1, 1} && d.Pad == [2]int{} && d.In == d.Out {
		// Pixels are independent, so tiles need not follow rows or images.
		d.In = [2]int{1, d.N * d.In[0] * d.In[1]}
		d.N, d.Out = 1, d.In
	}
	p := &problem{
		Conv: d, blocking: m.blocking, isa: m.ISA, threads: m.Threads, lanewise: lanewise, size: d.Type.Size(), sumSize: d.Type.Wide().Size(),
		source: images{op.ConvX, d.In, d.InChannels}, depthStride: d.FilterStrides[1],
		target: images{op.ConvY, d.Out, d.OutChannels}, targetStride: d.FilterStrides[0],
	}
	if d.Pass == op.ConvInputGrad {
		p.source, p.target = p.target, p.source
		if !lanewise || !isDepthwise(&d) {
			p.depthStride, p.targetStride = p.targetStride, p.depthStride
		}
	}
	p.depth = p.source.channels / d.Groups
	p.cutPanels()
	if d.N*d.Out[0]*d.Out[1]*d.Taps()*p.depth*len(p.panels)*p.panels[0].vectors < p.inlineWork {
		p.threads = 1
	}
	return p
}

func (p *problem) cutPanels() {
	groups := p.Groups
	if p.lanewise {
		groups = 1
	}
	perGroup := p.target.channels / groups
	p.kernels = chooseKernels(p.isa, p.Type.Wide(), perGroup)
	p.kernel, p.lanes = p.kernels.multiply, p.kernels.vectorBytes/p.sumSize
	if p.lanewise {
		p.kernel = p.kernels.lanewise
	}
	if p.lanewise && p.depth > 1 {
		p.kernel = p.kernels.grouped
		for lane := range p.lanes {
			p.groupStarts = append(p.groupStarts, int32(lane/p.depth*p.depth))
		}
	}
	width := evenPart(op.CeilDiv(perGroup, p.lanes), p.kernels.maxVectors) * p.lanes
	p.pitch = width * p.sumSize
	for group := range groups {
		for first := 0; first < perGroup; first += width {
			channels := min(width, perGroup-first)
			next := panel{
				first: group*perGroup + first, channels: channels, vectors: op.CeilDiv(channels, p.lanes), source: group * p.depth,
				filter: group*(p.OutChannels/p.Groups)*p.FilterStrides[0] + first*p.targetStride,
			}
			if p.lanewise {
				next.source, next.filter = first, first*p.FilterStrides[0]
			}
			p.panels = append(p.panels, next)
		}
	}
}

// evenPart is the size of the parts when n is cut as evenly as can be into the fewest of at most most.
func evenPart(n, most int) int { return op.CeilDiv(n, op.CeilDiv(n, max(most, 1))) }

// tapOffset is the distance in the filter, in elements, from its first tap to another.
func (p *problem) tapOffset(row, col int) int { return row*p.FilterStrides[2] + col*p.FilterStrides[3] }

// multiply runs a product in calls that are short enough.
func (p *problem) multiply(kernel func(product), all *product) {
	if all.ahead == 0 {
		all.ahead = uintptr(all.b) // Prefetching an unmapped address is slow.
	}
	all.groupStarts = unsafe.SliceData(p.groupStarts)
	work := all.depth * all.vectors
	if all.rows*work <= p.callWork {
		kernel(*all)
		return
	}
	aRows, cRows := unsafe.Slice(all.aRows, all.rows), unsafe.Slice(all.cRows, all.rows)
	part, step := *all, op.RoundUp(p.callWork/work+1, kernelRows)
	for i := 0; i < all.rows; i += step {
		part.rows, part.aRows, part.cRows = min(step, all.rows-i), &aRows[i], &cRows[i]
		kernel(part)
		part.ahead += uintptr(step / kernelRows * part.depth * part.aheadStep)
	}
}

// A region is a part of the workspace, or an array of equal parts.
type region struct{ start, step int }

// reserve adds count parts to the workspace. Each may be overrun by one vector's read.
func (p *problem) reserve(count, bytes int) region {
	r := region{p.workspaceBytes, op.RoundUp(bytes, cacheLine) + cacheLine}
	p.workspaceBytes += count * r.step
	return r
}

func (r region) at(call *backend.Call, i int) unsafe.Pointer {
	return unsafe.Add(call.Workspace.Host(), r.start+i*r.step)
}

// each runs tasks, on the caller alone if the problem is small.
func (p *problem) each(s backend.Stream, tasks int, task host.Task, call *backend.Call) {
	if p.threads > 1 {
		host.For(s, tasks, task, call, 0)
		return
	}
	for i := range tasks {
		task(call, 0, 0, i)
	}
}

// multiples returns the table 0, step, 2·step and so on.
func multiples(n, step int) []int {
	table := make([]int, n)
	for i := range table {
		table[i] = i * step
	}
	return table
}

func bytesAt(p unsafe.Pointer, offset, n int) []byte {
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*byte)(unsafe.Add(p, offset)), n)
}
