package gpu

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

// tileProblems give TestEveryKernelCompiles a norm, a gate and a staged residual.
func tileProblems() []op.Desc {
	staged := optest.Finish(optest.Product(op.Float16, 2048, 768, 768), func(d *op.MatMul) { d.HasBias, d.HasResidual = true, true })
	return []op.Desc{staged, tileCase(tileShapes[1], 2).Desc}
}

// tileCase is a seeded product that a shape of matmul_tile.cu can take, with ragged tiles.
func tileCase(shape tileShape, seed int) optest.Case {
	random := rand.New(rand.NewPCG(uint64(seed), uint64(shape.rows*shape.columns)))
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	in := []op.DType{op.BFloat16, op.Float16}[random.IntN(2)]
	d := optest.Product(in, 130+random.IntN(200), 200+8*random.IntN(40), 1+random.IntN([]int{1400, 400}[seed%2]))
	d.Epilogue = op.Epilogue{Scaled: oneIn(3), HasBias: seed < 2 || oneIn(2), HasResidual: seed%2 == 0, Activation: op.Activation(random.IntN(5))}
	d.A.Row, d.C.Row, d.ConstB = op.RoundUp(d.K, 8), d.N+8*random.IntN(2), !oneIn(3)
	if seed >= 2 {
		d.Normed, d.Epsilon, d.Gated = seed == 2 || oneIn(2), 0.125, shape.columns >= 64
		if d.B.Row = d.Columns(); d.Gated {
			d.Epilogue = op.Epilogue{Activation: d.Activation}
		}
	}
	if seed%2 == 1 {
		d.B = op.ColMajor(in, op.RoundUp(d.K, 8))
	}
	if d.HasResidual {
		d.Residual = op.RowMajor(in, d.N+16)
	}
	if !shape.staged && oneIn(3) {
		d.C.Type = op.Float32
	}
	return optest.Case{Desc: optest.Finish(d), Scalars: []float64{-0.75}}
}

func TestTileHeuristic(t *testing.T) {
	hopper := &device{Properties: chips[90]}
	for _, c := range []struct {
		m, n, k int
		pays    bool
		cut     tileCut
	}{
		{128, 1152, 384, true, tileCut{tileShape{64, 32, false}, 1, 2}},
		{128, 768, 3072, true, tileCut{tileShape{64, 64, false}, 4, 2}},
		{2048, 768, 3072, true, tileCut{tileShape{64, 192, true}, 1, 1}},
		{128, 4096, 4096, false, tileCut{}},
		{8192, 3072, 768, false, tileCut{}},
	} {
		p := newProduct(layerProduct(op.Float16, c.m, c.n, c.k, modePlain))
		if pays, cut := tilePays(hopper, &p), quickestTileCut(hopper, &p); pays != c.pays || pays && cut != c.cut {
			t.Errorf("%v: pays %v with %+v, want %v with %+v", p.MatMul, pays, cut, c.pays, c.cut)
		}
	}
}

// cutsOf has an algorithm for each cut of a shape, and no other.
type cutsOf struct {
	*device
	cuts []tileCut
}

func (c cutsOf) Algorithms(op.Family) (list []backend.Algorithm) {
	for _, cut := range c.cuts {
		list = append(list, backend.For(fmt.Sprint(cut), func(d op.MatMul) (*backend.Plan, error) {
			b, p := &builder{device: c.device}, newProduct(d)
			if err := tileProductRefusal(c.device, &p); err != nil {
				return nil, err
			}
			cut.launch(b, p)
			return b.finish()
		}))
	}
	return list
}

func TestEveryCutOfATileProduct(t *testing.T) {
	d := openSmallHopper(t, 2) // Each block of a staged shape then takes several tiles.
	for _, shape := range tileShapes {
		for seed := range 4 {
			c := tileCase(shape, seed)
			cuts := slices.DeleteFunc(tileCuts(d, &product{MatMul: c.Desc.(op.MatMul)}), func(cut tileCut) bool { return cut.tileShape != shape })
			checkAll(t, cutsOf{d, cuts}, []optest.Case{c})
		}
	}
}
