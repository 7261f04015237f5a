package matmul

import (
	"fmt"
	"testing"

	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func newMachine(t testing.TB, isa host.ISA, threads int) *host.Machine {
	m := host.New(isa, threads)
	t.Cleanup(func() { _ = m.Close() })
	Register(m)
	return m
}

// onEveryLevel runs a test with three threads at each level, and with one at the highest.
func onEveryLevel(t *testing.T, test func(*testing.T, *host.Machine)) {
	levels := cputest.Levels()
	run := func(isa host.ISA, threads int) {
		t.Run(fmt.Sprint(isa, "-", threads), func(t *testing.T) { test(t, newMachine(t, isa, threads)) })
	}
	for _, isa := range levels {
		run(isa, 3)
	}
	if !testing.Short() {
		run(levels[len(levels)-1], 1)
	}
}

func TestCases(t *testing.T) {
	onEveryLevel(t, func(t *testing.T, m *host.Machine) {
		var mayIdle []string
		if m.ISA == host.Generic {
			mayIdle = []string{"skinny-axpy"}
		}
		if kernelsFor(m.ISA, op.Float32, op.Float32).panelRows == nil {
			mayIdle = append(mayIdle, "skinny-panels")
		}
		cputest.Run(t, m, op.FamilyMatMul, mayIdle...)
	})
}

// Each height and width of a tile is a kernel of its own, and so is each height of a skinny product.
func TestEveryKernel(t *testing.T) {
	for _, isa := range cputest.Levels() {
		m := newMachine(t, isa, 1)
		for _, dtype := range []op.DType{op.Float32, op.Float64, op.Float16, op.BFloat16, op.Int8, op.Uint8} {
			t.Run(fmt.Sprint(isa, " ", dtype), func(t *testing.T) {
				t.Parallel()
				k := kernelsFor(isa, dtype, dtype)
				for i := range k.tileRows() * len(k.tiles[0]) {
					rows, vectors := 1+i%k.tileRows(), 1+i/k.tileRows()
					cols, depth := vectors*k.lanes()-rows%k.lanes(), k.vectorBytes/2+9+i%4
					finish := func(d *op.MatMul) {
						d.Epilogue = op.Epilogue{HasBias: true, HasResidual: true, Activation: op.ReLU, Accumulate: true}
					}
					optest.Check(t, m, optest.Case{Desc: shaped(dtype, rows, cols, depth, finish)})
					optest.Check(t, m, optest.Case{Desc: shaped(dtype, rows, cols, depth, optest.TransposeB)})
					if dtype == op.Uint8 && vectors == 1 { // Only a transposed product has an unsigned B.
						optest.Check(t, m, optest.Case{Desc: shaped(dtype, 11, rows, 13, optest.TransposeA)})
					}
				}
			})
		}
	}
}

func TestFewRowsTimesPackedPanels(t *testing.T) {
	onEveryLevel(t, func(t *testing.T, m *host.Machine) {
		for _, dtype := range []op.DType{op.Float32, op.Float64, op.BFloat16} {
			k := kernelsFor(m.ISA, dtype, dtype)
			if k.panelRows == nil {
				continue
			}
			finish := func(d *op.MatMul) {
				d.ConstB, d.Epilogue = true, op.Epilogue{HasBias: true, HasResidual: true, Activation: op.GELU, Accumulate: true}
			}
			optest.Check(t, m, optest.Case{Desc: shaped(dtype, 1, 9*k.tileCols()+3, k.depth*k.group+1, finish)})
			optest.Check(t, m, optest.Case{Desc: shaped(dtype, 2, 22*k.tileCols()-1, 37, optest.TransposeA, optest.TransposeB, finish)})
		}
	})
}

// These end just past the edges of blocks, pieces and bands, which the shared cases are too small to reach.
func TestProductsOfManyBlocks(t *testing.T) {
	cputest.SkipIfShort(t)
	levels := host.Supported()
	for _, isa := range []host.ISA{levels[min(1, len(levels)-1)], levels[len(levels)-1]} {
		m := newMachine(t, isa, 3)
		for _, d := range []op.MatMul{
			shaped(op.Float32, 259, 99, 1027, optest.TransposeA),
			shaped(op.Float32, 104, 131, 1031, constant),
			shaped(op.Float32, 8, 17, blocksPerTotal<<10+3, constant),
			shaped(op.Float16, 131, 195, 1027, optest.Modes[7].Edit),
			shaped(op.BFloat16, 259, 67, 1029, optest.TransposeA, constant),
			shaped(op.Int8, 37, 195, 2051, constant),
		} {
			t.Run(fmt.Sprint(isa, " ", d), func(t *testing.T) {
				t.Parallel()
				optest.Check(t, m, optest.Case{Desc: d})
			})
		}
	}
}
