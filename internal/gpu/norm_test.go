package gpu

import (
	"testing"

	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func init() { moreCases = append(moreCases, ownNormCases()...) }

// ownNormCases have blocks that take many turns, whole blocks for a row, and rows in pieces.
func ownNormCases() (cases []optest.Case) {
	ramp := make([]float64, 40000)
	for i := range ramp {
		ramp[i] = 1000 + float64(i)/1024
	}
	for _, backward := range []bool{false, true} {
		add := func(d op.Norm, inputs map[int][]float64) {
			cases = append(cases, optest.Case{Desc: d, Scalars: []float64{1e-5}, Inputs: inputs})
		}
		add(optest.LayerNorm(op.Float32, 9001, 260, backward), nil)
		add(optest.LayerNorm(op.BFloat16, 150, 8192, backward), nil)
		add(optest.LayerNorm(op.BFloat16, 100, 16384, backward), nil)
		add(optest.LayerNorm(op.Float32, 2, len(ramp), backward), map[int][]float64{op.NormX: ramp})
		rms := optest.LayerNorm(op.Float32, 1, 600001, backward)
		rms.RMS = true
		add(rms, nil)
	}
	for i, length := range []int{136, 256, 384, 776, 1536} {
		d := optest.LayerNorm([]op.DType{op.Float16, op.BFloat16}[i%2], 37+1100*(1-i%2), length, false)
		if d.RMS, d.Bias, d.Weight = i == 2, i != 2, i != 1; i == 3 {
			d.WeightType = op.Float32
		}
		cases = append(cases, optest.Case{Desc: d, Scalars: []float64{1e-5}})
	}
	return cases
}

func TestNorm(t *testing.T) { checkFamily(t, op.FamilyNorm, ownNormCases()) }

func benchmarkedNorms() (problems []op.Desc) {
	for _, t := range []op.DType{op.BFloat16, op.Float32} {
		for _, s := range [][2]int{{16384, 384}, {1 << 19, 64}, {65536, 768}, {8192, 4096}, {4096, 8192}, {8, 1 << 22}} {
			problems = append(problems, optest.LayerNorm(t, s[0], s[1], false), optest.LayerNorm(t, s[0], s[1], true))
		}
	}
	return problems
}

func BenchmarkNorm(b *testing.B) {
	for _, d := range benchmarkedNorms() {
		benchmarkPlans(b, d.String(), d)
	}
}
