package gpu

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// planPointwiseConv gives cuBLASLt a convolution that is a matrix product as it lies in memory.
func planPointwiseConv(b *builder, d op.Conv) error {
	if d.Pass == op.ConvFilterGrad || d.Groups != 1 || d.Taps() != 1 || d.Stride != [2]int{1, 1} || d.Pad != [2]int{} || d.In != d.Out {
		return backend.Refuse("needs a 1×1 filter with no stride, padding or groups, and has no filter gradient")
	}
	channels := [2]int{d.OutChannels, d.InChannels}
	n, k := channels[d.Pass], channels[1-d.Pass]
	p := product{MatMul: op.MatMul{
		M: d.N * d.In[0] * d.In[1], N: n, K: k, A: op.RowMajor(d.Type, k), C: op.RowMajor(d.Type, n),
		B:        op.Matrix{Type: d.Type, Row: d.FilterStrides[1-d.Pass], Col: d.FilterStrides[d.Pass]},
		Epilogue: d.Epilogue, BiasType: d.Type, TF32: d.TF32,
	}}
	if d.HasResidual {
		p.Residual = p.C
	}
	for to, from := range [...]int{
		op.MatMulA: convSource(&d), op.MatMulB: op.ConvW, op.MatMulC: d.Result(), op.MatMulBias: op.ConvBias, op.MatMulResidual: op.ConvResidual,
	} {
		if p.refs[to] = operand(from); d.Misaligned.Has(from) {
			p.Misaligned |= 1 << to
		}
	}
	p.Normalize()
	err := ltChoice{}.plan(b, p)
	b.reluctant, b.passes = b.passes > 1 || b.Arch == 90 && d.Type.IsHalf() && wgmmaConvPays(&p, d.ConstFilter), 0
	return err
}

// wgmmaConvPays reports whether our own kernel is the quicker. It hides a residual behind its product,
// and given tiles enough, all the rest of the epilogue. It also fetches constant weights while the kernel ahead runs.
func wgmmaConvPays(p *product, constant bool) bool {
	const fullTile, manyTiles = 64, 1 << 21
	return (p.N|p.K)%8 == 0 && min(p.N, p.K) >= fullTile && (p.HasResidual || constant || p.M*p.N >= manyTiles)
}
