package gpu

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

// wgmmaCases are seeded products that matmul_wgmma.cu accepts, with ragged tiles.
func wgmmaCases() (cases []optest.Case) {
	random := rand.New(rand.NewPCG(3, 4))
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	for i := range 32 {
		in := []op.DType{op.BFloat16, op.Float16}[random.IntN(2)]
		d := optest.Product(in, 1+random.IntN(700), 8+8*random.IntN(80), 1+random.IntN([]int{64, 900}[i%2]))
		if oneIn(3) {
			d.C.Type = op.Float32
		}
		d.Epilogue = op.Epilogue{
			Scaled: oneIn(3), HasBias: oneIn(2), HasResidual: oneIn(3), Accumulate: oneIn(3), Activation: op.Activation(i % 5),
		}
		if d.Activation != op.Identity {
			d.Aux = op.AuxMode(i % 3)
		}
		if i%4 == 3 { // These take the simple epilogue.
			d.C.Type, d.HasResidual, d.Accumulate, d.Aux = in, false, false, op.AuxNone
		}
		stored := func(t op.DType, rows, cols int, mayTranspose bool) op.Matrix {
			m := op.RowMajor(t, op.RoundUp(cols, 8)+8*random.IntN(2))
			if mayTranspose && oneIn(2) {
				m = op.ColMajor(t, op.RoundUp(rows, 8))
			}
			m.Batch[0] = max(m.Row*rows, m.Col*cols) * oneIf(d.BatchRank > 0 && (!mayTranspose || !oneIn(3)))
			return m
		}
		if oneIn(3) {
			d.BatchRank, d.Batch[0], d.M = 1, 3, d.M/3+1
		}
		d.A, d.B, d.C = stored(in, d.M, d.K, true), stored(in, d.K, d.N, true), stored(d.C.Type, d.M, d.N, false)
		if d.HasResidual {
			d.Residual = stored(in, d.M, d.N, false)
		}
		cases = append(cases, optest.Case{Desc: optest.Finish(d), Scalars: []float64{-0.75}})
	}
	return cases
}

// onlyAlgorithms hides the algorithms whose names lack a prefix.
type onlyAlgorithms struct {
	backend.Backend
	prefix string
}

func (b onlyAlgorithms) Algorithms(family op.Family) []backend.Algorithm {
	return slices.DeleteFunc(b.Backend.Algorithms(family), func(a backend.Algorithm) bool { return !strings.HasPrefix(a.Name, b.prefix) })
}

// openSmallHopper opens a GPU that plans as if it had only so many multiprocessors.
func openSmallHopper(t *testing.T, multiprocessors int) *device {
	if openGPU(t).Arch != 90 {
		t.Skip("needs sm_90")
	}
	small, err := Open(0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = small.Close() })
	small.(*device).Multiprocessors = multiprocessors
	return small.(*device)
}

// With two clusters, each warpgroup takes several tiles, and goes round the ring many times.
func TestWgmmaWithManyTilesPerBlock(t *testing.T) {
	checkAll(t, onlyAlgorithms{openSmallHopper(t, 4), "wgmma"}, wgmmaCases())
}

func TestWgmmaHeuristic(t *testing.T) {
	const modeGELU, modeReLUSave = 7, 8
	hopper := &device{Properties: chips[90]}
	for _, c := range []struct {
		m, n, k, mode int
		pays          bool
		shape         wgmmaShape
	}{
		{8192, 3072, 768, modePlain, true, wgmmaWide},
		{8192, 3072, 3072, modePlain, false, wgmmaWide},
		{8192, 3072, 768, modeGELU, true, wgmmaWide},
		{8192, 3072, 768, modeGELUSave, true, wgmmaWide},
		{8190, 3000, 760, modeReLUSave, true, wgmmaWide},
		{8192, 3072, 768, modeGELUGrad, true, wgmmaNarrow},
		{4096, 4096, 4096, modeReLUSave, true, wgmmaNarrow},
		{128, 1536, 384, modeGELUGrad, false, wgmmaNarrow},
	} {
		p := &product{MatMul: layerProduct(op.BFloat16, c.m, c.n, c.k, c.mode)}
		if pays, shape := wgmmaPays(hopper, p), wgmmaShapes(hopper, p)[0]; pays != c.pays || shape != c.shape {
			t.Errorf("%v: pays %v with %+v, want %v with %+v", p.MatMul, pays, shape, c.pays, c.shape)
		}
		if wgmmaPays(&device{Properties: chips[80]}, p) {
			t.Errorf("%v: pays on sm_80", p.MatMul)
		}
	}
}

// The reference is too slow for a full-sized layer, so the tiled algorithm stands in for it.
func TestAlgorithmsAgreeOnALargeLayer(t *testing.T) {
	r := newRig(t)
	for _, mode := range []int{modeGELUSave, modeGELUGrad} {
		d := layerProduct(op.BFloat16, 4000, 3000, 760, mode)
		plans, workspace := r.plans(d), 0
		for _, plan := range plans {
			workspace = max(workspace, plan.Workspace)
		}
		call := r.randomCall(d, workspace)
		result := func(plan *backend.Plan) []float64 {
			bits := make([]uint16, d.M*d.N)
			r.must(r.handle.Fill(address(call.Args[op.MatMulC]), 0xff, 2*len(bits)))
			r.must(plan.Run(r.stream, &call))
			r.must(r.Download(backend.Bytes(bits), call.Args[op.MatMulC]))
			values := make([]float64, len(bits))
			for i, b := range bits {
				values[i] = float64(op.FromBFloat16(b))
			}
			return values
		}
		want := result(plans[len(plans)-1])
		for _, plan := range plans[:min(3, len(plans)-1)] {
			if err := optest.Close(result(plan), want, optest.Tolerance(op.BFloat16), 0); err != nil {
				t.Errorf("%v, %s: %v", d, plan.Algorithm, err)
			}
		}
	}
}
