package elementwise

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func TestCases(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		cputest.Run(t, m, op.FamilyMap)
		cputest.Run(t, m, op.FamilyRandom)
	})
}

func TestEveryConversion(t *testing.T) {
	values := []float64{
		0, 1, -1, 0.5, -0.75, 2.5, 127, 128, 255.5, 257, -129, 1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11, 65504, 65520, 70000, -40000, 6e-8, 1e-40,
		1 << 31, -(1 << 31), 1<<31 + 768, -(1<<31 + 768), 1<<32 + 512, 1<<32 - 1, 1<<40 + 3, -(1<<45 + 1<<31), 1 << 63, -(1 << 63), 3e38,
		math.Inf(1), math.Inf(-1), math.NaN(),
	}
	// The reference holds integers in float64, so theirs stay small enough for that.
	whole := slices.DeleteFunc(slices.Clone(values), func(v float64) bool { return !(math.Abs(v) < 1<<53) })
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		for from := op.Bool; from <= op.Float64; from++ {
			inputs := map[int][]float64{0: whole}
			if from.IsFloat() {
				inputs[0] = values
			} else if from == op.Uint64 {
				inputs[0] = slices.DeleteFunc(slices.Clone(whole), math.Signbit)
			}
			for to := op.Bool; to <= op.Float64; to++ {
				optest.Check(t, m, optest.Case{Desc: op.NewMap(copyProgram, op.Dense(from, 64+32+3), op.Dense(to, 64+32+3)), Inputs: inputs})
			}
		}
	})
}

func TestPlanesOfBytesBecomePixels(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		for _, side := range []int{4, 7, 150} {
			optest.Check(t, m, optest.Case{Desc: op.NewMap(copyProgram, op.Dense(op.Uint8, 2, 3, side, side), op.ChannelsLast(op.Uint8, 2, 3, side, side))})
		}
	})
}

func TestLayouts(t *testing.T) {
	var cases []op.Map
	for _, dtype := range []op.DType{op.Uint8, op.Float16, op.Float32, op.Float64} {
		for _, size := range [][2]int{{2, 4}, {3, 100}, {100, 3}, {8, 16}, {7, 15}, {9, 17}, {33, 31}, {65, 130}, {150, 259}} {
			d := transposition(dtype, size[0], size[1])
			across, along := d.Operands()[0].Layout, d.Operands()[1].Layout
			cases = append(cases, d, op.NewMap(expr.Compile(2, x.Add(y), x), across, along, along, across))
		}
	}
	for _, cols := range []int{2, 3, 17, shortRow - 1, shortRow} {
		cases = append(cases, broadcastAdd(1500, cols, cols), broadcastAdd(1500, cols, 1500, 1))
		full, gapped, row, column := op.Dense(op.Float64, 700, cols), op.Dense(op.Int8, 700, cols), op.Dense(op.Float16, 700, cols), op.Dense(op.Float64, 700, cols)
		gapped.Strides[0], row.Strides[0], column.Strides = cols+1, 0, op.Dims{1, 0}
		cases = append(cases, op.NewMap(expr.Compile(3, x.Mul(y).Add(z)), gapped, row, column, full))
	}
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		for _, d := range cases {
			optest.Check(t, m, optest.Case{Desc: d})
		}
	})
}

// Large outputs are streamed from their first whole cache line, unless they are in place.
func TestLargeOutputs(t *testing.T) {
	cputest.SkipIfShort(t)
	const cols, rows = 1024, StreamingBytes/4/1024 + 1
	for _, isa := range cputest.ISAs() {
		m := cputest.Machine(t, isa, 3, Register)
		spare := cputest.NewRig(t, m, flatMap(copyProgram, op.Float32, rows*cols+16))
		for _, d := range []op.Map{broadcastAdd(rows, cols, 1), broadcastAdd(rows, cols, cols)} {
			r := cputest.NewRig(t, m, d)
			a, b := backend.Slice[float32](r.Args[0], d.Len()), backend.Slice[float32](r.Args[1], d.Operands()[1].Span())
			want := make([]float32, len(a))
			for i := range want {
				want[i] = a[i] + b[i&(len(b)-1)]
			}
			for _, out := range []backend.Ptr{r.Args[2], spare.Args[1].Add(12), r.Args[0]} {
				r.Args[2] = out
				if r.Run(); !slices.Equal(backend.Slice[float32](out, len(want)), want) {
					t.Errorf("%v: %v is wrong at the address %#x", isa, d, out.Address())
				}
			}
		}
	}
}

func TestRunAllocatesNothing(t *testing.T) {
	along := op.Dense(op.Float32, 200, 300)
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		for _, d := range []op.Desc{
			flatMap(gateProgram, op.Float32, 1<<16), flatMap(expr.Compile(1, x.Add(expr.Scalar(0))), op.Int32, 99), broadcastAdd(9000, 3, 3),
			transposition(op.Float32, 200, 300), op.NewMap(addProgram, transposition(op.Float32, 200, 300).Operands()[0].Layout, along, along),
			op.Random{Len: 1 << 15},
		} {
			t.Run(fmt.Sprint(d), func(t *testing.T) { cputest.NewRig(t, m, d, 1).CheckNoAllocation() })
		}
	})
}
