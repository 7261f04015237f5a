package blocks

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/blocks/panel"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

const (
	// fewRows is the most rows for which reading the weights in order matters more than keeping A in the cache.
	fewRows = 16
	// mostTileRows keeps a tile's sums and its rows of a slab in the L2 cache.
	mostTileRows = 176
	// A slab is as deep as lets a widened piece of a panel stay in the L1 cache. Both are multiples of every block's length.
	roundedDepth, floatDepth = 512, 256
	// tilesPerThread leaves enough tiles for the workers that finish first to even out the rest.
	tilesPerThread = 8
	// A task is worth handing to another thread from so many multiplications, or so many values of A.
	leastTileWork, leastPreparedValues = 32 << 10, 16 << 10
)

// A product is the plan of an op.BlockProduct.
type product struct {
	op.BlockProduct
	panels
	parts   []part
	threads int

	loader
	inputs                   []*input
	paddedLength, paddedRows int // the most of any input
	preparedRows             int // by one task

	// A tile has columns of one part, or in a gated product the same columns of both.
	tileRows, tileColumns int
	rowTiles, columnTiles int
	streams               int // 1 unless every part is streamed
	epilogue              *elementwise.Kernel

	// The workspace has the inputs, and then for each worker these areas.
	sharedSpace, workerSpace                  space
	rowArea, sumsArea, widenedArea, floatArea int
}

// A part is a stored part, with the way to multiply it.
type part struct {
	storedPart
	*formatKernels
	input *input
	// products reads what the part's panels are widened to, or the panels themselves if they hold floats.
	products products
	// A panel has so many blocks.
	blocks, blockLength, blockBytes int
	// streamed says that the rows are multiplied by the panels as they are stored.
	streamed bool
	// The part's first columns are cut into streams of streamLength, and its tiles take an equal
	// piece of each. The rest make one more tile. Tiles are counted along a row, through all parts.
	streamLength, firstTile int
}

func newProduct(m *host.Machine, kernels *kernelSet, d op.BlockProduct) *product {
	p := &product{
		BlockProduct: d, panels: panels{kernels.width}, threads: m.Threads, loader: newLoader(m.ISA, &d),
		epilogue: elementwise.Compile(m.ISA, epilogueSpec(&d)),
	}
	for _, stored := range p.panels.parts(d.W) {
		p.addPart(kernels, stored)
	}
	p.chooseTiles()
	p.shareOutWorkspace()
	return p
}

func (p *product) addPart(kernels *kernelSet, stored storedPart) {
	k := kernels.formats[stored.Format]
	added := part{storedPart: stored, formatKernels: k, products: k.floats, blockLength: stored.layout.BlockLength(), blockBytes: stored.layout.BlockBytes()}
	added.blocks = stored.panelBytes / added.blockBytes
	needed := &input{recordLength: panel.QuadLength, recordBytes: panel.FloatRecordBytes, depth: floatDepth}
	if p.Rounded && k.codes != nil {
		added.products = k.codes
		needed = &input{round: kernels.roundToBytes, recordLength: panel.ChunkLength, recordBytes: panel.ByteRecordBytes, depth: roundedDepth}
		if k.words {
			needed.round, needed.recordBytes = kernels.roundToWords, panel.WordRecordBytes
		}
	}
	needed.stripRows, needed.rows = added.products.stripRows(), p.M
	if p.M > 1 {
		needed.rows = op.RoundUp(p.M, 2)
	}
	if needed.round != nil && p.M <= kernels.streamedRows {
		added.streamed, needed.stripRows, needed.rows = true, max(p.M, 1), p.M
	} else {
		added.streamed = p.M == 1 && stored.Format.IsFloat() && k.stream != nil
	}
	p.paddedRows = max(p.paddedRows, needed.rows)
	for _, in := range p.inputs {
		if in.recordBytes == needed.recordBytes {
			added.input = in
		}
	}
	if added.input == nil {
		added.input, p.inputs = needed, append(p.inputs, needed)
	}
	added.input.length = max(added.input.length, op.RoundUp(p.W.Columns, added.blockLength))
	p.paddedLength, p.parts = max(p.paddedLength, added.input.length), append(p.parts, added)
}

