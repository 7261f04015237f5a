package conv

import (
	"math/rand/v2"
	"testing"

	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

// tinyBlocking makes small problems cross every kind of boundary.
var tinyBlocking = blocking{
	callWork: 100, slideWork: 50, tilePoints: 13, patchBytes: 1 << 10, filterBlockBytes: 2 << 10,
	gradientTileBytes: 2 << 10, gradientRows: 40, partialBytes: 64 << 10,
	winogradBytes: 1, streamingCells: 1, winogradGradDepth: 16, winogradGradCells: 5, winogradGradPitch: 96,
}

func TestBlockBoundaries(t *testing.T) {
	seed := optest.Seed()
	register := func(m *host.Machine) { m.Register(op.FamilyConv, (&machine{m, tinyBlocking}).algorithms()...) }
	cputest.EachMachine(t, register, func(t *testing.T, m *host.Machine) {
		d := drawer{rand.New(rand.NewPCG(seed, uint64(m.ISA)<<8+uint64(m.Threads)))}
		cases := make([]optest.Case, 250)
		for i := range cases {
			if cases[i].Desc = d.conv(); i%2 == 0 {
				cases[i], _ = cases[i].WithRandomOutlier(d.Rand) // Every convolution has a float input.
			}
		}
		checkAll(t, m, cputest.Affordable(cases))
	})
}

type drawer struct{ *rand.Rand }

func (r drawer) from(choices ...int) int { return choices[r.IntN(len(choices))] }
func (r drawer) oneIn(n int) bool        { return r.IntN(n) == 0 }

// window is often fit for Winograd, and otherwise may have strides, dilations
// and paddings far beyond its size, or fewer outputs than would fit.
func (r drawer) window() (w op.Window) {
	plain, stride, taps := r.oneIn(2), r.from(1, 1, 1, 2, 2, 3), r.from(2, 3, 3)
	for axis := range 2 {
		w.Size[axis], w.Stride[axis], w.Dilation[axis] = r.from(1, 2, 3, 5), r.from(1, 1, 2, 3, 7), r.from(1, 1, 2, 9)
		if plain {
			w.Size[axis], w.Stride[axis], w.Dilation[axis] = taps*stride, stride, 1
		}
		w.Pad[axis], w.PadAfter[axis] = r.from(0, 0, 1, 1, 2, 6), r.from(0, 0, 1, 1, 2, 6)
		w.In[axis] = max(1+r.IntN(r.from(3, 9, 12+50*axis)), w.Reach(axis)-w.Pad[axis]-w.PadAfter[axis])
	}
	if err := w.Fit(false); err != nil {
		panic(err)
	}
	if axis := r.IntN(2); r.oneIn(6) {
		w.Out[axis] = 1 + r.IntN(w.Out[axis])
	}
	return w
}

func (r drawer) conv() op.Conv {
	for {
		groups, in, out := r.from(1, 1, 1, 2), r.from(1, 3, 8, 16, 17, 35, 80), r.from(1, 3, 8, 16, 24, 33, 48, 64, 80, 133)
		if r.oneIn(3) {
			groups, in = r.from(2, 5, 8, 16, 19, 24, 80), r.from(1, 1, 1, 2, 4, 8)
			out = r.from(in, in, in, 2, 3, 4, 6, 8)
		}
		dtype := optest.Floats[r.from(0, 0, 0, 0, 1, 2, 3)]
		d := optest.Convolution(passes[r.IntN(3)], dtype, r.from(1, 2, 5), groups*in, groups*out, groups, r.window())
		if d.N*d.Out[0]*d.Out[1]*d.OutChannels*in*d.Taps() > 600_000 || d.N*d.In[0]*d.In[1]*d.InChannels > 30_000 {
			continue
		}
		if r.oneIn(2) {
			filter := op.ChannelsLast(dtype, d.OutChannels, in, d.Size[0], d.Size[1])
			d.FilterStrides = [4]int(filter.Strides[:])
		}
		d.Accumulate = r.oneIn(3)
		if d.Pass == op.ConvFilterGrad {
			d.BiasGrad = r.oneIn(2)
			d.BiasGradAccumulate = d.BiasGrad && r.oneIn(2)
		} else {
			d.HasBias, d.HasResidual, d.ConstFilter = r.oneIn(2), r.oneIn(3), r.oneIn(2)
			d.Activation = []op.Activation{op.Identity, op.ReLU, op.SiLU}[r.from(0, 0, 1, 1, 2)]
		}
		return d
	}
}
