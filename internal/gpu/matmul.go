package gpu

import (
	"errors"
	"fmt"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

func init() {
	register(
		algorithm("wgmma-tile", func(b *builder, d op.MatMul) error { return planTileProduct(b, newProduct(d)) }),
		productAlgorithm("cublaslt", func(b *builder, p product) error {
			b.reluctant = wgmmaPays(b.device, &p)
			return ltChoice{}.plan(b, p)
		}),
		productAlgorithm("wgmma", planWgmma(0)),
		productAlgorithm("wgmma-2", planWgmma(1)),
		productAlgorithm("cublaslt-fused", ltChoice{fusion: fuseMost}.plan),
		productAlgorithm("cublaslt-unfused", ltChoice{fusion: fuseLeast}.plan),
	)
	for rank := 1; rank < ltRanks; rank++ {
		register(productAlgorithm(fmt.Sprint("cublaslt-", rank+1), ltChoice{rank: rank}.plan))
	}
	register(
		productAlgorithm("cublaslt-no-workspace", ltChoice{noWorkspace: true}.plan),
		productAlgorithm("skinny", planSkinnyProduct),
		productAlgorithm("tiled", planTiledProduct),
	)
}

// A product is a MatMul with the places of its operands.
type product struct {
	op.MatMul
	refs [op.MatMulOperands]ref
}

func newProduct(d op.MatMul) product {
	return product{d, [op.MatMulOperands]ref(operands(op.MatMulOperands))}
}

// productAlgorithm is for an algorithm that has neither a norm nor a gate.
func productAlgorithm(name string, plan func(*builder, product) error) deviceAlgorithm {
	return algorithm(name, func(b *builder, d op.MatMul) error {
		if d.Normed || d.Gated {
			return backend.Refuse("cannot take in a norm or a gate")
		}
		return plan(b, newProduct(d))
	})
}

func isRefusal(err error) bool { return errors.As(err, new(backend.Refusal)) }

// sumType is the type in which the product's sums are kept.
func (p *product) sumType() op.DType { return sumType(p.A.Type) }

func sumType(t op.DType) op.DType {
	if t.IsFloat() {
		return t.Wide()
	}
	return op.Int32
}

// view returns A, B, or an operand that the epilogue uses, spread to C's shape.
func (p *product) view(operand int) view {
	v := view{at: p.refs[operand], misaligned: p.Misaligned.Has(operand)}
	switch operand {
	case op.MatMulA:
		v.Layout = p.Layout(p.A, p.M, p.K)
	case op.MatMulB:
		v.Layout = p.Layout(p.B, p.K, p.N)
	case op.MatMulC:
		v.Layout = p.Layout(p.C, p.M, p.N)
	case op.MatMulBias:
		v.Layout = p.Layout(op.Matrix{Type: p.BiasType, Col: 1}, p.M, p.N)
	case op.MatMulResidual:
		v.Layout = p.Layout(p.Residual, p.M, p.N)
	case op.MatMulAux:
		v.Layout = p.AuxLayout()
	}
	return v
}

// finishProduct adds a pass that takes sums through e, which is p's epilogue or the end of it, into C.
func (b *builder) finishProduct(p *product, sums view, e op.Epilogue) {
	c, aux := p.view(op.MatMulC), p.view(op.MatMulAux)
	views := []view{
		op.EpilogueSum:      sums,
		op.EpilogueBias:     p.view(op.MatMulBias),
		op.EpilogueResidual: p.view(op.MatMulResidual),
		op.EpilogueAux:      aux,
		op.EpilogueOld:      c,
		op.EpilogueInputs:   c,
	}
	if e == (op.Epilogue{}) {
		b.copyView(c, sums)
		return
	}
	if e.Aux == op.AuxSave {
		views = append(views, aux)
	}
	b.apply(e.Program(), views...)
	b.passes++
}

// sumOverK adds the pass for p's Sum, if it has one.
func (b *builder) sumOverK(p *product, useScratch bool) {
	if p.Sum == op.SumNone {
		return
	}
	b.passes++
	x := p.view(op.MatMulA)
	if p.Sum == op.SumB {
		x = p.view(op.MatMulB)
		x.Layout = x.Permute(1, 0)
	}
	b.sumLongRows(x, p.SumType, p.refs[op.MatMulSum], p.SumAccumulate, useScratch)
}

// sumLongRows sums each row of x. Given scratch memory, it splits long rows between blocks, and then sums their parts.
func (b *builder) sumLongRows(x view, outType op.DType, out ref, accumulate, useScratch bool) {
	const shortestStretch, blocksPerMultiprocessor = 128, 4
	parts := min(x.Shape[1]/shortestStretch, op.CeilDiv(blocksPerMultiprocessor*b.Multiprocessors, max(sumBlocks(x), 1)))
	if useScratch && parts > 4 {
		defer b.releaseTo(b.scratchTop)
		partial := view{Layout: op.Dense(sumType(x.Type), parts, x.Shape[0])}
		partial.at = b.scratch(partial.Bytes())
		b.sumRows(x, parts, partial.Type, partial.at, false)
		x = view{Layout: partial.Permute(1, 0), at: partial.at}
	}
	b.sumRows(x, 1, outType, out, accumulate)
}

// sumShape says how matmul_sum.cu's threads cover x.
func sumShape(x view) (vec int, alongK bool) {
	vec = op.VectorBytes / x.Type.Size()
	if x.misaligned || x.Strides[0] != 1 || x.Strides[1]%vec != 0 || x.Shape[0]%vec != 0 {
		return 1, x.Strides[1] == 1 || x.Shape[0] <= 8
	}
	return vec, false
}

func sumBlocks(x view) int {
	vec, alongK := sumShape(x)
	if alongK {
		return op.CeilDiv(x.Shape[0], 8)
	}
	return op.CeilDiv(x.Shape[0], 32*vec)
}

// sumRows sums each row of x in parts, and writes them as [parts, rows].
func (b *builder) sumRows(x view, parts int, outType op.DType, out ref, accumulate bool) {
	vec, alongK := sumShape(x)
	k := kernel{"matmul_sum.cu", "matmul_sum", defines{"S": x.Type, "OUT": outType, "VEC": vec, "ALONG_K": alongK}}
	g := grid{blocks: [3]int{sumBlocks(x), parts}, threads: [3]int{256}}
	b.launch(k, g, x.at, out, x.Shape[0], x.Shape[1], op.CeilDiv(x.Shape[1], parts), x.Strides[0], x.Strides[1], accumulate)
}
