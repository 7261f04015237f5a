package gather

import (
	"math"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/op"
)

func gather(outer, length, block, count int) op.Gather {
	return op.Gather{Type: op.Float32, IndexType: op.Int64, Outer: outer, Length: length, Block: block, Count: count}
}

func BenchmarkGather(b *testing.B) {
	m := cputest.Best(b, Register)
	for _, d := range []op.Gather{
		gather(1, 50257, 768, 16384), gather(1, 60000, 784, 128), gather(1, 500000, 64, 100000), gather(1, 1000000, 24, 200000),
		gather(1, 1000000, 8, 200000), gather(16, 4096, 128, 2048), gather(512, 8192, 1, 4096), gather(1, 1<<22, 1, 1<<20), gather(1, 1000, 1, 1<<20),
	} {
		cputest.Benchmark(b, m, d.String(), d)
		d.Backward, d.Accumulate = true, true
		cputest.Benchmark(b, m, d.String(), d)
		cputest.Benchmark(b, m, d.String()+" skewed", d, func(r *cputest.Rig) {
			indices := backend.Slice[int64](r.Args[op.GatherIndex], d.Count)
			for at, i := range indices {
				indices[at] = int64(float64(d.Length) * math.Pow(float64(i)/float64(d.Length), 8))
			}
		})
	}
}
