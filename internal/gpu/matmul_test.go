package gpu

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

// Some of the 13 fused modes, by their numbers.
const (
	modePlain    = 1
	modeBias     = 4
	modeBiasReLU = 6
	modeGELUSave = 9
	modeGELUGrad = 11
	modeSumA     = 12
)

func layerProduct(t op.DType, m, n, k, mode int) op.MatMul {
	return optest.Finish(optest.Product(t, m, n, k), optest.Modes[mode-1].Edit)
}

func TestMatMul(t *testing.T) { optest.Run(t, openGPU(t), op.FamilyMatMul) }

// batched gives A, B and C dense batches, in which the axes of A lie in the opposite order.
func batched(outer, inner int) func(*op.MatMul) {
	return func(d *op.MatMul) {
		d.BatchRank, d.Batch = 2, op.Dims{outer, inner}
		d.A.Batch = op.Dims{d.M * d.K, outer * d.M * d.K}
		d.B.Batch = op.Dims{inner * d.K * d.N, d.K * d.N}
		d.C.Batch = op.Dims{inner * d.M * d.N, d.M * d.N}
	}
}

// ownProductCases are large enough for the kernels and the routes that small products never meet.
func ownProductCases() (cases []optest.Case) {
	add := func(d op.MatMul, edits ...func(*op.MatMul)) {
		cases = append(cases, optest.Case{Desc: optest.Finish(d, edits...)})
	}
	for _, t := range []op.DType{op.BFloat16, op.Float16, op.Float32} {
		for mode := range optest.Modes {
			add(layerProduct(t, 520, 776, 328, mode+1))
		}
		add(layerProduct(t, 72, 40, 20000, modeSumA))
		add(layerProduct(t, 811, 823, 829, modeBiasReLU))
	}
	for _, t := range []op.DType{op.BFloat16, op.Float32, op.Int8, op.Uint8} {
		add(optest.Product(t, 16, 32, 16), batched(2, 5))
		add(optest.Product(t, 9, 7, 5), batched(6, 5))
		add(optest.Product(t, 2, 2, 3), batched(2, 70000))
	}
	return cases
}

func TestMatMulAtSize(t *testing.T) { checkAll(t, openGPU(t), ownProductCases()) }

func TestReLUHandsNaNOn(t *testing.T) {
	var cases []optest.Case
	for _, dtype := range optest.Floats {
		for _, mode := range []int{5, modeBiasReLU, 8} {
			d := layerProduct(dtype, 128, 256, 64, mode)
			cases = append(cases, optest.Case{Desc: d, Inputs: map[int][]float64{op.MatMulA: {math.NaN()}}})
		}
	}
	checkAll(t, openGPU(t), cases)
}

// The sum must read B as the caller laid it out, even where the product could use a packed copy.
func TestSumOfARearrangedConstant(t *testing.T) {
	checkAll(t, openGPU(t), []optest.Case{{Desc: optest.Finish(optest.Product(op.Float32, 5, 90, 4), func(d *op.MatMul) {
		d.B.Row, d.B.Col, d.ConstB, d.Sum = 180, 2, true, op.SumB
	})}})
}

func TestProductPast31Bits(t *testing.T) {
	const m, n, k, period = 1<<16 + 8, 1 << 15, 8, 7
	r := newRig(t)
	d := layerProduct(op.BFloat16, m, n, k, modePlain)
	var rows []uint16
	for i := range period * k {
		rows = append(rows, op.ToBFloat16(float32(1+i/k)))
	}
	a, b, c := r.alloc(2*m*k), r.alloc(2*k*n), r.alloc(2*m*n)
	r.repeat(a, 2*m*k, backend.Bytes(rows))
	r.repeat(b, 2*k*n, backend.Bytes(rows[:k]))
	got := make([]uint16, n)
	for _, plan := range r.plans(d) {
		r.must(r.handle.Fill(address(c), 0xff, 2*m*n))
		r.must(plan.Run(r.stream, &backend.Call{Args: []backend.Ptr{a, b, c, op.MatMulOperands - 1: {}}, Workspace: r.alloc(plan.Workspace)}))
		for _, row := range []int{0, 1<<15 + 1, 1<<16 - 1, 1 << 16, m - 1} {
			r.must(r.Download(backend.Bytes(got), c.Add(2*row*n)))
			if want := op.ToBFloat16(float32(k * (1 + row%period))); slices.Min(got) != want || slices.Max(got) != want {
				t.Errorf("%s: row %d has bits from %#x to %#x, want %#x", plan.Algorithm, row, slices.Min(got), slices.Max(got), want)
			}
		}
	}
}

