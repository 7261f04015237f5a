package amx

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// A Product is a batch of products A·B, none of whose sizes is 0. It cuts the results into cells, each of which one
// worker computes alone. A cell holds a slab of one operand in the L2 cache, and bands of the other pass it.
type Product struct {
	Type             op.DType // of A
	Batches, M, N, K int
	A, B             Source
	// StepUnit and ColumnUnit, unless they are 0, are what each piece's first step, and each block's first column, must be multiples of.
	// They divide 8 and 64.
	StepUnit, ColumnUnit int
	// Start, if not nil, writes the value that the sums of each of a block's columns start from. It is only for integers.
	Start func(b Block, values []int32)
	// Totals asks for the sum of each row of A too.
	Totals bool
	// Finish takes each block of complete sums, which it may change.
	Finish func(Block)
	// Result is the memory that Finish will write, and ResultSize the bytes of one of its elements.
	Result     func(Block) Region
	ResultSize int
}

// A Block is a rectangle of one matrix of the results. It starts on a row that is a multiple of 16, and a column that is one of 32.
type Block struct {
	Call                       *backend.Call
	Batch                      int
	Row, Rows, Column, Columns int
	// Totals has a column with the sums of A's rows, if they were asked for.
	Sums, Totals Sums
}

// DenseResult returns a function for Product.Result, where an argument holds dense rows of elements of some size.
func DenseResult(operand, columns, size int) func(Block) Region {
	return func(b Block) Region {
		return Region{uintptr(b.Call.Args[operand].Add((b.Row*columns + b.Column) * size).Host()), b.Rows, b.Columns * size, columns * size}
	}
}

// Pays reports whether the matrix unit should beat the vector units. Those multiply bytes several times as fast as bfloat16, so bytes need larger products.
func (x *Product) Pays() bool {
	leastRows, leastDepth, leastWork := 8, 16, 1<<15
	if !x.Type.IsFloat() {
		leastRows, leastDepth, leastWork = 16, 64, 1<<20
	}
	if x.B.Cycles() == 0 {
		leastRows /= 2
	}
	return x.M >= leastRows && x.N >= Side/2 && x.K >= leastDepth && float64(x.M)*float64(x.N)*float64(x.K) >= float64(leastWork)
}

// A Plan runs a product.
type Plan struct {
	Product
	blocking
	unit Unit
	ones Tiles

	// These are offsets in a worker's memory.
	heldAt, passingAt, sumsAt, totalsAt, startAt, workerBytes int
	sumsRow                                                   int
	workspace                                                 int
	task                                                      host.Task
	partials                                                  *partials // nil if K is one slice
}

// Plan cuts the product up for a machine.
func (x Product) Plan(m *host.Machine) *Plan { return x.plan(m, x.chooseBlocking(m.Threads)) }

func (x Product) plan(m *host.Machine, b blocking) *Plan {
	p := &Plan{Product: x, blocking: b, unit: NewUnit(m.ISA, x.Type)}
	reserve := func(bytes int) (at int) {
		at, p.workerBytes = p.workerBytes, p.workerBytes+op.RoundUp(bytes, 2*StepBytes)
		return at
	}
	rows, columns := op.RoundUp(p.rows.longest(), Side), op.RoundUp(p.columns.longest(), Side)
	heldSource, passingSource := p.sources()
	if heldSource.Cycles() > 0 {
		p.heldAt = reserve(Room(p.heldLines(), p.slabSteps))
	}
	if passingSource.Cycles() > 0 {
		p.passingAt = reserve(Room(p.bandLines(), p.passSteps))
	}
	if p.startAt = reserve(columns * wordBytes); x.Totals {
		p.totalsAt, p.ones = reserve(rows*StepBytes), ones(x.Type)
	}
	if p.slabSteps == p.steps && p.down {
		columns = min(columns, p.bandLines())
	} else if p.slabSteps == p.steps {
		rows = min(rows, p.bandLines())
	}
	p.sumsRow = columns*wordBytes | StepBytes // An odd number of cache lines spreads a tile over the cache's sets.
	p.sumsAt, p.task = reserve(rows*p.sumsRow), p.computeCell
	if p.workspace = min(p.threads, p.cells()) * p.workerBytes; p.slices.parts > 1 {
		p.planPartials(m.ISA)
	}
	return p
}

// ones is a B full of ones, whatever its depth.
func ones(t op.DType) Tiles {
	word, row := uint32(0x01010101), new([Side]uint32)
	if t == op.BFloat16 {
		word = uint32(op.ToBFloat16(1)) * 0x10001
	}
	for i := range row {
		row[i] = word
	}
	return Tiles{First: unsafe.Pointer(row)}
}

// Workspace is the bytes that the plan uses, from the start of a call's workspace.
func (p *Plan) Workspace() int { return p.workspace }

func (p *Plan) cells() int { return p.Batches * p.slices.parts * p.rows.parts * p.columns.parts }

// Run computes the product.
func (p *Plan) Run(s backend.Stream, call *backend.Call) error {
	if p.each(s, p.cells(), p.task, call); p.partials != nil {
		p.each(s, p.Batches*p.partials.strips, p.partials.join, call)
	}
	return nil
}

// each runs tasks, on the caller alone if the product is small.
func (p *Plan) each(s backend.Stream, tasks int, task host.Task, call *backend.Call) {
	if p.threads > 1 {
		host.For(s, tasks, task, call, 0)
		return
	}
	for i := range tasks {
		task(call, 0, 0, i)
	}
}

