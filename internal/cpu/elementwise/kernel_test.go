package elementwise

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/jit"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// drawSpec draws a program of the primitives that IEEE 754 fixes to the bit.
func drawSpec(random *rand.Rand) Spec {
	s := Spec{Compute: pick(random, op.Float32, op.Float32, op.Float64, op.Int64, op.Uint64)}
	ops := []expr.Op{expr.OpAdd, expr.OpSub, expr.OpMul, expr.OpNeg, expr.OpAbs, expr.OpMax, expr.OpMin,
		expr.OpLess, expr.OpLessEqual, expr.OpEqual, expr.OpSelect, expr.OpReLU}
	types := []op.DType{s.Compute, s.Compute, op.Bit, op.Bool, op.Int8, op.Uint8, op.Int16, op.Uint16, op.Int32, op.Uint32}
	if s.Compute.IsFloat() {
		ops, types = append(ops, expr.OpSqrt), append(types, s.Compute, op.Float16, op.BFloat16, op.Float32)
	}
	inputs := 1 + random.IntN(pick(random, 3, 12))
	nodes := []*expr.Expr{expr.Const(0), expr.Const(1), expr.Const(-2.5), expr.Scalar(0), expr.Scalar(1)}
	for i := range inputs {
		nodes = append(nodes, expr.Input(i), expr.Input(i))
	}
	for range random.IntN(pick(random, 6, 40, 120)) {
		o := pick(random, ops...)
		nodes = append(nodes, expr.Apply(o, []*expr.Expr{pick(random, nodes...), pick(random, nodes...), pick(random, nodes...)}[:o.Row().Arity]...))
	}
	var outputs []*expr.Expr
	for range 1 + random.IntN(4) {
		outputs = append(outputs, pick(random, nodes[len(nodes)/2:]...))
	}
	if random.IntN(3) == 0 { // Using every value twice, far apart, runs out of registers.
		for _, node := range slices.Concat(nodes, nodes) {
			outputs[0] = node.Sub(outputs[0])
		}
	}
	s.Program = expr.Compile(inputs, outputs...)
	for i := range s.operands() {
		if s.Types[i], s.Cols[i] = pick(random, types...), 1; s.Types[i] == op.Bit {
			continue
		}
		if i < inputs {
			s.Cols[i] = pick(random, 1, 1, 1, 1, 1, 1, 0, 0, 0, 3)
		} else if s.Cols[i] = pick(random, 1, 1, 1, 1, 1, 1, 1, 2); random.IntN(4) == 0 {
			s.Types[i], s.Cols[i], s.Folds[i] = s.Compute, 0, pick(random, FoldMax, FoldMin, FoldMaxNumber)
		}
	}
	return s
}

// runSeeded runs a kernel on data drawn from a seed, and returns all its operands' memory as numbers.
func runSeeded(k *Kernel, rows, cols int, seed uint64) (values []float64) {
	random, s := rand.New(rand.NewPCG(seed, 0)), &k.spec
	b := Block{Rows: rows, Cols: cols, Scalars: []float64{1.5, 3}}
	var elements []func() float64
	for i, t := range s.Types[:s.operands()] {
		length := cols*s.Cols[i] + 2
		if t == op.Invalid {
			continue
		} else if t == op.Bit {
			t, length = op.Uint8, cols/8+2
		}
		b.Ptr[i], b.RowBytes[i] = unsafe.Pointer(&make([]uint64, rows*length)[0]), length*t.Size()
		for at := range rows * length {
			p, v := unsafe.Add(b.Ptr[i], at*t.Size()), float64(random.IntN(601)-300)/pick(random, 1.0, 128)
			if random.IntN(50) == 0 {
				v = pick(random, 0, math.NaN(), math.Inf(1), math.Inf(-1))
			}
			t.Store(p, v)
			elements = append(elements, func() float64 {
				if t.Size() == 8 && !t.IsFloat() {
					return float64(uint64(t.LoadInt(p)) % (1<<53 - 111))
				}
				return t.Load(p)
			})
		}
	}
	k.Run(&b)
	for _, element := range elements {
		values = append(values, element())
	}
	return values
}