// Each pass is at least one kernel. cuBLASLt may split K, and so may a sum,
// which takes a second, small kernel and shows as a workspace.
func TestPassesMatchLaunches(t *testing.T) {
	r := newRig(t)
	for _, dtype := range []op.DType{op.BFloat16, op.Float32} {
		for i, mode := range optest.Modes {
			d := layerProduct(dtype, 2048, 2048, 128, i+1)
			for _, plan := range r.plans(d) {
				kernels := r.record(backend.Step{Plan: plan, Call: r.randomCall(d, plan.Workspace)}).graph.Kernels
				if kernels < plan.Passes || kernels > plan.Passes+oneIf(plan.Workspace > 0) {
					t.Errorf("%v %s, %s: %d passes take %d kernels", dtype, mode.Name, plan.Algorithm, plan.Passes, kernels)
				}
			}
		}
	}
}

func BenchmarkMatMul(b *testing.B) {
	run := func(name string, d op.MatMul) { benchmarkPlans(b, name, d, "tiled") }
	for _, t := range []op.DType{op.BFloat16, op.Int8} {
		square := optest.Product(t, 8192, 8192, 8192)
		run(fmt.Sprint(t, "-8192-NN"), optest.Finish(square))
		run(fmt.Sprint(t, "-8192-NT"), optest.Finish(square, optest.TransposeB))
	}
	run("bfloat16-odd", layerProduct(op.BFloat16, 4095, 4097, 4099, modePlain))
	benchmarkPlans(b, "float32-2048", layerProduct(op.Float32, 2048, 2048, 2048, modePlain))
}

// BenchmarkMLP times the six products of a two-layer MLP's forward and backward passes, as the heuristic plans them.
func BenchmarkMLP(b *testing.B) {
	const rows, narrow, wide = 8192, 768, 3072
	r := newRig(b)
	var steps []backend.Step
	for _, p := range [][4]int{
		{rows, wide, narrow, modeGELUSave}, {rows, narrow, wide, modeBias},
		{narrow, wide, rows, modeSumA}, {rows, wide, narrow, modeGELUGrad},
		{wide, narrow, rows, modeSumA}, {rows, narrow, wide, modePlain},
	} {
		d := layerProduct(op.BFloat16, p[0], p[1], p[2], p[3])
		plans := r.plans(d)
		plan := plans[slices.IndexFunc(plans, func(p *backend.Plan) bool { return !p.Reluctant })]
		steps = append(steps, backend.Step{Plan: plan, Call: r.randomCall(d, plan.Workspace)})
	}
	timeGraph(b, r, slices.Repeat(steps, 4), 4)
}

// BenchmarkLayer times the fused modes at the sizes of a transformer's MLP, and of a small classifier.
func BenchmarkLayer(b *testing.B) {
	for _, size := range []struct {
		op.DType
		rows, narrow, wide int
	}{{op.BFloat16, 8192, 768, 3072}, {op.Float32, 128, 3136, 128}} {
		for i, mode := range optest.Modes {
			d := layerProduct(size.DType, size.rows, size.wide, size.narrow, i+1)
			if d.A.Col != 1 { // a weight's gradient
				d = layerProduct(size.DType, size.wide, size.narrow, size.rows, i+1)
			}
			benchmarkPlans(b, fmt.Sprint(size.DType, "-", i+1, "-", mode.Name), d, "tiled")
		}
	}
}

// BenchmarkTanhGELU times the first product of an MLP at the sizes of small and large models.
func BenchmarkTanhGELU(b *testing.B) {
	for _, s := range [][2]int{{1, 768}, {128, 768}, {2048, 768}, {16384, 384}, {4096, 4096}} {
		for _, mode := range []int{7, modeGELUSave} {
			d := layerProduct(op.BFloat16, s[0], 4*s[1], s[1], mode)
			benchmarkPlans(b, d.String(), d, "tiled")
		}
	}
}

func BenchmarkMixedProduct(b *testing.B) {
	for _, rows := range []int{1, 8, 64, 256, 2048} {
		for _, layout := range []func(*op.MatMul){optest.TransposeB, func(*op.MatMul) {}} {
			d := optest.Finish(optest.Product(op.Float32, rows, 14336, 4096), func(d *op.MatMul) { d.B.Type = op.BFloat16 }, layout)
			benchmarkPlans(b, d.String(), d)
		}
	}
}
