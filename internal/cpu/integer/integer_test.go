package integer

import (
	"fmt"
	"slices"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func TestSharedCases(t *testing.T) {
	for _, isa := range cputest.Levels() {
		t.Run(isa.String(), func(t *testing.T) {
			m := cputest.Machine(t, isa, 1+2*slices.Index(host.Supported(), isa), Register)
			cputest.Run(t, m, op.FamilyIntegerConv)
			cputest.Run(t, m, op.FamilyDynamicQuantize)
		})
	}
}

func TestRunDoesNotAllocate(t *testing.T) {
	for _, groups := range []int{1, 96} {
		cputest.NewRig(t, cputest.Best(t, Register), optest.Integer(2, 96, 96, groups, optest.Square(14, 3, 1, 1))).CheckNoAllocation()
	}
	cputest.NewRig(t, cputest.Best(t, Register), op.DynamicQuantize{Len: 100000}).CheckNoAllocation()
}

var requantize = expr.Compile(1, expr.Apply(expr.OpMin, expr.Apply(expr.OpMax, expr.Input(0), expr.Const(0)), expr.Const(255)).Then(expr.OpRound).Then(expr.OpUint8))

// BenchmarkLayers spreads the weights as 7 bits do, as 8 bits do for a whole tensor and for each channel, and evenly.
func BenchmarkLayers(b *testing.B) {
	m := cputest.Best(b, Register)
	column := op.Window{In: [2]int{128, 1}, Out: [2]int{128, 1}, Size: [2]int{1, 1}, Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}}
	for _, layer := range []struct {
		name    string
		d       op.IntegerConv
		weights []float64
	}{
		{"linear", optest.Integer(1, 768, 3072, 1, column), []float64{6, 12, 19, 25, 38, 90}},
		{"56", optest.Integer(1, 64, 64, 1, optest.Square(56, 3, 1, 1)), []float64{38}},
		{"28", optest.Integer(1, 128, 128, 1, optest.Square(28, 3, 1, 1)), []float64{38}},
		{"14", optest.Integer(1, 256, 256, 1, optest.Square(14, 3, 1, 1)), []float64{38}},
		{"7", optest.Integer(1, 512, 512, 1, optest.Square(7, 3, 1, 1)), []float64{38}},
		{"pointwise", optest.Integer(1, 64, 256, 1, optest.Square(56, 1, 1, 0)), []float64{48}},
		{"stem", optest.Integer(1, 3, 64, 1, optest.Square(224, 7, 2, 3)), []float64{45}},
		{"depthwise", optest.Integer(1, 144, 144, 144, optest.Square(56, 3, 1, 1)), []float64{60}},
	} {
		for _, weights := range layer.weights {
			for _, algorithm := range m.Algorithms(op.FamilyIntegerConv) {
				b.Run(fmt.Sprint(layer.name, "/", weights, "/", algorithm.Name), func(b *testing.B) {
					layer.d.Finish, layer.d.Y, layer.d.Bias = requantize, op.Uint8, op.Int32
					run := prepare(b, m, algorithm, optest.IntegerCase(layer.d, 45, weights))
					for run(); b.Loop(); {
						run()
					}
					d := &layer.d
					b.ReportMetric(float64(b.N*d.Out[0]*d.Out[1]*d.OutChannels*d.Taps()*d.InChannels/d.Groups)/b.Elapsed().Seconds()/1e9, "GMAC/s")
				})
			}
		}
	}
}

// prepare returns a function that runs a case.
func prepare(b *testing.B, m *host.Machine, algorithm backend.Algorithm, c optest.Case) func() {
	aligned := func(bytes int) backend.Ptr {
		p := backend.HostPtr(make([]byte, bytes+cacheLine))
		return p.Add(int(-p.Address() % cacheLine))
	}
	plan, err := algorithm.Plan(c.Desc)
	if err != nil {
		b.Skip(err)
	}
	call := &backend.Call{Workspace: aligned(plan.Workspace)}
	for i, o := range c.Desc.Operands() {
		call.Args = append(call.Args, aligned(o.Bytes()))
		for at := 0; o.Role == op.In && o.Type != op.Invalid && at < o.Len(); at++ {
			o.Type.Store(call.Args[i].Add(at*o.Type.Size()).Host(), c.Inputs[i][at%len(c.Inputs[i])])
		}
	}
	stream, _ := m.NewStream()
	packed := aligned(plan.Packing.Bytes)
	if err := plan.Packing.Run(stream, packed, call.Args[op.IntegerW]); err != nil {
		b.Fatal(err)
	}
	call.Args[op.IntegerW] = packed
	return func() { _ = plan.Run(stream, call) }
}
