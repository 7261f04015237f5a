package spatial

import (
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

const (
	// blendTerms is the most rows that one call of a kernel adds up.
	blendTerms = 4
	// shortestBlend is the length from which a kernel beats a plain loop.
	shortestBlend = 8
)

// The operands of a blender's kernels, after blendTerms rows.
const (
	blendWeights = blendTerms
	blendEarlier = 2 * blendTerms
	blendResult  = blendEarlier + 1
)

// A blender has the vector kernels for weighted sums of rows. They are indexed by their number of terms.
type blender struct {
	// whole makes a sum in one call.
	whole [blendTerms + 1]*elementwise.Kernel
	// A longer sum is kept in the wide type: first begins it, middle adds to it, and last adds to it and stores it.
	first, middle *elementwise.Kernel
	last          [blendTerms + 1]*elementwise.Kernel
}

func newBlender(isa host.ISA, from, to op.DType, mostTerms int) *blender {
	wide := to.Wide()
	compile := func(terms int, continues bool, result op.DType) *elementwise.Kernel {
		spec, sum := elementwise.Spec{Compute: wide}, expr.Const(0)
		if continues {
			sum = expr.Input(blendEarlier)
		}
		for i := range terms {
			spec.Types[i], spec.Cols[i], spec.Types[blendWeights+i] = from, 1, wide
			if term := expr.Input(i).Mul(expr.Input(blendWeights + i)); i > 0 || continues {
				sum = term.Add(sum)
			} else {
				sum = term
			}
		}
		spec.Types[blendEarlier], spec.Cols[blendEarlier], spec.Types[blendResult], spec.Cols[blendResult] = wide, 1, result, 1
		spec.Program = expr.Compile(blendResult, sum)
		return elementwise.Compile(isa, spec)
	}
	b := &blender{}
	for terms := range min(mostTerms, blendTerms) + 1 {
		if b.whole[terms] = compile(terms, false, to); terms > 0 && mostTerms > blendTerms {
			b.last[terms] = compile(terms, true, to)
		}
	}
	if mostTerms > blendTerms {
		b.first, b.middle = compile(blendTerms, false, wide), compile(blendTerms, true, wide)
	}
	return b
}

// A blend makes weighted sums of rows of one length, one after another.
type blend struct {
	*blender
	block        elementwise.Block
	result       unsafe.Pointer
	terms, added int
}

// start prepares for rows of the given length. The scratch memory holds one row of the wide type.
func (b *blend) start(kernels *blender, length int, scratch unsafe.Pointer) {
	b.blender, b.block.Rows, b.block.Cols, b.block.Ptr[blendEarlier] = kernels, 1, length, scratch
}

// begin starts a sum. It is stored once add has been called for each term.
func (b *blend) begin(result unsafe.Pointer, terms int) {
	if b.result, b.terms, b.added = result, terms, 0; terms == 0 {
		b.block.Ptr[blendResult] = result
		b.whole[0].Run(&b.block)
	}
}

// add takes a term. Its memory must stay as it is until the sum's last term, or the next multiple of blendTerms.
func (b *blend) add(row, weight unsafe.Pointer) {
	slot := b.added % blendTerms
	b.block.Ptr[slot], b.block.Ptr[blendWeights+slot] = row, weight
	b.added++
	kernel, result := b.middle, b.block.Ptr[blendEarlier]
	switch {
	case b.added == b.terms && b.terms <= blendTerms:
		kernel, result = b.whole[b.terms], b.result
	case b.added == b.terms:
		kernel, result = b.last[slot+1], b.result
	case b.added == blendTerms:
		kernel = b.first
	case slot < blendTerms-1:
		return
	}
	b.block.Ptr[blendResult] = result
	kernel.Run(&b.block)
}
