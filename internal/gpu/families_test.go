package gpu

import (
	"fmt"
	"slices"
	"testing"

	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

// checkFamily runs the cases of every back end, and then those that reach the corners of this one.
func checkFamily(t *testing.T, family op.Family, own []optest.Case, mayIdle ...string) {
	d := openGPU(t)
	optest.Run(t, d, family, mayIdle...)
	for _, c := range own {
		t.Run("own/"+c.String(), func(t *testing.T) {
			t.Parallel()
			optest.Check(t, d, c)
		})
	}
}

// ownKernelCases lists this back end's own cases, but for maps and products.
func ownKernelCases() []optest.Case {
	return slices.Concat(ownConvCases(), ownPoolCases(), ownGatherCases(), ownReduceCases(), ownSoftmaxCases(), ownCrossEntropyCases())
}

func casesOf[D op.Desc](problems ...D) (cases []optest.Case) {
	for _, d := range problems {
		cases = append(cases, optest.Case{Desc: d})
	}
	return cases
}

func ownPoolCases() []optest.Case {
	tiles := func(t op.DType, average bool, w op.Window) op.Pool {
		return op.Pool{Type: t, N: 2, Channels: 24, Window: w, Backward: true, Average: average, Argmax: !average}
	}
	global := op.Pool{Type: op.Float32, N: 1, Channels: 4, Window: optest.Square(300, 300, 1, 0), Average: true}
	return append(casesOf(
		tiles(op.Float32, false, optest.Square(10, 3, 3, 1)), tiles(op.Float32, true, optest.Square(12, 3, 3, 1)),
		tiles(op.BFloat16, false, optest.Square(7, 2, 2, 0)), tiles(op.Float64, true, optest.Square(7, 7, 7, 0)),
	), optest.Case{Name: "a long average", Desc: global, Inputs: map[int][]float64{op.PoolX: {0.1}}})
}

func ownReduceCases() (cases []optest.Case) {
	for _, kind := range []op.Reduction{op.Sum, op.ArgMin} {
		cases = append(cases, casesOf(
			op.Reduce{Kind: kind, Type: op.BFloat16, Outer: 3, Length: 70000, Inner: 1},
			op.Reduce{Kind: kind, Type: op.Float16, Outer: 2, Length: 700, Inner: 264},
			op.Reduce{Kind: kind, Type: op.Int8, Outer: 2, Length: 5000, Inner: 5},
		)...)
	}
	return cases
}

func ownSoftmaxCases() (cases []optest.Case) {
	for _, backward := range []bool{false, true} {
		cases = append(cases, casesOf(
			op.Softmax{Type: op.Float32, Rows: 2, Length: 40004, Backward: backward},
			op.Softmax{Type: op.BFloat16, Rows: 3, Length: 20008, Backward: backward, Log: true},
		)...)
	}
	return cases
}

func ownCrossEntropyCases() []optest.Case {
	return casesOf(
		op.CrossEntropy{Type: op.Float32, LabelType: op.Int32, Rows: 128, Classes: 10},
		op.CrossEntropy{Type: op.Float32, LabelType: op.Int64, Rows: 300, Classes: 10},
	)
}

func TestPool(t *testing.T)         { checkFamily(t, op.FamilyPool, ownPoolCases(), "half-max") }
func TestReduce(t *testing.T)       { checkFamily(t, op.FamilyReduce, ownReduceCases()) }
func TestSoftmax(t *testing.T)      { checkFamily(t, op.FamilySoftmax, ownSoftmaxCases()) }
func TestCrossEntropy(t *testing.T) { checkFamily(t, op.FamilyCrossEntropy, ownCrossEntropyCases()) }
func TestRandom(t *testing.T)       { checkFamily(t, op.FamilyRandom, nil) }

func TestWeightedCrossEntropy(t *testing.T) { checkFamily(t, op.FamilyWeightedCrossEntropy, nil) }

func BenchmarkPool(b *testing.B) {
	for _, d := range []op.Pool{
		{N: 128, Channels: 32, Window: optest.Square(28, 2, 2, 0), Argmax: true},
		{N: 128, Channels: 64, Window: optest.Square(14, 2, 2, 0), Argmax: true},
		{N: 64, Channels: 64, Window: optest.Square(112, 2, 2, 0), Argmax: true},
		{N: 64, Channels: 64, Window: optest.Square(112, 3, 2, 1), Argmax: true},
		{N: 256, Channels: 2048, Window: optest.Square(7, 7, 1, 0), Average: true},
	} {
		d.Type = op.Float32
		for _, d.Backward = range []bool{false, true} {
			benchmarkPlans(b, d.String(), d)
		}
	}
}

func BenchmarkReduce(b *testing.B) {
	for _, kind := range []op.Reduction{op.Sum, op.ArgMax} {
		for _, s := range [][3]int{{1, 1 << 26, 1}, {1, 1<<26 + 1, 1}, {65536, 768, 1}, {1 << 22, 10, 1}, {1, 65536, 768}, {4096, 64, 128}, {1, 128, 128}} {
			d := op.Reduce{Kind: kind, Type: op.Float32, Outer: s[0], Length: s[1], Inner: s[2]}
			benchmarkPlans(b, d.String(), d)
		}
	}
}

func BenchmarkSoftmax(b *testing.B) {
	for _, t := range []op.DType{op.Float32, op.BFloat16} {
		for _, s := range [][2]int{{1 << 18, 128}, {32768, 1024}, {4096, 8192}, {1024, 50257}} {
			for _, backward := range []bool{false, true} {
				d := op.Softmax{Type: t, Rows: s[0], Length: s[1], Backward: backward}
				benchmarkPlans(b, d.String(), d)
			}
		}
	}
}

func BenchmarkCrossEntropy(b *testing.B) {
	for _, s := range [][2]int{{128, 10}, {1024, 50257}} {
		for _, backward := range []bool{false, true} {
			d := op.CrossEntropy{Type: op.Float32, LabelType: op.Int64, Rows: s[0], Classes: s[1], Backward: backward}
			benchmarkIndexed(b, fmt.Sprint(d), d, 1)
		}
	}
}

func BenchmarkRandom(b *testing.B) { benchmarkPlans(b, "2^26", op.Random{Len: 1 << 26}) }