func (p *Plan) sources() (held, passing Source) {
	if p.down {
		return p.A, p.B
	}
	return p.B, p.A
}

// A cell is a block in the hands of a worker.
type cell struct {
	*Plan
	Block
	memory       backend.Ptr
	slice, start int // of K, and its first element
	// held is the current slab, and whole is all the cell's lines of the passing operand in it.
	held, whole Piece
	heldTiles   Tiles
}

// computeCell numbers the cells row by row, so that a worker keeps its rows from one layer to the next.
func (p *Plan) computeCell(call *backend.Call, _, worker, index int) {
	matrix := index / p.columns.parts / p.rows.parts
	c := cell{Plan: p, Block: Block{Call: call, Batch: matrix / p.slices.parts}, slice: matrix % p.slices.parts, memory: call.Workspace.Add(worker * p.workerBytes)}
	var depth int
	c.start, depth = p.slices.part(c.slice)
	c.Row, c.Rows = p.rows.part(index / p.columns.parts % p.rows.parts)
	c.Column, c.Columns = p.columns.part(index % p.columns.parts)
	if p.Start != nil {
		p.Start(c.Block, backend.Slice[int32](c.memory.Add(p.startAt), c.Columns))
	}
	c.held = Piece{Call: call, Worker: worker, Batch: c.Batch, Line: c.Column, Lines: c.Columns}
	c.whole = Piece{Call: call, Worker: worker, Batch: c.Batch, Line: c.Row, Lines: c.Rows}
	if p.down {
		c.held, c.whole = c.whole, c.held
	}
	heldSource, _ := p.sources()
	for done := 0; done < depth; done += c.held.Depth {
		c.held.Start, c.held.Depth = c.start+done, min(p.slabSteps*p.perStep, depth-done)
		c.whole.Start, c.whole.Depth = c.held.Start, c.held.Depth
		c.heldTiles = heldSource.Load(c.held, c.memory.Add(p.heldAt).Host())
		for line := 0; line < c.whole.Lines; line += p.bandLines() {
			c.multiplyBand(line, c.held.Depth == p.K-done)
		}
	}
}

// band returns the results that the band from one of the cell's passing lines on gives.
func (c *cell) band(line int) Block {
	b, row, column := c.Block, line, 0
	if lines := min(c.bandLines(), c.whole.Lines-line); c.down {
		b.Column, b.Columns, row, column = b.Column+line, lines, 0, line
	} else {
		b.Row, b.Rows = b.Row+line, lines
	}
	if c.partials != nil {
		sums := c.partialSums(c.Call, c.Batch, c.slice).From(b.Row, 0)
		b.Sums, b.Totals = sums.From(0, b.Column), sums.From(0, c.totalsColumn())
		return b
	}
	if b.Sums = (Sums{c.memory.Add(c.sumsAt).Host(), c.sumsRow}); c.slabSteps < c.steps {
		b.Sums = b.Sums.From(row, column)
	}
	if c.Product.Totals {
		b.Totals = Sums{c.memory.Add(c.totalsAt).Host(), StepBytes}.From(row, 0)
	}
	return b
}

// piece returns what one pass reads of the band from a line on, or of the next band if the slab ends before start.
func (c *cell) piece(line, start int) Piece {
	p := c.whole
	if start >= p.Depth {
		line, start = line+c.bandLines(), 0
	}
	p.Line, p.Lines = p.Line+line, min(c.bandLines(), p.Lines-line)
	p.Start, p.Depth = p.Start+start, min(c.passSteps*c.perStep, p.Depth-start)
	return p
}

// multiplyBand adds a band's products with the slab, in passes that each fit the L1 cache. With last, that completes its sums.
func (c *cell) multiplyBand(line int, last bool) {
	b, depth := c.band(line), c.passSteps*c.perStep
	var result Region
	if last {
		result = c.Result(b)
	}
	_, source := c.sources()
	for pass, passes := 0, op.CeilDiv(c.held.Depth, depth); pass < passes; pass++ {
		piece := c.piece(line, pass*depth)
		j := Job{From: b.Sums, To: b.Sums, Rows: b.Rows, Columns: b.Columns, Steps: op.CeilDiv(piece.Depth, c.perStep), Down: c.down}
		if j.A, j.B = source.Load(piece, c.memory.Add(c.passingAt).Host()), c.heldTiles.From(0, pass*c.passSteps); c.down {
			j.A, j.B = j.B, j.A
		}
		if piece.Start == c.start {
			if j.From = (Sums{}); c.Start != nil {
				j.From = Sums{First: c.memory.Add(c.startAt).Host()}.From(0, b.Column-c.Column)
			}
		}
		if next := c.piece(line, (pass+1)*depth); next.Lines > 0 {
			j.Ahead[0] = source.Region(next)
		}
		j.Ahead[1] = result.part(pass, passes)
		if c.unit.Multiply(&j); c.Product.Totals && b.Column == c.Column && (c.partials == nil || c.Column == 0) {
			totals := Job{A: j.A, B: c.ones, To: b.Totals, Rows: b.Rows, Columns: 1, Steps: j.Steps, Down: true}
			if piece.Start > c.start {
				totals.From = b.Totals
			}
			c.unit.Multiply(&totals)
		}
	}
	if last {
		c.Finish(b)
	}
}
