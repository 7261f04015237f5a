package elementwise

import (
	"slices"
	"testing"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

var (
	x, y, z     = expr.Input(0), expr.Input(1), expr.Input(2)
	copyProgram = expr.Compile(1, x)
	addProgram  = expr.Compile(2, x.Add(y))
	gateProgram = expr.Compile(1, x.Then(expr.OpSiLU).Sub(expr.Scalar(0)))
)

func flatMap(p *expr.Program, t op.DType, n int) op.Map {
	return op.NewMap(p, slices.Repeat([]op.Layout{op.Dense(t, n)}, p.Inputs+len(p.Outputs))...)
}

// broadcastAdd adds a float32 tensor of another shape to a matrix.
func broadcastAdd(rows, cols int, other ...int) op.Map {
	matrix, small := op.Dense(op.Float32, rows, cols), op.Dense(op.Float32, other...)
	stretched, _ := small.Broadcast(matrix.Dims())
	return op.NewMap(addProgram, matrix, stretched, matrix)
}

func transposition(t op.DType, rows, cols int) op.Map {
	l := op.Dense(t, cols, rows)
	return op.NewMap(copyProgram, l.Permute(1, 0), op.Dense(t, rows, cols))
}

func BenchmarkMap(b *testing.B) {
	m := cputest.Best(b, Register)
	bench := func(name string, d op.Desc, edits ...func(*cputest.Rig)) { cputest.Benchmark(b, m, name, d, edits...) }
	bench("large/copy", flatMap(copyProgram, op.Float32, 1<<26))
	bench("large/gate", flatMap(gateProgram, op.Float32, 1<<26))
	chain := expr.Compile(3, x.Mul(expr.Scalar(0)).Add(expr.Scalar(1)).Then(expr.OpTanh).Mul(y).Add(z))
	bench("large/chain", flatMap(chain, op.Float32, 1<<24))

	mean, variance := y.Sub(z).Mul(expr.Scalar(0)).Add(z), y.Mul(y).Sub(expr.Input(3)).Mul(expr.Scalar(1)).Add(expr.Input(3))
	adam := expr.Compile(4, x.Times(0.999).Sub(mean.Times(0.01).Div(variance.Then(expr.OpSqrt).Add(expr.Scalar(2)))), mean, variance)
	bench("adam", flatMap(adam, op.Float32, 3136*128), func(r *cputest.Rig) { r.Args[4], r.Args[5], r.Args[6] = r.Args[0], r.Args[2], r.Args[3] })

	for _, o := range []expr.Op{expr.OpReLU, expr.OpExp, expr.OpLog, expr.OpTanh, expr.OpErf, expr.OpSigmoid, expr.OpSiLU} {
		for _, t := range []op.DType{op.Float32, op.Float64, op.BFloat16} {
			bench("cached/"+o.Row().Name+"-"+t.String(), flatMap(expr.Compile(1, x.Then(o)), t, 1<<17))
		}
	}
	bench("tiny", flatMap(addProgram, op.Float32, 256))
	bench("broadcast/row", broadcastAdd(1024, 768, 768))
	bench("broadcast/column", broadcastAdd(1024, 768, 1024, 1))
	bench("broadcast/short-row", broadcastAdd(1<<18, 3, 3))
	bench("broadcast/short-column", broadcastAdd(1<<18, 3, 1<<18, 1))
	planar, packed := op.Dense(op.Float32, 128, 64, 7, 7), op.ChannelsLast(op.Float32, 128, 64, 7, 7)
	bench("layout/to-channels-last", op.NewMap(copyProgram, planar, packed))
	bench("layout/from-channels-last", op.NewMap(copyProgram, packed, planar))
	bench("layout/mixed-add", op.NewMap(addProgram, packed, planar, planar))
	bench("layout/colour", op.NewMap(copyProgram, op.Dense(op.Float32, 8, 3, 224, 224), op.ChannelsLast(op.Float32, 8, 3, 224, 224)))
	bench("layout/transpose", transposition(op.Float32, 2048, 2048))
	bench("layout/transpose-half", transposition(op.Float16, 2048, 2048))
	bench("random", op.Random{Len: 1 << 20})
}

// BenchmarkMemmove is the copy that the large maps are measured against.
func BenchmarkMemmove(b *testing.B) {
	const bytes = 4 << 26
	m := cputest.Best(b, Register)
	r, share := cputest.NewRig(b, m, flatMap(copyProgram, op.Uint8, bytes)), bytes/m.Threads
	stream, _ := m.NewStream()
	for b.Loop() {
		host.For(stream, m.Threads, func(call *backend.Call, _, _, tile int) {
			copy(backend.Slice[byte](call.Args[1].Add(tile*share), share), backend.Slice[byte](call.Args[0].Add(tile*share), share))
		}, &r.Call, 0)
	}
}

func BenchmarkEpilogueTile(b *testing.B) {
	spec := Spec{Program: op.Epilogue{HasBias: true, Activation: op.ReLU}.Program(), Compute: op.Float32}
	var tile [6][64]float32
	block := Block{Rows: len(tile), Cols: len(tile[0])}
	for i := range spec.operands() {
		spec.Types[i], spec.Cols[i], block.Ptr[i], block.RowBytes[i] = op.Float32, 1, unsafe.Pointer(&tile), 4*block.Cols
	}
	for k := Compile(cputest.Best(b, Register).ISA, spec); b.Loop(); {
		k.Run(&block)
	}
}
