package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

// A product is a kernel for conv's product type. It has a loop for each width
// and height of a block of sums, and covers the rows with the tallest that fit.
type product struct {
	*vec.Unit
	name    string
	heights []int
	left    leftKind
}

// A leftKind is the way that a product's left operand becomes vectors.
type leftKind int

const (
	broadcast leftKind = iota // one element serves a whole row
	lanewise                  // each lane has its own
	grouped                   // each lane takes the first of its group
)

func (p product) emit() {
	p.Kernel(p.name, "product")
	widest := len(p.Registers) / 8
	row, ahead, vectors := GP64(), vec.LoadArg("ahead"), vec.LoadArg("vectors")
	XORQ(row, row)
	if p.left == grouped {
		p.Move(Mem{Base: vec.LoadArg("groupStarts")}, p.groupStarts())
	}
	for width := 1; width < widest; width++ {
		CMPQ(vectors, U8(width))
		JEQ(LabelRef(fmt.Sprintf("block%dx%d", p.heightsAt(width)[0], width)))
	}
	for width := widest; width >= 1; width-- {
		for _, height := range p.heightsAt(width) {
			block{p, height, width, row, ahead}.emit()
		}
		vec.End()
	}
}

// heightsAt adds a taller block for one vector: two multipliers with a latency of four need eight sums.
func (p product) heightsAt(width int) []int {
	if width == 1 && p.left == broadcast {
		return append([]int{8}, p.heights...)
	}
	return p.heights
}

func (p product) groupStarts() Register { return p.Registers[len(p.Registers)-1] }

// A block is the sums that are in registers at once.
type block struct {
	product
	height, width int
	row           Register // the first of them
	ahead         Register
}

func (b block) label(suffix string) string {
	return fmt.Sprintf("block%dx%d%s", b.height, b.width, suffix)
}

func (b block) sum(i, j int) Register { return b.Registers[i*b.width+j] }

// spare returns a register that holds no sum.
func (b block) spare(i int) Register { return b.Registers[b.height*b.width+i] }

func (b block) emit() {
	Label(b.label(""))
	end := GP64()
	LEAQ(Mem{Base: b.row, Disp: b.height}, end)
	CMPQ(end, vec.Arg("rows"))
	JGT(LabelRef(b.label("_done")))
	b.prefetchResults()
	b.start()
	b.accumulate()
	b.finish()
	ADDQ(U8(b.height), b.row)
	JMP(LabelRef(b.label("")))
	Label(b.label("_done"))
}

// isTuned reports whether this is a block that does most of a dense convolution's work in float32 with AVX2.
func (b block) isTuned() bool {
	return b.left == broadcast && b.Unit == vec.Float32AVX2 && b.width == 2 && b.height >= 4
}

// prefetchResults fetches the rows that finish will read and write. They lie a pixel apart, so the processor does not foresee them.
func (b block) prefetchResults() {
	if !b.isTuned() {
		return
	}
	rows := b.lookUp("cRows")
	fetch := func(base Register) {
		for _, row := range rows {
			PREFETCHT0(Mem{Base: base, Index: row, Scale: 1})
		}
	}
	addend := vec.LoadArg("finish", "addend")
	vec.SkipIfNil(b.label("_fetched"), addend, func() { fetch(addend) })
	fetch(vec.LoadArg("c"))
}

// start sets the sums to the bias.
func (b block) start() {
	for j := range b.width {
		b.Zero(b.sum(0, j))
	}
	bias := vec.LoadArg("finish", "bias")
	vec.SkipIfNil(b.label("_biased"), bias, func() {
		for j := range b.width {
			b.Move(Mem{Base: bias, Disp: j * b.Bytes}, b.sum(0, j))
		}
	})
	for i := 1; i < b.height; i++ {
		for j := range b.width {
			b.Move(b.sum(0, j), b.sum(i, j))
		}
	}
}

// lookUp returns the block's entries in a table of rows.
func (b block) lookUp(table string) []Register {
	entries, offsets := vec.LoadArg(table), make([]Register, b.height)
	for i := range offsets {
		offsets[i] = GP64()
		MOVQ(Mem{Base: entries, Index: b.row, Scale: 8, Disp: 8 * i}, offsets[i])
	}
	return offsets
}

