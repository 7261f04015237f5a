package reduce

import (
	"math"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func TestCases(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		cputest.Run(t, m, op.FamilyReduce)
		cputest.Run(t, m, op.FamilySoftmax)
		cputest.Run(t, m, op.FamilyCrossEntropy)
		cputest.Run(t, m, op.FamilyWeightedCrossEntropy)
	})
}

func TestReduceAtSegmentEnds(t *testing.T) {
	types := []op.DType{op.Float32, op.Float64, op.BFloat16, op.Int16, op.Uint64}
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		for i, size := range [][3]int{
			{3, rowSegment, 1}, {3, rowSegment + 1, 1}, {2, columnSegment + 1, 2}, {2, columnSegment*(leastWidth/5) + 7, 5},
			{2, 3, mostWidth + 1}, {1, columnSegment + 1, leastWidth + 1}, {3000, 3, 5}, {5, 1, 7}, {1, 268, 75}, {1, 100, 1000},
		} {
			for kind := op.Sum; kind <= op.ArgMin; kind++ {
				d := op.Reduce{Kind: kind, Type: types[(i+int(kind))%len(types)], Outer: size[0], Length: size[1], Inner: size[2]}
				if d.Validate() == nil {
					optest.Check(t, m, optest.Case{Desc: d})
				}
			}
		}
	})
}

func TestArgMaxPastFloat32Integers(t *testing.T) {
	cputest.SkipIfShort(t)
	const length = 1<<24 + 2
	r := cputest.NewRig(t, cputest.Best(t, Register), op.Reduce{Kind: op.ArgMax, Type: op.BFloat16, Outer: 1, Length: length, Inner: 1})
	backend.Slice[uint16](r.Args[op.ReduceX], length)[length-1] = op.ToBFloat16(3)
	r.Run()
	if got := backend.Slice[int64](r.Args[op.ReduceY], 1)[0]; got != length-1 {
		t.Errorf("got %d, want %d", got, length-1)
	}
}

func TestRowsInPieces(t *testing.T) {
	const length = longestRow + 5
	// The first row's first pieces are masked out, and all of the second row is.
	masked := make([]float64, 2*length)
	for i := range masked {
		if masked[i] = float64(i%7) - 500; i < 2*rowPiece || i >= length {
			masked[i] = math.Inf(-1)
		}
	}
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		for _, log := range []bool{false, true} {
			d := op.Softmax{Type: op.Float32, Rows: 2, Length: length, Log: log}
			optest.Check(t, m, optest.Case{Desc: d, Inputs: map[int][]float64{op.SoftmaxX: masked}})
			d.Backward = true
			optest.Check(t, m, optest.Case{Desc: d})
		}
		for _, backward := range []bool{false, true} {
			optest.Check(t, m, optest.Case{
				Desc:   op.CrossEntropy{Type: op.Float32, LabelType: op.Int32, Rows: 3, Classes: length, Backward: backward},
				Inputs: map[int][]float64{op.CrossEntropyLabels: {length - 1, op.IgnoredLabel, 0}, op.CrossEntropyCount: {2}}, Spread: 6,
			})
		}
	})
}

func TestRunAllocatesNothing(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		for _, d := range []op.Desc{
			op.Reduce{Kind: op.ArgMax, Type: op.Float32, Outer: 3, Length: 30000, Inner: 1},
			op.Reduce{Kind: op.Mean, Type: op.Float16, Outer: 3, Length: 3000, Inner: 9},
			op.Softmax{Type: op.Float32, Rows: 1, Length: longestRow + 1},
			op.CrossEntropy{Type: op.Float32, LabelType: op.Int64, Rows: 2000, Classes: 10},
			op.CrossEntropy{Type: op.Float32, LabelType: op.Int64, Rows: 2000, Classes: 10, Backward: true},
		} {
			cputest.NewRig(t, m, d).CheckNoAllocation()
		}
	})
}
