package gpu

import (
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

// padded is an encoder's attention over sequences of different lengths.
func padded(t op.DType, batch, tokens int) op.Attention {
	d := optest.Attention(t, batch, 12, tokens, tokens, 32, false, false)
	d.MaskType, d.MaskStrides, d.SaveLSE = t, [4]int{tokens, 0, 0, 1}, false
	return d
}

// largeAttention gives TestEveryKernelCompiles the forward kernel's shapes for large problems. They are too slow for the reference.
func largeAttention() []op.Desc {
	masked := padded(op.Float16, 64, 128)
	masked.MaskStrides[2] = masked.Keys
	return []op.Desc{padded(op.Float16, 64, 128), masked}
}

// ownAttentionCases reach each head size and kind of mask of the kernels for tensor cores.
// Only a GPU compiles them: they would add many variants, and no new code, to TestEveryKernelCompiles.
func ownAttentionCases() (cases []optest.Case) {
	for _, backward := range []bool{false, true} {
		add := func(d op.Attention, spread float64) {
			c := optest.AttentionCase(d)
			c.Spread = spread
			cases = append(cases, c)
		}
		for _, dim := range []int{24, 64, 104, 200} {
			d := optest.Attention(op.Float16, 2, 4, 333, 401, dim, true, backward)
			d.KVHeads, d.Offset = 2, 37
			add(d, 1)
			d.Causal, d.Offset, d.ValueDim = false, 0, dim-8
			d.MaskType, d.MaskStrides = op.Float32, [4]int{d.Keys * d.Queries, 0, d.Keys, 1}
			add(d, 1)
			d.MaskType, d.MaskStrides = op.Bool, [4]int{d.Keys * d.Heads, d.Keys, 0, 1}
			add(d, 1)
			d.Dropout, d.SaveCorrection = true, !backward
			add(optest.WithBias(d, op.Float32, [3]int{1, d.Heads, d.Queries}), 1)
		}
		if !backward {
			add(optest.Attention(op.Float16, 1, 2, 100, 900, 64, false, false), 6)
		}
	}
	// These save nothing for a gradient, and the last has a mask that can be read in pairs.
	for i, s := range [][3]int{{1, 1, 8}, {33, 500, 24}, {70, 131, 64}, {130, 200, 40}} {
		d := optest.Attention(op.Float16, 2, 4, s[0], s[1], s[2], i == 1, false)
		d.SaveLSE, d.KVHeads, d.Plain = false, 2, i == 3
		if i > 1 {
			d.MaskType, d.MaskStrides = []op.DType{op.Bool, op.Float16}[i-2], [4]int{d.Keys * d.Queries, 0, d.Keys, 1}
		}
		cases = append(cases, optest.AttentionCase(d))
	}
	// Large scores, and a mask that hides with the least float, leave a mean of the values.
	huge := optest.AttentionCase(optest.Attention(op.Float16, 1, 1, 3, 200, 64, false, false))
	huge.Name, huge.Inputs = "huge scores", map[int][]float64{op.AttentionQ: {32768}, op.AttentionK: {24576}}
	least := optest.AttentionCase(padded(op.BFloat16, 1, 70))
	least.Name, least.Inputs = "the least float", map[int][]float64{op.AttentionQ: {0}, op.AttentionMask: {-3e38}}
	flat := optest.AttentionCase(optest.Attention(op.Float16, 1, 1, 70, 70, 64, true, false))
	flat.Name, flat.Scalars = "a scale of 0", []float64{0}
	return append(cases, huge, least, flat)
}

func TestAttention(t *testing.T) { checkFamily(t, op.FamilyAttention, ownAttentionCases()) }

// withoutWgmma is a GPU that attends on tensor cores as those before Hopper do.
type withoutWgmma struct{ *device }

func (w withoutWgmma) Algorithms(op.Family) []backend.Algorithm {
	return []backend.Algorithm{backend.For("mma", func(d op.Attention) (*backend.Plan, error) {
		b := &builder{device: w.device}
		if err := chooseAttentionShapes(&d, false).plan(b, d); err != nil {
			return nil, err
		}
		return b.finish()
	})}
}

func TestAttentionWithoutWgmma(t *testing.T) {
	gpu := openGPU(t)
	for _, c := range append(optest.Cases(op.FamilyAttention), ownAttentionCases()...) {
		if d := c.Desc.(op.Attention); tensorAttentionRefusal(gpu.Arch, &d) == nil {
			t.Run(c.String(), func(t *testing.T) {
				t.Parallel()
				optest.Check(t, withoutWgmma{gpu}, c)
			})
		}
	}
}

// On a GPU with one multiprocessor, small problems take the shapes that are meant for large ones.
func TestAttentionWithManyBlocksEach(t *testing.T) {
	small := openSmallHopper(t, 1)
	var cases []optest.Case
	for _, c := range append(optest.Cases(op.FamilyAttention), ownAttentionCases()...) {
		if d := c.Desc.(op.Attention); !d.Backward && !d.Dropout && paddedDim(&d) < attentionWidest && tensorAttentionRefusal(small.Arch, &d) == nil {
			cases = append(cases, c)
		}
	}
	checkAll(t, onlyAlgorithms{small, "tensor-cores"}, cases)
}

func benchmarkedAttention() (problems []op.Desc) {
	for _, backward := range []bool{false, true} {
		problems = append(problems,
			optest.Attention(op.BFloat16, 8, 12, 1024, 1024, 64, true, backward),
			optest.Attention(op.BFloat16, 64, 6, 256, 256, 64, true, backward),
			optest.Attention(op.BFloat16, 4, 16, 2048, 2048, 128, true, backward),
			optest.Attention(op.Float32, 8, 12, 1024, 1024, 64, true, backward))
	}
	return append(problems, padded(op.Float16, 1, 128), padded(op.Float16, 64, 128))
}

func BenchmarkAttentionExtras(b *testing.B) {
	for _, backward := range []bool{false, true} {
		plain := optest.Attention(op.BFloat16, 16, 12, 512, 512, 64, false, backward)
		dropping := plain
		dropping.Dropout = true
		for _, d := range []op.Attention{plain, dropping, optest.WithBias(plain, plain.Type, [3]int{1, 12, 512})} {
			benchmarkPlans(b, d.String(), d)
		}
	}
}

func BenchmarkAttention(b *testing.B) {
	for _, d := range benchmarkedAttention() {
		benchmarkPlans(b, d.String(), d)
	}
}
