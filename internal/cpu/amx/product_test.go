package amx

import (
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// The families' tests are too small for most blockings to be chosen, so these are drawn at random.
func TestAnyBlocking(t *testing.T) {
	m := host.New(bestISA(), 3)
	defer func() { _ = m.Close() }()
	stream, _ := m.NewStream()
	random := rand.New(rand.NewPCG(1, 2))
	between := func(least, most int) int { return least + random.IntN(most-least+1) }
	for i := range 40 {
		x := Product{Type: types[i%2], Batches: between(1, 2), M: between(1, 70), N: between(1, 150), K: between(1, 260), Totals: i%4 < 2}
		b := blocking{perStep: StepBytes / x.Type.Size(), down: i%8 < 4, threads: m.Threads}
		b.rows, b.columns, b.slices = cutAxis(x.M, Side, between(1, 2)), cutAxis(x.N, 2*Side, between(1, 2)), cutAxis(x.K, b.perStep, between(1, 2-i%2))
		b.steps = op.CeilDiv(b.slices.longest(), b.perStep)
		b.slabSteps = min(between(1, 2*b.steps), b.steps)
		b.passSteps = between(1, b.slabSteps)

		call, values := &backend.Call{}, make([][]float64, 2)
		for operand, lines := range []int{x.M, x.N} {
			memory := backend.HostPtr(make([]byte, x.Batches*lines*x.K*x.Type.Size()))
			for at := range x.Batches * lines * x.K {
				values[operand] = append(values[operand], float64(between(-9, 9)))
				x.Type.Store(memory.Add(at*x.Type.Size()).Host(), values[operand][at])
			}
			row := x.K * x.Type.Size()
			first := func(_ *backend.Call, batch int) unsafe.Pointer { return memory.Add(batch * lines * row).Host() }
			x.A, x.B = x.B, &Matrix{Packer: NewPacker(m.ISA, x.Type), Columns: operand == 1, Line: row, Element: x.Type.Size(), First: first}
		}
		got := collect(&x)
		p := x.plan(m, b)
		call.Workspace = backend.HostPtr(slices.Repeat([]byte{0xff}, p.Workspace()))
		if err := p.Run(stream, call); err != nil || !slices.Equal(got, expected(&x, values[0], values[1])) {
			t.Errorf("%v %d×%d×%d with %+v: wrong sums, and the error %v", x.Type, x.M, x.N, x.K, b, err)
		}
	}
}

// collect has the product add each of its sums, and any total of its row, to a list. Integers start from their column's number.
func collect(x *Product) []float64 {
	got, sumType := make([]float64, x.Batches*x.M*x.N), op.Float32
	if x.Type == op.Int8 {
		sumType, x.Start = op.Int32, func(b Block, values []int32) {
			for i := range values {
				values[i] = int32(b.Column + i)
			}
		}
	}
	x.Result = func(Block) Region { return Region{} }
	x.Finish = func(b Block) {
		for i := range b.Rows * b.Columns {
			row, column := i/b.Columns, i%b.Columns
			to := &got[(b.Batch*x.M+b.Row+row)*x.N+b.Column+column]
			if *to += sumType.Load(b.Sums.From(row, column).First); x.Totals {
				*to += sumType.Load(b.Totals.From(row, 0).First)
			}
		}
	}
	return got
}

func expected(x *Product, a, b []float64) []float64 {
	want := make([]float64, x.Batches*x.M*x.N)
	for i := range want {
		row, column := a[i/x.N*x.K:][:x.K], b[(i/x.N/x.M*x.N+i%x.N)*x.K:]
		if x.Start != nil {
			want[i] = float64(i % x.N)
		}
		for k, v := range row {
			if want[i] += v * column[k]; x.Totals {
				want[i] += v
			}
		}
	}
	return want
}

func TestChosenBlockingsFitTheCaches(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	size := func() int { return 1 + random.IntN(1<<random.IntN(25)) }
	for i := range 200 {
		source, threads := &Matrix{Packer: NewPacker(host.Generic, types[i%2])}, []int{1, 2, 16, 96}[i/2%4]
		x := Product{Type: types[i%2], Batches: 1 + i%3, M: size(), N: size(), K: size(), A: source, B: source, StepUnit: 1 << (i % 4)}
		b := x.chooseBlocking(threads)
		if b.threads == 0 || b.heldLines()*b.slabSteps*StepBytes > mostHeldBytes || b.passSteps < b.steps && b.passSteps%x.StepUnit != 0 ||
			x.Type.IsFloat() && b.slices.longest() > mostFloatTerms {
			t.Errorf("%d×%d×%d in units of %d steps, on %d threads: %+v", x.M, x.N, x.K, x.StepUnit, threads, b)
		}
	}
}
