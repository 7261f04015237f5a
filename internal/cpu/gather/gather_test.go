package gather

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func TestCases(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) { cputest.Run(t, m, op.FamilyGather) })
}

func TestEveryWayToShareWork(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		for i, d := range []op.Gather{
			gather(1, 3, tileBytes/4+1, 9), gather(2, 2, mostWidth+1, leastChunk+1), gather(3, 5, 300, 350), gather(1, 40, 17, 5000),
			gather(1, cachedBytes/2+1, 1, 3*tileIndices), gather(1, cachedBytes/8+1, 5, tileIndices), gather(2, 50, 3, tileIndices),
		} {
			optest.Check(t, m, optest.Case{Desc: d})
			d.Backward, d.Wrap = true, true
			for j, dtype := range []op.DType{op.Float32, op.BFloat16} {
				d.Type, d.Accumulate, d.MatchOuter = dtype, (i+j)%2 == 0, j == 1
				optest.Check(t, m, optest.Case{Desc: d})
			}
		}
	})
}

func TestSortingInRangesOfKeys(t *testing.T) {
	m := cputest.Machine(t, cputest.Best(t, Register).ISA, 7, Register)
	for i, d := range []op.Gather{gather(1, 9, 3, 4000), gather(1, 70001, 2, 4000), gather(3, 50, 2, 1500)} {
		d.Backward, d.Wrap, d.MatchOuter = true, true, i == 2
		optest.Check(t, m, optest.Case{Desc: d})
	}
}

func TestLargeOutput(t *testing.T) {
	cputest.SkipIfShort(t)
	d := gather(1, 1000, 784, elementwise.StreamingBytes/(4*784)+3)
	r := cputest.NewRig(t, cputest.Best(t, Register), d)
	r.Run()
	data, out := backend.Slice[float32](r.Args[op.GatherData], d.Length*d.Block), backend.Slice[float32](r.Args[op.GatherOut], d.Count*d.Block)
	for at, i := range backend.Slice[int64](r.Args[op.GatherIndex], d.Count) {
		if !slices.Equal(out[at*d.Block:][:d.Block], data[int(i)*d.Block:][:d.Block]) {
			t.Fatalf("block %d is not the data's block %d", at, i)
		}
	}
}

func TestBadIndexLeavesTheGradientWhole(t *testing.T) {
	d := gather(1, 50, 4, 5*tileIndices)
	d.Backward, d.Accumulate = true, true
	m := cputest.Best(t, Register)
	r := cputest.NewRig(t, m, d)
	backend.Slice[int64](r.Args[op.GatherIndex], d.Count)[d.Count-1] = 50
	data := backend.Slice[byte](r.Args[op.GatherData], 4*d.Length*d.Block)
	before := bytes.Clone(data)
	stream, _ := m.NewStream()
	for _, algorithm := range m.Algorithms(op.FamilyGather)[1:] {
		plan, err := algorithm.Plan(d)
		if err != nil {
			t.Fatal(err)
		}
		r.Workspace = backend.HostPtr(make([]uint64, plan.Workspace/8))
		if err := plan.Run(stream, &r.Call); !errors.As(err, new(*op.IndexError)) || !bytes.Equal(data, before) {
			t.Errorf("%s: want an index error and no change, got %v", algorithm.Name, err)
		}
	}
}

func TestRunAllocatesNothing(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		for _, d := range []op.Gather{gather(1, 300, 100, 2000), gather(1, 300, 2, 20000)} {
			cputest.NewRig(t, m, d).CheckNoAllocation()
			d.Backward, d.Type = true, op.Float16
			cputest.NewRig(t, m, d).CheckNoAllocation()
		}
	})
}
