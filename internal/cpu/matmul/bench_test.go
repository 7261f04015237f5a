package matmul

import (
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

// heuristic picks a plan as a device does: the first that is not reluctant.
func heuristic(t testing.TB, m *host.Machine, d op.MatMul) *backend.Plan {
	for _, algorithm := range m.Algorithms(op.FamilyMatMul) {
		if plan, err := algorithm.Plan(d); err == nil && !plan.Reluctant {
			return plan
		}
	}
	t.Fatalf("no algorithm is willing to take %v", d)
	return nil
}

// prepare returns a function that runs a plan on random operands, and one that frees them.
func prepare(t testing.TB, m *host.Machine, d op.MatMul, plan *backend.Plan) (run, free func()) {
	pool := backend.NewPool(m, 1<<30)
	alloc := func(bytes int) backend.Ptr {
		block, err := pool.Get(bytes)
		if err != nil {
			t.Fatal(err)
		}
		return block.Ptr
	}
	stream, err := m.NewStream()
	if err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(1, 2))
	call := &backend.Call{Workspace: alloc(plan.Workspace), Scalars: []float64{0.5}}
	for _, o := range d.Operands() {
		p, size := alloc(o.Bytes()), o.Type.Size()
		const pattern = 4099 // elements
		memory := backend.Slice[byte](p, o.Bytes())
		for at := 0; at < min(len(memory), pattern*size); at += size {
			o.Type.Store(p.Add(at).Host(), 8*random.NormFloat64())
		}
		for at := pattern * size; size > 0 && at < len(memory); {
			at += copy(memory[at:], memory[:at])
		}
		call.Args = append(call.Args, p)
	}
	if packing := plan.Packing; packing != nil {
		packed := alloc(packing.Bytes)
		if err := packing.Run(stream, packed, call.Args[packing.Operand]); err != nil {
			t.Fatal(err)
		}
		call.Args[packing.Operand] = packed
	}
	return func() {
		if err := plan.Run(stream, call); err != nil {
			t.Fatal(err)
		}
	}, pool.Close
}

func constant(d *op.MatMul) { d.ConstB = true }

func shaped(t op.DType, m, n, k int, edits ...func(*op.MatMul)) op.MatMul {
	return optest.Finish(optest.Product(t, m, n, k), edits...)
}

func BenchmarkProducts(b *testing.B) {
	isa, err := host.ChooseISA()
	if err != nil {
		b.Fatal(err)
	}
	m := newMachine(b, isa, runtime.GOMAXPROCS(0))
	for _, d := range []op.MatMul{
		shaped(op.Float32, 64, 64, 64),
		shaped(op.Float32, 1024, 1024, 1024),
		shaped(op.Float32, 1024, 1024, 1024, optest.TransposeA, optest.TransposeB),
		shaped(op.Float32, 128, 1536, 384, optest.TransposeB, constant),
		shaped(op.Float32, 1, 4096, 4096),
		shaped(op.Float32, 1, 4096, 4096, optest.TransposeB),
		shaped(op.Float32, 128, 128, 3136, optest.Modes[7].Edit),
		shaped(op.Float32, 128, 3136, 128, optest.Modes[2].Edit),
		shaped(op.Float64, 1024, 1024, 1024),
		shaped(op.Float16, 1024, 1024, 1024),
		shaped(op.BFloat16, 1024, 1024, 1024),
		shaped(op.Int8, 1024, 1024, 1024, constant),
	} {
		b.Run(d.String(), func(b *testing.B) {
			run, free := prepare(b, m, d, heuristic(b, m, d))
			defer free()
			for b.Loop() {
				run()
			}
			b.ReportMetric(2*float64(d.M*d.N*d.K*b.N)/float64(b.Elapsed()), "Gop/s")
		})
	}
}
