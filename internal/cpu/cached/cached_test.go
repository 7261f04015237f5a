package cached

import (
	"fmt"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func TestCases(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) { cputest.Run(t, m, op.FamilyCachedAttention) })
}

func TestEveryTileShape(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		for i := range 8 {
			// The width has tiles of 4, 2 and 1 vectors.
			d := optest.CachedAttention(op.Float32, []op.DType{op.Float32, op.Float16}[i/4], 1, 1+i%4, 1, 7*chooseKernels(m.ISA).lanes)
			optest.Check(t, m, optest.CachedCase(d, []int{70 + i}, nil))
		}
	})
}

func TestManyThreadsShareFewHeads(t *testing.T) {
	isas := cputest.ISAs()
	m := cputest.Machine(t, isas[len(isas)-1], 16, Register)
	for _, tokens := range []int{1, 3, 20} {
		for _, window := range []int{0, 500} {
			d := optest.CachedAttention(op.Float32, op.Float32, tokens, 3, 1, 32)
			d.Window = window
			c := optest.CachedCase(d, []int{1500, 40}, nil)
			optest.Check(t, m, c)
			optest.Check(t, m, c.With("the last token", optest.Outlier{Operand: op.CachedV, Elements: []int{tokens*32 - 1}, Value: float64(hiddenScore)}))
		}
	}
}

// A plan for many tokens takes larger blocks, and a group may be larger than a block.
func TestLargeBlocksAndGroups(t *testing.T) {
	for _, isa := range cputest.Levels() {
		m := cputest.Machine(t, isa, 1, Register)
		for _, size := range [][2]int{{3, 520}, {7, 230}, {71, 3}, {200, 8}} {
			d := optest.CachedAttention(op.Float32, op.Float32, size[1], size[0], 1, 4)
			d.Window = 120
			optest.Check(t, m, optest.CachedCase(d, []int{30}, nil))
		}
	}
}

func sized(d op.CachedAttention, sequences, positions int) op.CachedAttention {
	d.Sequences, d.TableLength, d.Pairs = sequences, op.CeilDiv(positions, d.PageLength), d.Width/2
	d.Pages = d.Sequences * d.TableLength
	return d
}

func TestWorkspaceDoesNotGrowWithTheTable(t *testing.T) {
	m := cputest.Machine(t, host.Generic, 16, Register)
	for _, tokens := range []int{1, 512} {
		workspace := func(positions int) int {
			plan, err := m.Algorithms(op.FamilyCachedAttention)[0].Plan(sized(optest.CachedAttention(op.Float32, op.Float16, tokens, 9, 3, 64), 1, positions))
			if err != nil {
				t.Fatal(err)
			}
			return plan.Workspace
		}
		if short, long := workspace(1024), workspace(1<<20); long != short {
			t.Errorf("%d tokens: the workspace is %d bytes for 1,024 positions and %d for a million", tokens, short, long)
		}
	}
}

func TestRunAllocatesNothing(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		for _, tokens := range []int{1, 70} {
			d := sized(optest.CachedAttention(op.Float32, op.Float16, tokens, 4, 1, 64), 1, 700)
			d.Normed, d.SoftCap = true, 30
			r := cputest.NewRig(t, m, d)
			place(r, &d, 600, 0)
			r.CheckNoAllocation()
		}
	})
}

// place gives each sequence a length, and pages that follow one another from the first.
func place(r *cputest.Rig, d *op.CachedAttention, length, firstPage int) {
	for i := range d.Sequences {
		backend.Slice[int32](r.Args[op.CachedLengths], d.Sequences)[i] = int32(length)
	}
	table := backend.Slice[int32](r.Args[op.CachedTable], d.Sequences*d.TableLength)
	for i := range table {
		table[i] = int32(firstPage + i)
	}
}

// BenchmarkCachedAttention goes round 256 MB of pages, as a model's weights would push its cache out of the processor's.
func BenchmarkCachedAttention(b *testing.B) {
	m := cputest.Best(b, Register)
	for _, heads := range [][3]int{{9, 3, 64}, {32, 8, 64}, {32, 8, 128}} {
		for _, cacheType := range []op.DType{op.Float16, op.Float32} {
			for _, size := range [][2]int{{1, 0}, {1, 16}, {1, 64}, {1, 128}, {1, 512}, {1, 4096}, {4, 1024}, {8, 1024}, {512, 0}, {512, 2048}} {
				tokens, length := size[0], size[1]
				b.Run(fmt.Sprintf("%d-%d-%d/%v/%d+%d", heads[0], heads[1], heads[2], cacheType, length, tokens), func(b *testing.B) {
					d := sized(optest.CachedAttention(op.Float32, cacheType, tokens, heads[0], heads[1], heads[2]), 1, length+tokens)
					position := 2 * d.KeyHeads * d.Width * cacheType.Size()
					d.Pages, d.Scale, d.Interleaved = 256<<20/(position*d.PageLength), 0.125, true
					r, page := cputest.NewRig(b, m, d), 0
					for b.Loop() {
						place(r, &d, length, page)
						r.Run()
						page = (page + d.TableLength) % (d.Pages - d.TableLength)
					}
					perRun := float64(b.Elapsed().Nanoseconds()) / float64(b.N)
					b.ReportMetric(float64((length+tokens)*position)/perRun, "GB/s")
					b.ReportMetric(float64(2*tokens*(2*length+tokens+1)*d.Heads*d.Width)/perRun, "GFLOP/s")
				})
			}
		}
	}
}