func (b block) accumulate() {
	rows, a := b.lookUp("aRows"), vec.LoadArg("a")
	for _, row := range rows {
		ADDQ(a, row)
	}
	// k counts up to zero, from before the end of the table.
	k, table := vec.LoadArg("depth"), vec.LoadArg("aDepth")
	right, step := vec.LoadArg("b"), vec.LoadArg("bStep")
	LEAQ(Mem{Base: table, Index: k, Scale: 8}, table)
	NEGQ(k)
	JZ(LabelRef(b.label("_summed")))
	if b.isTuned() {
		b.accumulateRuns(rows, k, table, right, step)
	}
	Label(b.label("_sum"))
	offset := GP64()
	MOVQ(Mem{Base: table, Index: k, Scale: 8}, offset)
	for j := range b.width {
		b.Move(Mem{Base: right, Disp: j * b.Bytes}, b.spare(j))
	}
	for i, row := range rows {
		b.multiplyRow(i, Mem{Base: row, Index: offset, Scale: 1})
	}
	if b.left == broadcast && b.width > 1 {
		PREFETCHT1(Mem{Base: b.ahead})
		ADDQ(vec.Arg("aheadStep"), b.ahead)
	}
	ADDQ(step, right)
	INCQ(k)
	JNZ(LabelRef(b.label("_sum")))
	Label(b.label("_summed"))
}

// accumulateRuns takes all the terms, if they come in runs and the right operand is dense. It needs
// few instructions besides the arithmetic, which counts where two threads share a core.
func (b block) accumulateRuns(rows []Register, k, table, right, step Register) {
	const run, line = 8, 64
	CMPB(vec.Arg("inRuns"), U8(0))
	JEQ(LabelRef(b.label("_sum")))
	CMPQ(step, U8(b.width*b.Bytes))
	JNE(LabelRef(b.label("_sum")))
	MOVQ(vec.Arg("aheadStep"), step)
	Label(b.label("_run"))
	offset := GP64()
	MOVQ(Mem{Base: table, Index: k, Scale: 8}, offset)
	for term := range run {
		for j := range b.width {
			b.Move(Mem{Base: right, Disp: (term*b.width + j) * b.Bytes}, b.spare(j))
		}
		for i, row := range rows {
			b.multiplyRow(i, Mem{Base: row, Index: offset, Scale: 1, Disp: term * b.Size})
		}
	}
	// It prefetches 1, 2, 4 or 8 lines, as the run's stretch needs.
	for fetched := range run {
		if fetched > 0 && fetched&(fetched-1) == 0 {
			CMPQ(step, U8(fetched*line/run))
			JLE(LabelRef(b.label("_ahead")))
		}
		PREFETCHT1(Mem{Base: b.ahead, Disp: fetched * line})
	}
	Label(b.label("_ahead"))
	LEAQ(Mem{Base: b.ahead, Index: step, Scale: run}, b.ahead)
	ADDQ(U32(run*b.width*b.Bytes), right)
	ADDQ(U8(run), k)
	JNZ(LabelRef(b.label("_run")))
	JMP(LabelRef(b.label("_summed")))
}

func (b block) multiplyRow(i int, left Mem) {
	if b.left == broadcast && b.width == 1 && b.Bytes == 64 { // An element that is used once needs no register.
		map[int]func(...Op){4: VFMADD231PS_BCST, 8: VFMADD231PD_BCST}[b.Size](left, b.spare(0), b.sum(i, 0))
		return
	}
	element := b.spare(b.width)
	for j := range b.width {
		var factor Op = element
		switch {
		case b.left == lanewise:
			factor = left.Offset(j * b.Bytes)
		case b.left == grouped:
			VPERMPS(left.Offset(j*b.Bytes), b.groupStarts(), element)
		case j == 0:
			b.Broadcast(left, element)
		}
		b.MulAdd(factor, b.spare(j), b.sum(i, j))
	}
}

func (b block) finish() {
	rows := b.lookUp("cRows")
	each := func(base Register, do func(sum Register, at Mem)) {
		for i, row := range rows {
			for j := range b.width {
				do(b.sum(i, j), Mem{Base: base, Index: row, Scale: 1, Disp: j * b.Bytes})
			}
		}
	}
	addend, c := vec.LoadArg("finish", "addend"), vec.LoadArg("c")
	vec.SkipIfNil(b.label("_added"), addend, func() {
		each(addend, func(sum Register, at Mem) { b.Add(at, sum, sum) })
	})
	vec.SkipUnless(b.label("_store"), vec.Arg("finish", "relu"), func() {
		b.Zero(b.spare(0))
		each(c, func(sum Register, _ Mem) { b.ReLU(sum, b.spare(0)) })
	})
	each(c, func(sum Register, at Mem) { b.Move(sum, at) })
}
