package matmul

import (
	"fmt"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// A block is a piece of an operand, seen as lines that run along K: rows of A,
// or columns of B. The lines are its view's rows.
type block struct {
	view
	lines, depth int
}

// copyLines converts a block into lines of adjacent elements, toRow bytes apart.
func (f *format) copyLines(to unsafe.Pointer, toRow int, b block) {
	if b.col == f.size && f.along.takes(b.depth) {
		f.along.kernel(onStack(&move{to, b.p, toRow, b.row, b.lines, b.depth * f.along.units, b.lines * b.row}))
		return
	}
	for i := range b.lines {
		f.convert(run{unsafe.Add(to, i*toRow), f.packed}, run{b.at(i, 0), b.col}, b.depth)
	}
}

// packLines is copyLines that fills each line's last word with zeros.
func (k *kernelSet) packLines(f *format, to unsafe.Pointer, toRow int, b block) {
	if b.depth&(k.group-1) != 0 {
		for i, last := 0, b.depth/k.group*k.word; i < b.lines; i++ {
			*(*uint32)(unsafe.Add(to, i*toRow+last)) = 0
		}
	}
	f.copyLines(to, toRow, b)
}

// A panel holds a word of each of its lines side by side, and then the next,
// step bytes on. Packing may write junk up to a whole vector in both directions.

// weave packs a panel from lines that lie side by side already.
func (k *kernelSet) weave(f *format, to unsafe.Pointer, step int, b block, ahead int) {
	if k.group == 1 && f.native && b.lines == k.tileCols() && k.copyPanel != nil {
		k.copyPanel(onStack(&move{to, b.p, step, b.col, b.depth, 0, ahead}))
		return
	}
	done := 0
	if words := b.depth / k.group; words > 0 && f.across.takes(b.lines) {
		f.across.kernel(onStack(&move{to, b.p, step, b.col, words, b.lines * f.across.units, ahead}))
		done = words * k.group
	}
	for i := done; i < b.depth; i++ {
		word, part := unsafe.Add(to, i/k.group*step), i%k.group
		if part == 0 && i+k.group > b.depth {
			clear(unsafe.Slice((*uint32)(word), b.lines))
		}
		f.convert(run{unsafe.Add(word, part*f.packed), k.word}, run{b.at(0, i), b.row}, b.lines)
	}
}

// stagingBytes is the scratch memory that turn needs for lines of that many words.
func (k *kernelSet) stagingBytes(words int) int {
	return k.lanes() * k.lineBytes(words)
}

// lineBytes spaces packed lines so that they fall in different sets of the cache.
func (k *kernelSet) lineBytes(words int) int { return op.RoundUp(words*k.word, cacheLine) | cacheLine }

// turn packs a panel by transposing. What the transposer cannot read where it
// is goes by way of staging.
func (k *kernelSet) turn(f *format, to unsafe.Pointer, step int, b block, staging unsafe.Pointer) {
	side, direct := k.lanes(), 0
	if f.native && b.col == f.size {
		direct = b.depth / k.group / side * side
	}
	for line := 0; line < b.lines; line += side {
		lines, done, column := min(side, b.lines-line), 0, unsafe.Add(to, line*k.word)
		if lines == side && direct > 0 {
			k.transpose(onStack(&move{column, b.at(line, 0), step, b.row, side, direct, side * b.row}))
			done = direct
		}
		if rest := b.depth - done*k.group; rest > 0 {
			words := k.words(rest)
			k.packLines(f, staging, k.lineBytes(words), block{b.from(line, done*k.group), lines, rest})
			k.transpose(onStack(&move{unsafe.Add(column, done*step), staging, step, k.lineBytes(words), side, words, 0}))
		}
	}
}

// panels is B as the kernels read it: a panel for each tile's columns.
type panels struct {
	p            unsafe.Pointer
	step, stride int // bytes to the next word, and to the next panel
	offsetRow    int // bytes from a panel's start to its row of offsets
}

// layPanels lays out packed panels of the given depth for a matrix of n columns.
func (k *kernelSet) layPanels(words, n int) panels {
	step := min(k.tileCols(), op.RoundUp(n, k.lanes())) * k.word
	b := panels{step: step, offsetRow: op.RoundUp(words, k.lanes()) * step}
	if b.stride = b.offsetRow; k.offset {
		b.stride += step
	}
	return b
}

// weaveRows is how many rows of B are packed side by side into all panels, which
// keeps the reads to a few long streams.
const weaveRows = 16

// packPanels packs a block of B, which is at most k.blockDepth() words deep.
func (k *kernelSet) packPanels(to panels, b block, staging unsafe.Pointer) {
	width, rows := k.tileCols(), b.depth
	adjacent := b.row == k.b.size && b.lines > 1
	if adjacent && b.lines > width {
		rows = weaveRows
	}
	for i := 0; i < b.depth; i += rows {
		panel := i / k.group * to.step
		for j := 0; j < b.lines; j, panel = j+width, panel+to.stride {
			piece := block{b.from(j, i), min(width, b.lines-j), min(rows, b.depth-i)}
			if adjacent {
				k.weave(k.b, unsafe.Add(to.p, panel), to.step, piece, weaveRows*b.col)
			} else {
				k.turn(k.b, unsafe.Add(to.p, panel), to.step, piece, staging)
			}
		}
	}
}

// writeOffsets fills in the offset rows of packed panels, if the kernels need them.
func (k *kernelSet) writeOffsets(b panels, words, cols int) {
	for j := 0; k.offset && j < cols; j += k.tileCols() {
		panel := b
		panel.p = unsafe.Add(b.p, j/k.tileCols()*b.stride)
		k.sumColumns(unsafe.Add(panel.p, b.offsetRow), panel, words, min(k.tileCols(), cols-j))
	}
}

// sumColumns multiplies panels by a row of k.ones.
func (k *kernelSet) sumColumns(to unsafe.Pointer, b panels, words, cols int) {
	k.run(&strip{a: k.ones, b: b.p, bStep: b.step, bPanel: b.stride, steps: words, c: to}, 1, k.span(cols))
}

// canPrepack reports whether B is one constant matrix that packing makes no wider.
// A wider copy would double a model's memory, and the time to read it.
func (x *product) canPrepack() bool {
	return x.constB && x.k > 0 && x.b.batch == op.Dims{} && x.kernels.b.packed == x.kernels.b.size
}

// prepacking packs all of B, in panels as deep as K.
func (x *product) prepacking(threads int) *backend.Packing {
	k := x.kernels
	layout, count := k.layPanels(k.words(x.k), x.n), op.CeilDiv(x.n, k.tileCols())
	packing := &backend.Packing{
		Operand: op.MatMulB, Bytes: count * layout.stride,
		Format: fmt.Sprintf("matmul %s %d/%d", k.name, k.tileCols(), k.lanes()),
		Run: func(s backend.Stream, packed, original backend.Ptr) error {
			staging := make([][]uint64, threads)
			columns := view{original.Host(), x.b.col, x.b.row}
			host.For(s, count, func(_ *backend.Call, _, worker, index int) {
				if staging[worker] == nil {
					staging[worker] = make([]uint64, k.stagingBytes(k.depth)/8)
				}
				whole, j, depth := layout, index*k.tileCols(), k.depth*k.group
				whole.p = packed.Add(index * layout.stride).Host()
				cols := min(k.tileCols(), x.n-j)
				for i := 0; i < x.k; i += depth {
					part := whole
					part.p = unsafe.Add(whole.p, i/k.group*whole.step)
					k.packPanels(part, block{columns.from(j, i), cols, min(depth, x.k-i)}, backend.HostPtr(staging[worker]).Host())
				}
				k.writeOffsets(whole, k.words(x.k), cols)
			}, nil, 0)
			return nil
		},
	}
	if k.b.native {
		packing.Unpack = func(s backend.Stream, original, packed backend.Ptr) error {
			columns := view{original.Host(), x.b.col, x.b.row}
			host.For(s, count, func(_ *backend.Call, _, _, index int) {
				panel, j := layout, index*k.tileCols()
				panel.p = packed.Add(index * layout.stride).Host()
				x.unpackPanel(columns.from(j, 0), panel, min(k.tileCols(), x.n-j))
			}, nil, 0)
			return nil
		}
	}
	return packing
}

// unpackPanel writes the columns of B that one packed panel holds back to their places.
func (x *product) unpackPanel(columns view, panel panels, cols int) {
	const wordsAtOnce = 64 // Both sides of so few stay in the cache, whichever way B lies.
	k := x.kernels
	for i := 0; i < x.k; i += wordsAtOnce * k.group {
		depth := min(wordsAtOnce*k.group, x.k-i)
		for j := range cols {
			for part := range min(k.group, depth) {
				from := run{unsafe.Add(panel.p, i/k.group*panel.step+j*k.word+part*k.b.size), panel.step}
				k.b.convert(run{columns.at(j, i+part), k.group * columns.col}, from, op.CeilDiv(depth-part, k.group))
			}
		}
	}
}