func (p *product) chooseTiles() {
	// A tile starts on a strip of every input.
	unit := p.inputs[0].stripRows
	for _, in := range p.inputs {
		for step := unit; unit%in.stripRows != 0; {
			unit += step
		}
	}
	rows := max(p.paddedRows, 1)
	p.preparedRows = op.RoundUp(op.CeilDiv(leastPreparedValues, p.paddedLength), unit)
	p.tileRows = op.RoundUp(op.CeilDiv(rows, op.CeilDiv(rows, mostTileRows)), unit)
	p.rowTiles = op.CeilDiv(p.paddedRows, p.tileRows)

	tiled, most := p.parts, panel.TileColumns
	if p.Gated {
		tiled, most = p.parts[:1], most/2
	}
	p.tileColumns, p.streams = most, p.chooseStreams()
	if p.threads > 1 {
		tiles := tilesPerThread * p.threads
		if p.M <= fewRows { // These tiles are over so soon that starting them counts.
			tiles /= 2
		}
		shared := p.N() * p.rowTiles / (tiles * p.streams) / p.width * p.width
		least := op.RoundUp(op.CeilDiv(leastTileWork, p.streams*min(rows, p.tileRows)*p.W.Columns), p.width)
		p.tileColumns = min(max(shared, least), most)
	}
	for i := range tiled {
		w := &tiled[i]
		if w.firstTile, w.streamLength = p.columnTiles, w.Rows; p.streams > 1 {
			w.streamLength = w.Rows / (p.streams * p.width) * p.width
		}
		p.columnTiles += op.CeilDiv(w.streamLength, p.tileColumns) + min(w.Rows-p.streams*w.streamLength, 1)
	}
}

// streamCosts has roughly the time that reading a panel takes, with 1, 2, 3... streams.
var streamCosts = [...]int{115, 104, 102, 100}

// chooseStreams weighs the speed of more streams against the coarser shares that they give the threads.
func (p *product) chooseStreams() int {
	if slices.ContainsFunc(p.parts, func(w part) bool { return !w.streamed }) {
		return 1
	}
	best, leastTime, costs := 0, math.MaxInt, streamCosts[:]
	if p.M > 1 { // More rows leave memory less to do, and more streams then only crowd the cache.
		costs = costs[:2]
	}
	for i, cost := range costs {
		streams := i + 1
		if time := op.CeilDiv(p.N(), p.width*streams*p.threads) * streams * cost; time < leastTime {
			best, leastTime = streams, time
		}
	}
	return best
}

func (p *product) shareOutWorkspace() {
	for _, in := range p.inputs {
		in.offset = p.sharedSpace.take(in.length / in.recordLength * in.recordBytes * in.rows)
	}
	widenedBytes, floatBytes := 0, 0
	for _, part := range p.parts {
		if part.Format.IsFloat() || part.streamed {
			continue
		}
		largest := part.layout.Widened(16)
		if widenedBytes = max(widenedBytes, largest.Bytes(part.input.depth)); part.input.round == nil {
			floatBytes = floatDepth * part.layout.LineBytes()
		}
	}
	p.rowArea = p.workerSpace.take(4 * p.paddedLength)
	p.sumsArea = p.workerSpace.take(min(p.tileRows, p.paddedRows) * p.streams * panel.TileRowBytes)
	p.widenedArea, p.floatArea = p.workerSpace.take(widenedBytes), p.workerSpace.take(floatBytes)
}

// scratch returns the address of one of a worker's areas.
func (p *product) scratch(call *backend.Call, worker, area int) backend.Ptr {
	return call.Workspace.Add(int(p.sharedSpace) + worker*int(p.workerSpace) + area)
}

func (p *product) plan() *backend.Plan {
	prepare, compute := host.Task(p.prepareRows), host.Task(p.computeTile)
	return &backend.Plan{
		Workspace: int(p.sharedSpace) + p.threads*int(p.workerSpace),
		Passes:    1,
		Packing:   backend.BlockPacking(p.panels, p.W, op.BlockW),
		Run: func(s backend.Stream, call *backend.Call) error {
			// A few rows are one task, which the caller runs itself. So a decoding step has one barrier for each product.
			host.For(s, op.CeilDiv(p.paddedRows, p.preparedRows), prepare, call, 0)
			host.For(s, p.rowTiles*p.columnTiles, compute, call, 0)
			return nil
		},
	}
}