func same(a, b float64) bool { return a == b || a != a && b != b }

func TestCompiledMatchesInterpreted(t *testing.T) {
	seed := optest.Seed()
	random, compiled := rand.New(rand.NewPCG(seed, 1)), map[host.ISA]int{}
	const draws = 600
	for draw := range uint64(draws) {
		s, rows, cols := drawSpec(random), 1+random.IntN(4), 1+random.IntN(pick(random, 20, 150, 600))
		want := runSeeded(Compile(host.Generic, s), rows, cols, draw)
		for _, isa := range cputest.ISAs()[1:] {
			k := Compile(isa, s)
			if k.native == nil {
				continue
			}
			if compiled[isa]++; !slices.EqualFunc(runSeeded(k, rows, cols, draw), want, same) {
				t.Fatalf("draw %d differs at %v on %d×%d: %+v", draw, isa, rows, cols, s)
			}
		}
	}
	for _, isa := range cputest.ISAs()[1:] {
		if jit.Serves(isa) && compiled[isa] < draws/5 {
			t.Errorf("%v compiled only %d of %d programs", isa, compiled[isa], draws)
		}
	}
}

func floatSpec(p *expr.Program) Spec {
	s := Spec{Program: p, Compute: op.Float32}
	for i := range s.operands() {
		s.Types[i], s.Cols[i] = op.Float32, 1
	}
	return s
}

func runOnOne(k *Kernel, v float32) float32 {
	b := Block{Rows: 1, Cols: 1}
	b.Ptr[0], b.Ptr[1] = unsafe.Pointer(&v), unsafe.Pointer(&v)
	k.Run(&b)
	return v
}

func TestTooManyLiveValuesAreInterpreted(t *testing.T) {
	sum := x
	for i := range 300 {
		sum = x.Times(float64(i)).Add(sum)
	}
	k := Compile(cputest.Best(t, Register).ISA, floatSpec(expr.Compile(1, sum)))
	if got, want := runOnOne(k, 2), float32(2+299*300); got != want || k.whyNot == nil {
		t.Errorf("got %v, want %v from the interpreter", got, want)
	}
}

// A vector may hold less than a byte of a mask, whose other bits are then still to be read.
func TestMaskInPlace(t *testing.T) {
	for _, isa := range cputest.ISAs() {
		for _, compute := range []op.DType{op.Float32, op.Float64} {
			s := floatSpec(expr.Compile(1, expr.Const(1).Sub(x)))
			s.Compute, s.Types[0], s.Types[1] = compute, op.Bit, op.Bit
			mask := [...]byte{0xa5, 0x3c, 0xf0, 0x69, 0xd2, 0x77}
			b := Block{Rows: 1, Cols: 39}
			b.Ptr[0], b.Ptr[1] = unsafe.Pointer(&mask), unsafe.Pointer(&mask)
			Compile(isa, s).Run(&b)
			if want := [...]byte{0x5a, 0xc3, 0x0f, 0x96, 0x2d, 0x77}; mask != want {
				t.Errorf("%v in %v: got %x, want %x", isa, compute, mask, want)
			}
		}
	}
}

// Code is unmapped when its kernel is collected, which must never be during a run.
func TestKernelsComeAndGo(t *testing.T) {
	isa := cputest.Best(t, Register).ISA
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			for i := range 200 {
				if got := runOnOne(Compile(isa, floatSpec(expr.Compile(1, x.Times(float64(i))))), 2); got != float32(2*i) {
					t.Errorf("2·%d gave %v", i, got)
				}
				if i%20 == 0 {
					runtime.GC()
				}
			}
		})
	}
	group.Wait()
}
