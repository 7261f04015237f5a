// Package integer computes convolutions and matrix products of channels-last bytes on the CPU, exactly.
//
// A task copies the rows of an image that a band of pixels reads into a padded patch (patch.go). Kernels multiply that
// by tiles of the packed filter (filter.go), and the epilogue finishes the sums while they are in the first cache.
// Before VNNI, x86 multiplies bytes only into sums that saturate; saturation.go and outliers.go keep that from happening.
// winograd.go has a faster algorithm for 3×3 filters, and dynamic.go rounds floats to bytes by their own range.
package integer

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// Register adds the algorithms to a machine.
func Register(m *host.Machine) {
	m.Register(op.FamilyDynamicQuantize, backend.For("tiles", func(d op.DynamicQuantize) (*backend.Plan, error) { return planDynamic(m, d), nil }))
	if m.Tiles {
		m.Register(op.FamilyIntegerConv, backend.For("amx", func(d op.IntegerConv) (*backend.Plan, error) { return planAMX(m, d) }))
	}
	if m.ISA >= host.AVX2 {
		m.Register(op.FamilyIntegerConv, backend.For("winograd", func(d op.IntegerConv) (*backend.Plan, error) { return planWinograd(m, d) }))
	}
	m.Register(op.FamilyIntegerConv, backend.For("panels", func(d op.IntegerConv) (*backend.Plan, error) { return newPlan(m, d).build(m.Threads), nil }))
}

// A plan cuts the result into tasks, each a band of one image's rows by a panel of channels.
type plan struct {
	op.IntegerConv
	kernels   kernelSet
	depthwise bool
	inPlace   bool // A band of the input serves as its own patch.
	floats    bool // The patch and the sums are float32.
	filter
	patch
	totals          *totals // nil if the filter's zero points need no work
	bandRows, bands int
	epilogue        *Epilogue

	// A worker's memory starts with a scratch. These are the offsets of what follows it.
	patchAt, lowAt, highAt, marksAt, totalsAt, outliersAt, scratchBytes int
}

// scratch starts a worker's memory.
type scratch struct {
	_     [cacheLine]byte // for isNewBand
	sums  [chunkPixels + groupPixels][panelChannels]int32
	start [panelChannels]int32
	dense bool // The band has too many outliers to list.
}

func newPlan(m *host.Machine, d op.IntegerConv) *plan {
	p := &plan{IntegerConv: asColumn(d), kernels: chooseKernels(m.ISA), depthwise: d.IsDepthwise()}
	p.floats = p.depthwise && !picksBytes(&d, &p.kernels)
	p.filter = p.newFilter()
	p.cut(m.Threads)
	p.preparePatch(m.ISA)
	if !p.depthwise && !d.IsCentred() {
		p.totals = p.newTotals()
	}
	p.inPlace = p.readsInPlace()
	sums := op.Int32
	if p.floats {
		sums = op.Float32
	}
	p.epilogue = NewEpilogue(m.ISA, d, sums)

	reserve := reserver(&p.scratchBytes)
	reserve(int(unsafe.Sizeof(scratch{})))
	p.patchAt, p.totalsAt = reserve(p.patchBytes), reserve(4*p.bandPixels())
	if p.mayNarrow || p.mayWiden {
		p.lowAt, p.highAt = reserve(p.patchBytes), reserve(p.patchBytes) // A widened patch takes both.
	}
	if p.mayNarrow {
		p.marksAt, p.outliersAt = reserve(p.patchBytes/8), reserve(p.outlierBytes())
	}
	return p
}

// asColumn restates a pointwise or a 1-D convolution for images that are one pixel wide, so that a band can have any length.
func asColumn(d op.IntegerConv) op.IntegerConv {
	ones := [2]int{1, 1}
	if d.Size == ones && d.Stride == ones && d.In == d.Out {
		column := [2]int{d.N * d.In[0] * d.In[1], 1}
		d.N, d.Window = 1, op.Window{In: column, Out: column, Size: ones, Stride: ones, Dilation: ones}
	} else if d.IsLine() {
		for _, pair := range []*[2]int{&d.In, &d.Out, &d.Size, &d.Stride, &d.Dilation, &d.Pad, &d.PadAfter, (*[2]int)(d.FilterStrides[2:])} {
			pair[0], pair[1] = pair[1], pair[0]
		}
	}
	return d
}

func (p *plan) bandPixels() int { return p.bandRows * p.Out[1] }

func (p *plan) build(threads int) *backend.Plan {
	if !p.isShared(threads) {
		threads = 1
	}
	built := planTasks(p.N*p.bands*p.panels, threads, p.scratchBytes, p.compute)
	built.Packing = p.packing()
	return built
}

// A job is one task on one worker.
type job struct {
	*plan
	*scratch
	call                    *backend.Call
	patch, memory, packed   backend.Ptr
	image, firstRow, pixels int
	firstTile, endTile      int
	zero                    int // the input's, as the patch has it
	aheadStep               int // spreads the prefetching of the next panel over the band
	header
}

