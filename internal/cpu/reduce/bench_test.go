package reduce

import (
	"testing"

	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/op"
)

func BenchmarkReduce(b *testing.B) {
	m := cputest.Best(b, Register)
	for _, kind := range []op.Reduction{op.Sum, op.Max, op.ArgMax} {
		for _, size := range [][3]int{{1, 1 << 22, 1}, {4096, 768, 1}, {100000, 10, 1}, {1, 4096, 768}, {1, 25088, 64}, {1, 500000, 3}, {50000, 4, 8}} {
			d := op.Reduce{Kind: kind, Type: op.Float32, Outer: size[0], Length: size[1], Inner: size[2]}
			cputest.Benchmark(b, m, d.String(), d)
		}
	}
}

func BenchmarkSoftmax(b *testing.B) {
	m := cputest.Best(b, Register)
	for _, size := range [][2]int{{128, 10}, {50000, 10}, {1536, 128}, {6144, 512}, {64, 50257}, {1, 1 << 20}} {
		for _, backward := range []bool{false, true} {
			d := op.Softmax{Type: op.Float32, Rows: size[0], Length: size[1], Backward: backward}
			cputest.Benchmark(b, m, d.String(), d)
			loss := op.CrossEntropy{Type: op.Float32, LabelType: op.Int64, Rows: size[0], Classes: size[1], Backward: backward}
			cputest.Benchmark(b, m, loss.String(), loss)
		}
	}
}
