package qconv

import (
	"slices"
	"testing"

	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func TestSharedCases(t *testing.T) {
	for _, isa := range cputest.Levels() {
		t.Run(isa.String(), func(t *testing.T) {
			// The last algorithm is the same for every instruction set, and the first needs vector instructions.
			cputest.Run(t, cputest.Machine(t, isa, 1+slices.Index(host.Supported(), isa), func(m *host.Machine) {
				m.Register(op.FamilyQuantizedConv, algorithms(m)[1-min(isa, 1):3-min(isa, 1)]...)
			}), op.FamilyQuantizedConv)
			cputest.Run(t, cputest.Machine(t, isa, 2, Register), op.FamilyRecoding)
		})
	}
}

func TestBandsSharesAndPatchesAtTheirLimits(t *testing.T) {
	cputest.SkipIfShort(t)
	m := cputest.Machine(t, host.Supported()[len(host.Supported())-1], 5, Register)
	for _, d := range []op.QuantizedConv{
		optest.Quantized(op.CodeUint4, 1, 24, 40, optest.Square(61, 3, 2, 1)),  // bands that start inside a row
		optest.Quantized(op.CodeInt8, 1, 72, 200, optest.Square(7, 3, 1, 1)),   // shares of the tiles
		optest.Quantized(op.CodeUint8, 1, 600, 3, optest.Square(35, 1, 1, 0)),  // an image larger than a patch
		optest.Quantized(op.CodeUint4, 131, 16, 24, optest.Square(4, 3, 1, 1)), // chunks that span images
		optest.Quantized(op.CodeInt32, 131, 1, 24, optest.Square(3, 5, 1, 2)),  // images that are no whole fours, of one channel
	} {
		optest.Check(t, m, optest.QuantizedCase(d))
	}
}

func TestRunDoesNotAllocate(t *testing.T) {
	cputest.NewRig(t, cputest.Best(t, Register), optest.Quantized(op.CodeUint4, 2, 32, 32, optest.Square(14, 3, 1, 1))).CheckNoAllocation()
}

func BenchmarkLayers(b *testing.B) {
	m := cputest.Best(b, Register)
	depthwise := optest.Quantized(op.CodeUint8, 1, 144, 144, optest.Square(56, 3, 1, 1))
	depthwise.Groups = 144
	for name, d := range map[string]op.QuantizedConv{
		"56":        optest.Quantized(op.CodeUint4, 1, 64, 64, optest.Square(56, 3, 1, 1)),
		"56-sums":   optest.Quantized(op.CodeInt32, 1, 64, 64, optest.Square(56, 3, 1, 1)),
		"14":        optest.Quantized(op.CodeUint4, 8, 256, 256, optest.Square(14, 3, 1, 1)),
		"7":         optest.Quantized(op.CodeUint4, 1, 512, 512, optest.Square(7, 3, 1, 1)),
		"pointwise": optest.Quantized(op.CodeUint4, 1, 64, 256, optest.Square(56, 1, 1, 0)),
		"depthwise": depthwise,
	} {
		cputest.Benchmark(b, m, name, d)
	}
}
