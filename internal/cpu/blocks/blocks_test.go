package blocks

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/blockformat"
	"github.com/tenon/tenon/internal/cpu/blocks/panel"
	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

// levels lists those of cputest.Levels that have kernels of their own.
func levels() []host.ISA {
	var all []host.ISA
	for _, isa := range cputest.Levels() {
		all = append(all, min(isa, host.AVX512VNNI))
	}
	return slices.Compact(all)
}

func eachLevel(t *testing.T, test func(*testing.T, *host.Machine)) {
	for _, isa := range levels() {
		t.Run(isa.String(), func(t *testing.T) { test(t, cputest.Machine(t, isa, 3, Register)) })
	}
}

func TestCases(t *testing.T) {
	eachLevel(t, func(t *testing.T, m *host.Machine) {
		cputest.Run(t, m, op.FamilyBlockProduct)
		cputest.Run(t, m, op.FamilyBlockGather)
	})
}

// multiply returns the product of a's first rows, and weights as a file holds them.
func multiply(t *testing.T, m *host.Machine, d op.BlockProduct, a []float32, weights []byte) []float32 {
	rig, part := cputest.NewRig(t, m, d), d.W.Parts[0]
	copy(backend.Slice[float32](rig.Args[op.BlockA], d.M*d.W.Columns), a)
	m.Blocks.Pack(backend.Slice[byte](rig.Args[op.BlockW], m.Blocks.Bytes(part, d.W.Columns)), weights, part, d.W.Columns)
	rig.Run()
	return backend.Slice[float32](rig.Args[op.BlockC], d.M*d.N())
}

// exactProduct is multiply in float64, for all of a's rows.
func exactProduct(w op.BlockMatrix, a []float32, weights []byte) []float64 {
	f, columns, outputs := w.Parts[0].Format, w.Columns, w.Rows()
	values, product := make([]float32, columns), make([]float64, len(a)/columns*outputs)
	for output := range outputs {
		f.Widen(values, weights[output*f.RowBytes(columns):])
		for i, v := range a {
			product[i/columns*outputs+output] += float64(v) * float64(values[i%columns])
		}
	}
	return product
}

func distance(got []float32, want []float64) float64 {
	var wrong, whole float64
	for i, v := range got {
		wrong, whole = wrong+(float64(v)-want[i])*(float64(v)-want[i]), whole+want[i]*want[i]
	}
	return math.Sqrt(wrong / whole)
}

// The shared cases allow a rounded product a large error, which could hide a fault. Here A loses nothing by rounding to
// 8 bits. The numbers of rows reach every kernel, the columns end within a slab and a block, and the parts are cut into streams.
func TestEveryKernelIsAccurate(t *testing.T) {
	const mostRows, columns, outputs = 22, 550, 141
	random := rand.New(rand.NewPCG(1, 2))
	a := make([]float32, mostRows*columns)
	for i := range a {
		chunk, code := i%columns/panel.ChunkLength, random.IntN(255)-127
		if i%columns%panel.ChunkLength == 5 {
			code = 127
		}
		a[i] = float32(code * (1 + (chunk+i/columns)%3))
	}
	var machines []*host.Machine
	for _, isa := range levels() {
		machines = append(machines, cputest.Machine(t, isa, 1, Register))
	}
	for _, f := range blockformat.All() {
		w := optest.Blocks(f, columns, outputs)
		weights := optest.RandomBlocks(w, random)
		want := exactProduct(w, a, weights)
		t.Run(f.String(), func(t *testing.T) {
			for _, m := range machines {
				for _, rows := range []int{1, 3, 9, 16, mostRows} {
					for _, rounded := range slices.Compact([]bool{false, !f.IsFloat()}) {
						d, allowed := optest.BlockLayer(rows, w), 1e-6
						if d.Rounded = rounded; rounded {
							allowed = 3e-5 // Rounding to 16 bits does lose a little.
						}
						if e := distance(multiply(t, m, d, a, weights), want); !(e < allowed) {
							t.Errorf("%v, %v: the relative error is %g", m.ISA, d, e)
						}
					}
				}
			}
		})
	}
}

func TestNormOfExtremeRows(t *testing.T) {
	eachLevel(t, func(t *testing.T, m *host.Machine) {
		for _, spread := range []float64{1e30, 1e-25} {
			d := optest.BlockLayer(2, optest.Blocks(blockformat.Q40, 64, 8))
			d.Normed = true
			optest.Check(t, m, optest.Case{Desc: d, Inputs: map[int][]float64{op.BlockA: {spread}, op.BlockNorm: {1}}})
		}
	})
}

func TestPanelsAreHardlyLargerThanFiles(t *testing.T) {
	for _, f := range blockformat.All() {
		part := op.BlockPart{Format: f, Rows: 128}
		if packed, file := (panels{32}).Bytes(part, 512), part.Rows*f.RowBytes(512); float64(packed) > 1.04*float64(file) {
			t.Errorf("%v takes %d bytes for a file's %d", f, packed, file)
		}
	}
}

func TestWarmRunAllocatesNothing(t *testing.T) {
	eachLevel(t, func(t *testing.T, m *host.Machine) {
		w := optest.Blocks(blockformat.Q4K, 512, 64, 64, 64)
		w.Parts[1].Format, w.Parts[2].Format = blockformat.Q80, blockformat.BF16
		for _, rows := range []int{1, 40} {
			d := optest.BlockLayer(rows, w)
			d.Normed, d.HasResidual = true, true
			cputest.NewRig(t, m, d).CheckNoAllocation()
		}
		cputest.NewRig(t, m, op.BlockGather{W: w, Count: 20, Type: op.Float16, IndexType: op.Int32}).CheckNoAllocation()
	})
}
