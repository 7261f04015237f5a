package gpu

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func gatherOf(outer, length, block, count int, backward bool) op.Gather {
	return op.Gather{Type: op.Float32, IndexType: op.Int64, Outer: outer, Length: length, Block: block, Count: count, Backward: backward}
}

// skewedIndices draws length·u^power, for uniform u.
func skewedIndices(count, length int, power float64) []float64 {
	random, indices := rand.New(rand.NewPCG(3, 4)), make([]float64, count)
	for i := range indices {
		indices[i] = math.Floor(float64(length) * math.Pow(random.Float64(), power))
	}
	return indices
}

// ownGatherCases have rows that cover runs of every level, and sorts whose blocks loop.
func ownGatherCases() (cases []optest.Case) {
	matched, half := gatherOf(5, 90, 3, 3000, true), gatherOf(2, 9, 520, 700, true)
	matched.MatchOuter, matched.Accumulate, half.Type = true, true, op.BFloat16
	for _, d := range []op.Gather{gatherOf(1, 256, 2, 270000, true), gatherOf(6, 255, 4, 9000, true), gatherOf(3, 400, 1, 5000, false), matched, half} {
		cases = append(cases, optest.Case{Desc: d, Inputs: map[int][]float64{op.GatherIndex: skewedIndices(d.Count+1, d.Length, 8)}})
	}
	for _, backward := range []bool{false, true} {
		d := gatherOf(2, 256, 1, 900, backward)
		d.Unordered = true
		cases = append(cases, optest.Case{Name: "many bad indices", Desc: d, Inputs: map[int][]float64{op.GatherIndex: {3, 256, 256}}})
	}
	return append(cases, stagedGatherCases()...)
}

// stagedGatherCases have groups of each size, a ragged last group, and a full shared memory.
func stagedGatherCases() (cases []optest.Case) {
	for _, d := range []op.Gather{
		{Type: op.Float16, Outer: 7, Length: 700, Block: 1, Count: 9000},
		{Type: op.Float64, Outer: 10, Length: 37, Block: 3, Count: 200, Accumulate: true},
		{Type: op.BFloat16, Outer: 8, Length: 1100, Block: 2, Count: 300},
		{Type: op.Float32, Outer: 1601, Length: 3, Block: 1, Count: 600, Accumulate: true},
		{Type: op.Float32, Outer: 3, Length: 50, Block: 1, Count: 8192},
	} {
		d.IndexType, d.Backward = op.Int64, true
		cases = append(cases, optest.Case{Desc: d, Inputs: map[int][]float64{op.GatherIndex: skewedIndices(d.Count, d.Length, 4)}})
	}
	return cases
}

func TestGather(t *testing.T) { checkFamily(t, op.FamilyGather, ownGatherCases()) }

// wideKeys is a GPU whose only gather sorts with the keys that 2³¹ rows or indices need.
type wideKeys struct{ *device }

func (w wideKeys) Algorithms(op.Family) []backend.Algorithm {
	return []backend.Algorithm{backend.For("sorted", func(d op.Gather) (*backend.Plan, error) {
		b := &builder{device: w.device}
		b.sortedGatherGrad(&d, op.Uint64)
		return b.finish()
	})}
}

func TestGatherGradWithWideKeys(t *testing.T) {
	d := gatherOf(2, 700, 4, 9000, true)
	optest.Check(t, wideKeys{openGPU(t)}, optest.Case{Desc: d, Inputs: map[int][]float64{op.GatherIndex: skewedIndices(d.Count, d.Length, 8)}})
}

// benchmarkIndexed times every algorithm on a problem whose indices are int64, drawn by skewedIndices.
func benchmarkIndexed(b *testing.B, name string, d op.Desc, power float64) {
	b.Run(name, func(b *testing.B) {
		r := newRig(b)
		for _, plan := range r.plans(d) {
			call, bytes := r.randomCall(d, plan.Workspace), 0
			for i, o := range d.Operands() {
				if bytes += o.Bytes(); o.Limit > 0 {
					r.must(r.Upload(call.Args[i], encode(op.Int64, skewedIndices(o.Len(), o.Limit, power))))
				}
			}
			r.must(r.Sync())
			b.Run(plan.Algorithm, func(b *testing.B) { benchmarkPlan(b, plan, []backend.Call{call}, bytes) })
		}
	})
}

func BenchmarkGather(b *testing.B) {
	for _, s := range []struct {
		name                        string
		outer, length, block, count int
		power                       float64
	}{
		{"digits", 1, 60000, 784, 128, 1}, {"batch", 256, 4096, 128, 2048, 1}, {"embed", 1, 50257, 768, 65536, 1},
		{"scalar", 4096, 8192, 1, 4096, 1}, {"skewed", 1, 50257, 768, 65536, 8}, {"small", 1, 1000, 64, 512, 1},
		{"scalar-skewed", 4096, 8192, 1, 4096, 8}, {"scalar-few-rows", 4096, 10, 1, 4096, 1}, {"scalar-long", 800, 16000, 1, 8000, 1},
		{"scalar-sparse", 1600, 30000, 1, 600, 1}, {"triples", 2000, 3000, 3, 1500, 1}, {"scalar-short", 40000, 300, 1, 520, 1},
	} {
		benchmarkIndexed(b, s.name, gatherOf(s.outer, s.length, s.block, s.count, false), s.power)
		grad := gatherOf(s.outer, s.length, s.block, s.count, true)
		grad.Unordered = true // for comparison; the sorted algorithm is the same without it
		benchmarkIndexed(b, s.name+"-grad", grad, s.power)
	}
}
