package conv

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/amx"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/op"
)

// planAMX computes each pass as one matrix product with the source's unfolded windows.
func planAMX(m *machine, d op.Conv) (*backend.Plan, error) {
	switch {
	case d.Type != op.BFloat16 || d.Groups != 1:
		return nil, backend.Refuse("needs bfloat16 and one group")
	case d.Pass == op.ConvInputGrad && d.Stride != [2]int{1, 1}:
		return nil, backend.Refuse("needs a stride of 1 for the input gradient")
	}
	p, built := newProblem(m, d, false), &backend.Plan{}
	windows := amx.Windows{Packer: amx.NewPacker(m.ISA, d.Type), Window: p.Window, Operand: p.source.operand, Channels: p.depth}
	var x amx.Product
	if d.Pass == op.ConvFilterGrad {
		x = p.filterGradOnTiles(windows)
	} else {
		x, built.Packing = p.imagePassOnTiles(windows)
	}
	x.Type, x.Batches, x.ResultSize = d.Type, 1, p.size
	planned := x.Plan(m.Machine)
	built.Workspace, built.Run, built.Reluctant = planned.Workspace(), planned.Run, !x.Pays()
	return built, nil
}

// imagePassOnTiles multiplies the windows by the filter. The input gradient is the same with the filter flipped.
func (p *problem) imagePassOnTiles(windows amx.Windows) (amx.Product, *backend.Packing) {
	origin, strides := 0, [4]int{p.targetStride, p.depthStride, p.FilterStrides[2], p.FilterStrides[3]}
	for axis := 0; p.Pass == op.ConvInputGrad && axis < 2; axis++ {
		windows.In, windows.Out, windows.Pad[axis] = p.Out, p.In, p.Reach(axis)-1-p.Pad[axis]
		origin, strides[2+axis] = origin+(p.Size[axis]-1)*strides[2+axis], -strides[2+axis]
	}
	filter, w, pixelBytes := windows.Filter(op.ConvW, origin, strides), p.newWriter(), p.target.channels*p.size
	x := amx.Product{
		M: p.N * windows.Out[0] * windows.Out[1], N: p.target.channels, K: p.Taps() * p.depth, A: windows.Source(), B: filter,
		Result: amx.DenseResult(p.target.operand, p.target.channels, p.size),
		Finish: func(b amx.Block) {
			w.flush(b.Call, &panel{first: b.Column, channels: b.Columns}, b.Sums.First, b.Sums.Row, b.Rows, b.Row*pixelBytes, pixelBytes)
		},
	}
	if !p.ConstFilter {
		return x, nil
	}
	packed := &amx.Packed{Original: filter, Operand: op.ConvW, N: x.N, K: x.K}
	x.B = packed
	return x, packed.Packing()
}

// filterGradOnTiles multiplies Y, transposed, by the windows. The sums of Y's channels are the bias's gradient.
func (p *problem) filterGradOnTiles(windows amx.Windows) amx.Product {
	spec := elementwise.Spec{Program: p.Program(), Compute: op.Float32}
	spec.Types[op.EpilogueSum], spec.Cols[op.EpilogueSum] = op.Float32, 1
	for _, i := range []int{op.EpilogueOld, op.EpilogueInputs} {
		spec.Types[i], spec.Cols[i] = p.Type, p.FilterStrides[1]
	}
	store := elementwise.Compile(p.isa, spec)
	windows.Columns = true
	return amx.Product{
		M: p.OutChannels, N: p.Taps() * p.depth, K: p.N * p.Out[0] * p.Out[1], Totals: p.BiasGrad,
		A: &amx.Matrix{Packer: windows.Packer, Line: p.size, Element: p.OutChannels * p.size, First: amx.Argument(op.ConvY)}, B: windows.Source(),
		Result: func(amx.Block) amx.Region { return amx.Region{} },
		Finish: func(b amx.Block) { p.storeFilterGrad(store, &b) },
	}
}

func (p *problem) storeFilterGrad(store *elementwise.Kernel, b *amx.Block) {
	e, s := elementwise.Block{Rows: b.Rows}, p.FilterStrides
	for done := 0; done < b.Columns; done += e.Cols {
		tap, channel := (b.Column+done)/p.depth, (b.Column+done)%p.depth
		to := b.Call.Args[op.ConvW].Add((b.Row*s[0] + channel*s[1] + p.tapOffset(tap/p.Size[1], tap%p.Size[1])) * p.size).Host()
		e.Cols, e.Ptr[op.EpilogueSum], e.RowBytes[op.EpilogueSum] = min(b.Columns-done, p.depth-channel), b.Sums.From(0, done).First, b.Sums.Row
		e.Ptr[op.EpilogueOld], e.RowBytes[op.EpilogueOld] = to, s[0]*p.size
		e.Ptr[op.EpilogueInputs], e.RowBytes[op.EpilogueInputs] = to, s[0]*p.size
		store.Run(&e)
	}
	for i := 0; p.BiasGrad && b.Column == 0 && i < b.Rows; i++ {
		to, total := b.Call.Args[op.ConvBias].Add((b.Row+i)*p.size).Host(), float64(*(*float32)(b.Totals.From(i, 0).First))
		if p.BiasGradAccumulate {
			total += p.Type.Load(to)
		}
		p.Type.Store(to, total)
	}
}
