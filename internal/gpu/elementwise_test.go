package gpu

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

var (
	gateProgram = expr.Compile(1, expr.Input(0).Then(expr.OpSiLU).Sub(expr.Scalar(0)))
	addProgram  = expr.Compile(2, expr.Input(0).Add(expr.Input(1)))
)

func TestElementwise(t *testing.T) { optest.Run(t, openGPU(t), op.FamilyMap) }

// ownMapCases reach the paths for whole vectors, which random shapes seldom do.
func ownMapCases() (cases []optest.Case) {
	for _, t := range []op.DType{op.Int8, op.BFloat16, op.Float32, op.Float64} {
		nchw, nhwc, channels := op.Dense(t, 3, 80, 12, 12), op.ChannelsLast(t, 3, 80, 12, 12), op.Dense(t, 80, 1, 1)
		bias, _ := channels.Broadcast(nchw.Dims())
		for _, m := range []op.Map{
			op.NewMap(copyProgram, nchw, nhwc), op.NewMap(addProgram, nhwc, nhwc, nchw), op.NewMap(addProgram, nhwc, bias, nchw),
			op.NewMap(addProgram, nchw, bias, nchw), op.NewMap(addProgram, nhwc, bias, nhwc),
		} {
			cases = append(cases, optest.Case{Desc: m})
		}
	}
	return cases
}

func TestElementwiseVectors(t *testing.T) { checkAll(t, openGPU(t), ownMapCases()) }

func checkAll(t *testing.T, d backend.Backend, cases []optest.Case) {
	for _, c := range cases {
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			optest.Check(t, d, c)
		})
	}
}

// hugeMaps have more than 2³² elements.
func hugeMaps() []op.Map {
	const rows, cols = 1<<16 + 4, 1<<16 + 16
	dense, transposed, row := op.Dense(op.Uint8, rows, cols), op.Dense(op.Uint8, cols, rows), op.Dense(op.Uint8, cols)
	repeated, _ := row.Broadcast(dense.Dims())
	return []op.Map{
		op.NewMap(addProgram, dense, dense, dense),
		op.NewMap(addProgram, dense, repeated, dense),
		op.NewMap(addProgram, dense, transposed.Permute(1, 0), dense),
	}
}

func TestElementwisePast32Bits(t *testing.T) {
	r := newRig(t)
	pattern := make([]byte, 1000003)
	_, _ = rand.NewChaCha8([32]byte{}).Read(pattern)
	n := hugeMaps()[0].Operands()[0].Len()
	x, y := r.alloc(n), r.alloc(n)
	r.repeat(x, n, pattern)
	for _, m := range hugeMaps() {
		for _, plan := range r.plans(m) {
			r.must(r.handle.Fill(address(y), 0, n))
			r.must(plan.Run(r.stream, &backend.Call{Args: []backend.Ptr{x, x, y}}))
			got := make([]byte, 200000)
			for _, start := range []int{0, 1<<31 - len(got)/2, 1<<32 - len(got)/2, n - len(got)} {
				r.must(r.Download(got, y.Add(start)))
				for j, v := range got {
					i, cols := start+j, m.Shape[m.Rank-1]
					other := i/cols*m.Strides[1][0] + i%cols*m.Strides[1][m.Rank-1]
					if want := pattern[i%len(pattern)] + pattern[other%len(pattern)]; v != want {
						t.Fatalf("%s, strides %v: element %d is %d, want %d", plan.Algorithm, m.Strides[1], i, v, want)
					}
				}
			}
		}
	}
}

func TestDivisor(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100000 {
		d := min(1+random.IntN(1<<random.IntN(32)), 1<<31)
		by := newDivisor(d)
		for _, n := range []int{0, d - 1, d % (1 << 31), random.IntN(1 << 31), 1<<31 - 1} {
			if got := (uint32(uint64(n)*uint64(by.multiplier)>>32) + uint32(n)) >> by.shift; int(got) != n/d {
				t.Fatalf("%d / %d gives %d", n, d, got)
			}
		}
	}
}

func BenchmarkElementwise(b *testing.B) {
	flat := op.Dense(op.Float32, 1<<28)
	b.Run("memcpy", func(b *testing.B) {
		r := newRig(b)
		call := r.randomCall(op.NewMap(copyProgram, flat, flat), 0)
		r.must(r.Sync())
		benchmarkPlan(b, &backend.Plan{Run: func(s backend.Stream, c *backend.Call) error {
			return s.(*stream).handle.Copy(address(c.Args[1]), address(c.Args[0]), flat.Bytes())
		}}, []backend.Call{call}, 2*flat.Bytes())
	})
	benchmarkPlans(b, "copy", op.NewMap(copyProgram, flat, flat))
	benchmarkPlans(b, "gate", op.NewMap(gateProgram, flat, flat))
	misaligned := op.NewMap(gateProgram, flat, flat)
	misaligned.Misaligned = 3
	benchmarkPlans(b, "gate-misaligned", misaligned)
	for _, t := range []op.DType{op.Int8, op.BFloat16, op.Float32} {
		nchw, nhwc, channels := op.Dense(t, 256, 128, 56, 56), op.ChannelsLast(t, 256, 128, 56, 56), op.Dense(t, 128, 1, 1)
		bias, _ := channels.Broadcast(nchw.Dims())
		benchmarkPlans(b, fmt.Sprint("to-channels-last-", t), op.NewMap(copyProgram, nchw, nhwc))
		benchmarkPlans(b, fmt.Sprint("bias-", t), op.NewMap(addProgram, nhwc, bias, nhwc))
	}
	hidden := op.Dense(op.BFloat16, 8192, 3072)
	benchmarkPlans(b, "gelu-bfloat16", op.NewMap(op.GELUTanh.Program(), hidden, hidden))
}
