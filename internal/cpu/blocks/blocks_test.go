package blocks

import (
	"fmt"
	"slices"
	"testing"

	"github.com/tenon/tenon/internal/blockformat"
	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

// eachLevel runs a test at every level that has kernels of its own.
func eachLevel(t *testing.T, test func(*testing.T, *host.Machine)) {
	for _, isa := range slices.DeleteFunc(cputest.Levels(), func(isa host.ISA) bool { return isa > host.AVX512VNNI && !testing.Short() }) {
		t.Run(isa.String(), func(t *testing.T) { test(t, cputest.Machine(t, isa, 3, Register)) })
	}
}

func TestCases(t *testing.T) {
	eachLevel(t, func(t *testing.T, m *host.Machine) {
		cputest.Run(t, m, op.FamilyBlockProduct)
		cputest.Run(t, m, op.FamilyBlockGather)
	})
}

// The numbers of rows reach the kernel for every height of strip, and the columns end within a second slab.
func TestEveryKernel(t *testing.T) {
	eachLevel(t, func(t *testing.T, m *host.Machine) {
		for _, f := range blockformat.All() {
			for _, rows := range []int{1, 3, 17, 19, 22} {
				d := optest.BlockLayer(rows, optest.Blocks(f, 550, 35))
				exact := d
				exact.Rounded = false
				for _, d := range slices.Compact([]op.BlockProduct{d, exact}) {
					t.Run(fmt.Sprint(d), func(t *testing.T) {
						t.Parallel()
						optest.Check(t, m, optest.Case{Desc: d})
					})
				}
			}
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
