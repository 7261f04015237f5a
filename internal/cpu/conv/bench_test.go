package conv

import (
	"testing"

	"github.com/tenon/tenon/internal/cpu/cputest"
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
	{"multiplier", 1, 64, 128, 64, optest.Square(56, 3, 1, 1)},
	{"grouped8", 1, 256, 256, 32, optest.Square(28, 3, 1, 1)},
	{"grouped4", 1, 128, 128, 32, optest.Square(56, 3, 1, 1)},
}

// BenchmarkConv times every algorithm that takes a layer.
func BenchmarkConv(b *testing.B) {
	for _, name := range algorithmNames() {
		m := cputest.Best(b, only(name))
		benchmark := func(label string, d op.Conv) {
			if choose(m, d) != nil {
				cputest.Benchmark(b, m, label+"/"+name, d)
			}
		}
		for _, l := range benchmarkLayers {
			for pass, label := range []string{"forward", "input-grad", "filter-grad"} {
				benchmark(l.name+"/"+label, l.pass(op.ConvPass(pass), op.Float32))
			}
			for _, t := range optest.Floats {
				d := l.pass(op.ConvForward, t)
				d.ConstFilter = true
				benchmark(l.name+"/constant-"+t.String(), d)
			}
		}
	}
}
