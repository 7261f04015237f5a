package conv

import (
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

type layer struct {
	name               string
	n, in, out, groups int
	window             op.Window
}

// pass describes a pass with the epilogue that a network gives it.
func (l layer) pass(pass op.ConvPass, t op.DType) op.Conv {
	d := optest.Convolution(pass, t, l.n, l.in, l.out, l.groups, l.window)
	d.BiasGrad = pass == op.ConvFilterGrad
	if pass == op.ConvForward {
		d.HasBias, d.Activation = true, op.ReLU
	}
	return d
}

var benchmarkLayers = []layer{
	{"digits1", 128, 1, 32, 1, optest.Square(28, 3, 1, 1)},
	{"digits2", 128, 32, 64, 1, optest.Square(14, 3, 1, 1)},
	{"dense56", 1, 64, 64, 1, optest.Square(56, 3, 1, 1)},
	{"dense28", 1, 128, 128, 1, optest.Square(28, 3, 1, 1)},
	{"dense14", 8, 256, 256, 1, optest.Square(14, 3, 1, 1)},
	{"single14", 1, 256, 256, 1, optest.Square(14, 3, 1, 1)},
	{"dense7", 1, 512, 512, 1, optest.Square(7, 3, 1, 1)},
	{"narrow", 8, 16, 16, 1, optest.Square(64, 3, 1, 1)},
	{"colour", 8, 3, 64, 1, optest.Square(64, 3, 1, 1)},
	{"depthwise", 1, 144, 144, 144, optest.Square(56, 3, 1, 1)},
	{"depthwise5", 1, 240, 240, 240, optest.Square(28, 5, 2, 2)},
	{"transposed", 8, 64, 128, 1, optest.Square(64, 4, 2, 1)},
	{"stem", 1, 3, 64, 1, optest.Square(224, 7, 2, 3)},
	{"strided", 1, 128, 128, 1, optest.Square(56, 3, 2, 1)},
	{"expand56", 1, 64, 256, 1, optest.Square(56, 1, 1, 0)},
	{"reduce14", 1, 1024, 256, 1, optest.Square(14, 1, 1, 0)},
	{"expand7", 1, 512, 2048, 1, optest.Square(7, 1, 1, 0)},
	{"grouped", 1, 128, 128, 32, optest.Square(56, 3, 1, 1)},
}

// BenchmarkConv times every algorithm that takes a layer. The heuristic's choice reports chosen=1.
func BenchmarkConv(b *testing.B) {
	isa, err := host.ChooseISA()
	if err != nil {
		b.Fatal(err)
	}
	m := newMachine(b, isa, runtime.GOMAXPROCS(0))
	for _, l := range benchmarkLayers {
		constant := l.pass(op.ConvForward, op.Float32)
		constant.ConstFilter = true
		benchmarkPass(b, m, l.name+"/constant", constant)
		for pass, name := range []string{"forward", "input-grad", "filter-grad"} {
			benchmarkPass(b, m, l.name+"/"+name, l.pass(op.ConvPass(pass), op.Float32))
		}
		for _, t := range []op.DType{op.Float64, op.BFloat16} {
			benchmarkPass(b, m, l.name+"/"+t.String(), l.pass(op.ConvForward, t))
		}
	}
}

func benchmarkPass(b *testing.B, m *host.Machine, name string, d op.Conv) {
	b.Run(name, func(b *testing.B) {
		chosen := choose(m, d).Algorithm
		for _, algorithm := range m.Algorithms(op.FamilyConv) {
			plan, err := algorithm.Plan(d)
			if err != nil {
				continue
			}
			b.Run(algorithm.Name, func(b *testing.B) {
				run := prepare(b, m, d, plan)
				fastest := time.Hour // says more than the mean on a shared machine
				for b.Loop() {
					start := time.Now()
					run()
					fastest = min(fastest, time.Since(start))
				}
				flops := 2 * d.N * d.Out[0] * d.Out[1] * d.Taps() * d.InChannels / d.Groups * d.OutChannels
				b.ReportMetric(float64(flops)/float64(fastest), "best-GFLOP/s")
				b.ReportMetric(float64(fastest), "best-ns")
				if algorithm.Name == chosen {
					b.ReportMetric(1, "chosen")
				}
			})
		}
	})
}

// choose returns the first plan that is not reluctant.
func choose(m *host.Machine, d op.Conv) *backend.Plan {
	for _, algorithm := range m.Algorithms(op.FamilyConv) {
		if plan, err := algorithm.Plan(d); err == nil && !plan.Reluctant {
			return plan
		}
	}
	return nil
}

// prepare returns a warm run of a plan on random data.
func prepare(t testing.TB, m *host.Machine, d op.Desc, plan *backend.Plan) func() {
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	alloc := func(bytes int) backend.Ptr {
		p, err := m.Alloc(bytes)
		check(err)
		t.Cleanup(func() { m.Free(p, bytes) })
		return p
	}
	stream, err := m.NewStream()
	check(err)
	call := &backend.Call{Workspace: alloc(plan.Workspace)}
	for _, o := range d.Operands() {
		p := alloc(o.Bytes())
		for at := 0; at < o.Bytes(); at += o.Type.Size() {
			o.Type.Store(p.Add(at).Host(), 2*rand.Float64()-1)
		}
		call.Args = append(call.Args, p)
	}
	if packing := plan.Packing; packing != nil {
		packed := alloc(packing.Bytes)
		check(packing.Run(stream, packed, call.Args[packing.Operand]))
		call.Args[packing.Operand] = packed
	}
	run := func() { check(plan.Run(stream, call)) }
	run()
	return run
}
