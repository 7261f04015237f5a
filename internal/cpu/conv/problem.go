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
	source, sources int // the first channel that it reads, and how many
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
	p.cutPanels(0)
	if d.N*d.Out[0]*d.Out[1]*d.Taps()*p.depth*len(p.panels)*p.panels[0].vectors < p.inlineWork {
		p.threads = 1
	}
	return p
}

// groupWidth is the number of target channels in a group.
func (p *problem) groupWidth() int { return p.target.channels / p.Groups }

// filterAt is the element of the filter where a target channel starts.
func (p *problem) filterAt(channel int) int {
	return channel/p.groupWidth()*(p.OutChannels/p.Groups)*p.FilterStrides[0] + channel%p.groupWidth()*p.targetStride
}

// cutPanels makes panels as wide as a kernel takes, or up to widest bytes if that is more.
func (p *problem) cutPanels(widest int) {
	p.panels = nil
	run := p.groupWidth() // of channels, that no panel crosses
	if p.lanewise {
		run = p.target.channels
	}
	p.kernels = chooseKernels(p.isa, p.Type.Wide(), run)
	p.kernel, p.lanes = p.kernels.multiply, p.kernels.vectorBytes/p.sumSize
	vectors := evenPart(op.CeilDiv(run, p.lanes), max(p.kernels.maxVectors, widest/p.kernels.vectorBytes))
	if p.lanewise {
		p.kernel = p.kernels.lanewise
	}
	if p.lanewise && p.groupWidth() > 1 {
		p.kernel = p.kernels.grouped
		for lane := range p.lanes {
			p.groupStarts = append(p.groupStarts, int32(lane/p.groupWidth()*p.depth))
		}
		if p.depth != p.groupWidth() {
			vectors = 1 // The kernel takes a row's sources to lie a whole vector apart.
		}
	}
	p.pitch = vectors * p.kernels.vectorBytes
	for start := 0; start < p.target.channels; start += run {
		for first := start; first < start+run; first += vectors * p.lanes {
			channels := min(vectors*p.lanes, start+run-first)
			p.panels = append(p.panels, panel{
				first: first, channels: channels, vectors: op.CeilDiv(channels, p.lanes), filter: p.filterAt(first),
				source: first / p.groupWidth() * p.depth, sources: op.CeilDiv(channels, p.groupWidth()) * p.depth,
			})
		}
	}
}

// evenPart is the size of the parts when n is cut as evenly as can be into the fewest of at most most.
func evenPart(n, most int) int { return op.CeilDiv(n, op.CeilDiv(n, max(most, 1))) }

// tapOffset is the distance in the filter, in elements, from its first tap to another.
func (p *problem) tapOffset(row, col int) int { return row*p.FilterStrides[2] + col*p.FilterStrides[3] }

// areRuns reports whether a table of offsets is whole runs of adjacent elements.
func (p *problem) areRuns(offsets []int) bool {
	for i, offset := range offsets {
		if offset != offsets[i-i%termRun]+i%termRun*p.sumSize {
			return false
		}
	}
	return len(offsets)%termRun == 0
}

// multiply runs a product in calls that are short enough.
func (p *problem) multiply(kernel func(product), all *product) {
	if all.vectors > p.kernels.maxVectors {
		p.multiplyWide(kernel, all)
		return
	}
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

// multiplyWide runs a product with more vectors than a kernel takes. Its left operand is not lanewise, and it has no bias.
func (p *problem) multiplyWide(kernel func(product), all *product) {
	part := *all
	for first := 0; first < all.vectors; first += part.vectors {
		offset := first * p.kernels.vectorBytes
		part.vectors, part.b, part.c = min(p.kernels.maxVectors, all.vectors-first), unsafe.Add(all.b, offset), unsafe.Add(all.c, offset)
		if all.finish.addend != nil {
			part.finish.addend = unsafe.Add(all.finish.addend, offset)
		}
		p.multiply(kernel, &part)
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