func (p *plan) compute(call *backend.Call, _, worker, task int) {
	band, panel := task/p.panels, task%p.panels
	j := job{plan: p, call: call, memory: call.Workspace.Add(worker * p.scratchBytes), packed: call.Args[op.IntegerW]}
	j.scratch, j.header, j.zero = (*scratch)(j.memory.Host()), *(*header)(j.packed.Host()), p.inputZero(call)
	j.image, j.firstRow = band/p.bands, band%p.bands*p.bandRows
	j.pixels = min(p.bandRows, p.Out[0]-j.firstRow) * p.Out[1]
	if j.firstTile, j.endTile = panel*p.panelTiles, (panel+1)*p.panelTiles; panel == p.panels-1 {
		j.endTile = p.tiles
	}
	j.prepareInputs(band)
	j.startSums()
	j.aheadStep = min(op.CeilDiv(4*p.width, op.CeilDiv(j.pixels, groupPixels)), cacheLine)
	for chunk := range j.chunks() {
		at, count := j.chunk(chunk)
		for tile := j.firstTile; tile < j.endTile; tile++ {
			j.multiplyTile(tile, at, count)
		}
		if j.narrow && !j.dense {
			j.restoreOutliers(chunk)
		}
		j.finishChunk(at, count)
	}
}

// prepareInputs makes the patch hold the job's inputs, in the form that its kernels take.
func (j *job) prepareInputs(band int) {
	switch j.patch = j.memory.Add(j.patchAt); {
	case j.floats:
		j.fillFloats()
	case j.depthwise:
		j.fillPicked()
	case j.inPlace && (j.pixels%2 == 0 || j.firstRow+j.pixels < j.Out[0]): // The kernels round their pixels up to an even number.
		j.patch = j.call.Args[op.IntegerX].Add(j.firstRow * j.InChannels)
	case isNewBand(j.memory, band):
		if j.fillBytes(); j.totals != nil {
			j.findTotals()
		}
		if j.narrow {
			j.dense = !j.listOutliers()
		} else if j.widened {
			j.widenPatch()
		}
	}
}

// chunks is how many the band has. The last takes up to a group more, which saves reading the weights again for a few pixels.
func (j *job) chunks() int { return max(op.CeilDiv(j.pixels-groupPixels, chunkPixels), 1) }

// chunk returns a chunk's first pixel, and how many it has.
func (j *job) chunk(i int) (at, count int) {
	if at = i * chunkPixels; i == j.chunks()-1 {
		return at, j.pixels - at
	}
	return at, chunkPixels
}

// channels returns the panel's first output channel, and how many it has.
func (j *job) channels() (first, count int) {
	first = j.firstTile * j.width
	return first, min(j.endTile*j.width, j.OutChannels) - first
}

// startSums gives each channel the share of its sum that is the same for every pixel.
func (j *job) startSums() {
	zero, floor := int32(j.zero), int32(0)
	if j.narrow && !j.dense {
		floor = int32(j.floor())
	}
	if j.floats || zero == 0 && floor == 0 {
		clear(j.start[:])
		return
	}
	for i := j.firstTile; i < j.endTile; i++ {
		t, start := j.tile(j.packed, i), j.start[(i-j.firstTile)*j.width:]
		kept := t.keptSums()
		for lane, sum := range t.sums() {
			start[lane] = floor*kept[lane] - zero*sum
		}
	}
}

func (j *job) multiplyTile(index, at, count int) {
	t, column, vectors := j.tile(j.packed, index), (index-j.firstTile)*j.width, j.vectorsOf(index)
	args := product{
		patch: j.patch.Add(j.firstInput(index)).Host(), steps: &j.steps[0], lastStep: &j.steps[len(j.steps)-1],
		weights: t.weightsAt().Host(), pitch: 4 * j.width, start: &j.start[column], run: 4 * int(t.header().run),
		aheadStep: j.aheadStep,
	}
	args.ahead = j.panelTiles*j.tileBytes + at/groupPixels*j.stepCount*args.aheadStep // The next panel arrives during this one.
	raw, kernels := args.patch, j.multipliers
	if run := args.run / 4; run > 0 && run <= len(j.kernels.shortRuns) {
		kernels = j.kernels.shortRuns[run-1]
	}
	switch {
	case j.floats:
		args.patch = j.memory.Add(j.patchAt + 4*column).Host()
	case j.widened:
		args.patch, kernels = j.memory.Add(j.lowAt+2*j.firstInput(index)).Host(), j.kernels.words
	case j.narrow:
		args.patch = j.memory.Add(j.lowAt).Host()
	}
	j.multiply(kernels[vectors-1], &args, at, count, column)
	if j.narrow && j.dense {
		args.patch, args.start = j.memory.Add(j.highAt).Host(), nil
		j.multiply(kernels[vectors-1], &args, at, count, column)
	}
	if j.mostExtras > 0 {
		j.addExtras(t, raw, at, count, column)
	}
}

// multiply computes the sums of count pixels, and perhaps one more.
func (j *job) multiply(m multiplier, args *product, at, count, column int) {
	whole := (count + 1) / m.pixels * m.pixels
	if whole > 0 {
		args.places, args.groups, args.sums = &j.places[at], whole/m.pixels, &j.sums[0][column]
		m.group(*args)
	}
	if count-whole > fewPixels && m.more != nil {
		args.places, args.groups, args.sums = &j.places[at+whole], 1, &j.sums[whole][column]
		m.more(*args)
	} else if whole < count {
		args.places, args.groups, args.sums = &j.places[at+whole], op.CeilDiv(count-whole, fewPixels), &j.sums[whole][column]
		m.few(*args)
	}
}

func (j *job) finishChunk(at, count int) {
	first, channels := j.channels()
	if j.totals != nil {
		j.shiftSums(at, count)
	}
	j.epilogue.Run(j.call, Sums{unsafe.Pointer(&j.sums), sumPitch, (j.image*j.Out[0]+j.firstRow)*j.Out[1] + at, count, first, channels})
}
